"""BDT-SMT: a working model, and a plastic and a stable average of it, with transport both ways.

CLS-ER is this without forward transport. Mean-ER and SMT-Mean are the two without the plastic model.
"""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from nmcil.execution.network import Network
from nmcil.methods.bdt_smt_settings import BdtSmtSettings
from nmcil.methods.importance import SENSITIVITY_SAMPLES, sensitivity, synaptic_importance, top_share
from nmcil.methods.learner import Learner, LearnerState, stored
from nmcil.methods.losses import rate_loss
from nmcil.methods.reservoir import Reservoir
from nmcil.store.files import Tensors, with_prefix_removed


class BdtSmt(Learner):
    settings_class = BdtSmtSettings
    settings: BdtSmtSettings
    batches_with_replay = True

    def learn(self) -> LearnerState:
        settings, session = self.settings, self.session
        working, memory = self.fixed_network(), Reservoir.of(self)
        names = ["plastic", "stable"] if settings.plastic_model else ["stable"]
        # They stay in train mode: only parameters are averaged, so batch norm learns from their own passes.
        teachers = {name: self.fixed_network(name) if self.before else deepcopy(working) for name in names}
        weights, averages = flatten(working), [flatten(teacher) for teacher in teachers.values()]
        frequencies = [settings.plastic_frequency, settings.stable_frequency][-len(names) :]
        backward, plastic = settings.backward_momentum, settings.plastic_momentum
        momenta = [backward if plastic is None else plastic, backward]

        kept = self.before.state if self.before else {}
        counts, start = LoopState(weights, kept), weights.clone()
        importance = importance_vector(working, with_prefix_removed(kept, "model.importance."))
        transports = self.before is not None and settings.forward_transport
        mask = top_share(importance, settings.transported_share).float() if transports else None

        def loss(inputs: Tensor, labels: Tensor, replayed: Tensor, replayed_labels: Tensor) -> Tensor:
            """Eq. 6 and 7."""
            labels = torch.cat([labels, replayed_labels])
            total = rate_loss(session.meter.scored(working(torch.cat([inputs, replayed])), labels), labels)
            if not len(replayed):
                return total
            with torch.no_grad():
                target = better_logits(
                    [teacher(replayed).mean(0) for teacher in teachers.values()], replayed_labels
                )
            return total + settings.consistency_weight * functional.mse_loss(
                working(replayed).mean(0), target
            )

        optimiser = session.optimiser(working)
        for epoch in session.epochs("training", [working, *teachers.values(), memory, counts, optimiser]):
            for progress, batch in epoch.batches(len(self.y), settings.batch_size):
                for average, updated in zip(averages, counts.updated.tolist(), strict=False):
                    if updated and mask is not None:
                        transport(weights, average, settings.forward_momentum, int(counts.steps), mask)
                inputs, rows = session.my_inputs(self.x, batch)
                replayed, slots = session.my_inputs(memory.x, memory.draw(settings.replay_batch_size))
                previous = weights.clone()
                optimiser.step(progress, loss, inputs, self.y[rows], replayed, memory.y[slots])
                counts.path_integral.addcmul_(gradient(working), previous.sub_(weights))
                memory.offer(self.x[batch], self.y[batch])
                counts.steps += 1
                for index, chance in enumerate(torch.rand(len(names)).tolist()):
                    counts.updated[index] = chance < frequencies[index]
                    if chance < frequencies[index]:
                        transport(averages[index], weights, momenta[index - len(names)], int(counts.steps))

        importance += self.task_importance(working, counts.path_integral, weights - start)
        companions = {
            name: self.deployable(model) for name, model in {"working": working, **teachers}.items()
        }
        state = stored(working=working, memory=memory, **teachers) | by_parameter(working, importance)
        state |= {"steps": counts.steps, "updated": counts.updated}
        return LearnerState(companions["stable"], state, companions=companions)

    def task_importance(self, working: Network, path_integral: Tensor, change: Tensor) -> Tensor:
        if self.settings.importance == "si":
            return synaptic_importance(path_integral, change)
        rows = torch.randperm(len(self.y))[:SENSITIVITY_SAMPLES]
        return sensitivity(
            self.settings.importance, working.eval(), self.inputs.plain(self.x[rows]), self.y[rows]
        )


class LoopState(nn.Module):
    """What the loop counts: all steps so far, which teachers the last one updated, and omega of Eq. 4."""

    steps: Tensor
    updated: Tensor
    path_integral: Tensor

    def __init__(self, weights: Tensor, kept: Tensors) -> None:
        super().__init__()
        self.register_buffer("steps", kept.get("steps", torch.tensor(0)).cpu().clone())
        self.register_buffer("updated", kept.get("updated", torch.zeros(2, dtype=torch.bool)).cpu().clone())
        self.register_buffer("path_integral", torch.zeros_like(weights))


def transport(to: Tensor, source: Tensor, momentum: float, step: int, mask: Tensor | None = None) -> None:
    """Eq. 1 and, with a mask of ones and zeros, Eq. 3. Early steps use less momentum: at most 1 - 1/(step + 1)."""
    pull = 1 - min(momentum, 1 - 1 / (step + 1))
    if mask is None:
        to.lerp_(source, pull)
    else:
        to.addcmul_(source - to, mask, value=pull)


def better_logits(candidates: list[Tensor], labels: Tensor) -> Tensor:
    """For each sample, the logits that give its true class the higher probability. A tie goes to the first."""
    scores = [logits.softmax(1).gather(1, labels[:, None]) for logits in candidates]
    return torch.where(scores[0] >= scores[-1], candidates[0], candidates[-1])


def flatten(network: Network) -> Tensor:
    """One vector that the network's parameters become views of, so that a transport is one operation."""
    vector = parameters_to_vector(network.parameters()).detach()
    vector_to_parameters(vector, network.parameters())
    return vector


def gradient(network: Network) -> Tensor:
    return torch.cat([each.grad.flatten() for each in network.parameters() if each.grad is not None])


def by_parameter(network: Network, importance: Tensor) -> Tensors:
    """The vector cut up by name, so that it still fits once the classifier has grown."""
    parameters = dict(network.named_parameters(prefix="model.importance"))
    parts = importance.split([parameter.numel() for parameter in parameters.values()])
    return {name: part.view_as(each) for (name, each), part in zip(parameters.items(), parts, strict=True)}


def importance_vector(network: Network, kept: Tensors) -> Tensor:
    """The stored importances as one vector, with zeros for what has none yet."""
    parts = {name: torch.zeros_like(parameter) for name, parameter in network.named_parameters()}
    for name in parts.keys() & kept.keys():
        parts[name][: len(kept[name])] = kept[name]
    return torch.cat([part.flatten() for part in parts.values()])
