"""The nearest mean of a few samples, on a frozen network. export/model/prototypes.py defines its integers.

The network keeps one output a class, for formats that hold only a graph. A learnt class's is a linear stand-in.
"""

import numpy as np
import torch
from torch import Tensor

from export.model.prototypes import MOST_SAMPLES, Prototypes
from hw_sim.errors import InputError
from nmcil.config.few import FEW_SAMPLES
from nmcil.execution.network import Network, linear
from nmcil.loop.session import Session
from nmcil.methods.finetune import Frozen, shipped_space
from nmcil.methods.learner import LearnerState
from nmcil.methods.matching import OTHER_ROWS, Features, left_out, logits_with
from nmcil.methods.ridge_model import PREFIX
from nmcil.methods.ridge_sums import RidgeSums
from nmcil.methods.space import with_background
from nmcil.store.files import Tensors

PENALTY = 0.1  # of the regression that gives a stand-in beside trained classes


class NearestMean(Frozen):
    def learn(self) -> LearnerState:
        before, raw, labels = self.before or self.first_state(), self.task.train.x, self.task.train.y
        old = before.prototypes
        assert old is not None
        if np.bincount(labels).max() + old.table.counts.max(initial=0) > MOST_SAMPLES:
            raise InputError(f"A prototype takes at most {MOST_SAMPLES:,} samples. Set samples_per_class.")
        features = Features(before.network, self.inputs.form, old.space.input_step)
        points = features.points(old.space, raw)
        space, table = old.space, old.table.added(points, labels)
        if self.session.others is not None:
            space = with_background(space, features.points(space, self.session.others), OTHER_ROWS)
        prototypes = Prototypes(space=space, table=table, trained=old.trained)
        state = self.with_exemplars(before)
        network = with_stand_ins(before.network, prototypes, state, self.session)
        # Not logits: beside trained classes, a learnt one's rises with theirs, which would hide a stray sample.
        scores = torch.from_numpy(left_out(prototypes, points, self.task.train))
        return LearnerState(network, state, frozen=not old.trained, prototypes=prototypes, left_out=scores)

    def first_state(self) -> LearnerState:
        extractor = self.first_extractor()
        network = Network([extractor], linear(self.x.new_zeros(1, extractor.feature_count).float())).eval()
        features = Features(network, self.inputs.form)
        space = features.against_blanks(shipped) if (shipped := shipped_space(self.settings)) else None
        space = space or features.fit(self.task.train, self.settings)
        return LearnerState(network, prototypes=Prototypes.empty(space))

    def with_exemplars(self, before: LearnerState) -> Tensors:
        """The old ones stay, and a class's own do not depend on the others, so that `forget` leaves no trace."""
        state, quota = lasting_state(before, self.x, self.y), self.settings.memory_per_class or FEW_SAMPLES
        old_x, old_y, old_groups = (state[f"memory.{name}"] for name in ("x", "y", "groups"))
        x, y, groups = [old_x], [old_y], [old_groups]
        for label in self.y.unique():
            had = int((old_y == label).sum())
            rows = (self.y == label).nonzero()[: max(quota - had, 0), 0]
            own = self.groups()[rows]
            x.append(self.x[rows])
            y.append(self.y[rows])
            first = int(old_groups[old_y == label].max()) + 1 if had else 0
            groups.append(first + torch.searchsorted(own.unique(), own))
        return state | {
            "memory.x": torch.cat(x),
            "memory.y": torch.cat(y),
            "memory.groups": torch.cat(groups),
        }


def lasting_state(before: LearnerState, like_x: Tensor, like_y: Tensor) -> Tensors:
    """The exemplars, and the sums of ridge. What else a method has kept would lack the learnt classes."""
    x, y = before.exemplars() or (like_x[:0], like_y[:0])
    groups = before.state.get("memory.groups", torch.arange(len(y), device=y.device))
    sums = {name: tensor for name, tensor in before.state.items() if name.startswith(PREFIX)}
    return sums | {"memory.x": x, "memory.y": y, "memory.groups": groups}


@torch.no_grad()
def with_stand_ins(network: Network, prototypes: Prototypes, state: Tensors, session: Session) -> Network:
    """The network with its trained outputs as they are, and a linear one for each learnt class."""
    head, trained, space = network.classifier, prototypes.trained, prototypes.space
    features = Features(network, session.inputs.form)
    if not trained:  # the similarities before the point is normalised, which have the same largest one
        directions = prototypes.table.directions / np.linalg.norm(space.matrix, axis=1).max() / 2**12
        weight = np.ldexp(directions @ space.matrix, -space.exponent) * features.scales
        return _with_head(
            network, head.weight.new_tensor(weight), head.bias.new_tensor(-directions @ space.centre)
        )
    if not prototypes.learnt:
        return network
    # What a learnt class has over the mean of the trained outputs, by regression. Without samples, that is nothing.
    weight, bias = (
        each[:trained].mean(0).expand(prototypes.learnt, *each.shape[1:]) for each in head.parameters()
    )
    if "memory.y" in state and ((labels := state["memory.y"]) < trained).any():
        means = session.mean_features(network.extractors, state["memory.x"], "Reading features")
        logits = logits_with(prototypes, features, means, head(means)).to(means.device)
        sums = RidgeSums(means.shape[1], means.device)
        leads = logits[:, trained:] - logits[:, :trained].mean(1, keepdim=True)
        sums.add(means, leads, 1 / labels.bincount()[labels].double())
        solution = sums.solve(PENALTY)
        weight, bias = weight + solution.weight.float(), bias + solution.bias.float()
    return _with_head(
        network, torch.cat([head.weight[:trained], weight]), torch.cat([head.bias[:trained], bias])
    )


def _with_head(network: Network, weight: Tensor, bias: Tensor) -> Network:
    return Network(network.extractors, linear(weight, bias)).eval()
