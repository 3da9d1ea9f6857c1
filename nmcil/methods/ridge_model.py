"""What the method ridge keeps of its samples between tasks, and the classifier that it solves from that."""

from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from nmcil.data.samples import compact
from nmcil.execution.extractor import Extractor
from nmcil.execution.network import Network, linear
from nmcil.loop.session import Session
from nmcil.methods.calibration import best_logit_scale, even_offsets
from nmcil.methods.exemplars import class_quota, members_by_class
from nmcil.methods.learner import LearnerState
from nmcil.methods.ridge_settings import RidgeSettings
from nmcil.methods.ridge_sums import RidgeSums, Solution, one_hot, related_rows
from nmcil.metrics import known_threshold
from nmcil.store.files import Tensors, with_prefix_removed

PREFIX = "model.ridge."
MOST_ROWS = 4096  # past this, the features of half as many samples stay, and the others go into the sums
LEAST_PENALTY = (
    0.3  # times features / samples where that is over 1. Cross-validation then chooses far too little.
)
FEWEST_STRANGERS = 4  # classes. With fewer, those that remain are too few to tell a stranger from.
UNEVEN = 1.25  # the ratio of two classes' sizes from which their outputs are evened out


def has_sums(learnt: LearnerState) -> bool:
    return f"{PREFIX}counts" in learnt.state


@dataclass(frozen=True)
class Rows:
    """The features of single samples, with their labels and the groups of related ones."""

    features: Tensor
    labels: Tensor
    groups: Tensor

    def __getitem__(self, rows: Tensor) -> "Rows":
        return Rows(self.features[rows], self.labels[rows], self.groups[rows])


class RidgeModel:
    """All samples so far, for a list of extractors. A sample weighs 1 / the size of its class.

    Samples are kept as `rows` while there is room, and only then go into `sums`. A row can be held out, weighed
    anew or forgotten exactly, and a few more rows take less storage than new sums. `exemplars` are the rows
    whose raw samples `x` are kept.
    """

    def __init__(
        self, extractors: list[Extractor], session: Session, like: Tensor, state: Tensors | None = None
    ) -> None:
        self.extractors, self.session, self.x, state = extractors, session, like[:0], state or {}
        self.settings = RidgeSettings.of(session.settings)
        width = sum(extractor.feature_count for extractor in extractors)
        none = like.new_zeros(0, dtype=torch.long)
        self.sums = RidgeSums.restored(state) if "gram" in state else RidgeSums(width, like.device)
        self.counts, self.exemplars = state.get("counts", none), state.get("exemplars", none)
        features = state.get("features", like.new_zeros(0, width)).float()
        self.rows = Rows(features, state.get("labels", none), state.get("groups", none))
        self.background = state.get("background", features[:0]).float()
        self.others = state.get("others", features[:0]).float()  # the user's part of the background
        if not state and len(nothing := session.nothing()):
            self.background = self.features_of(like.new_tensor(nothing))
        if session.others is not None:
            added = self.features_of(like.new_tensor(session.others))
            self.others = torch.cat([self.others, added])

    @classmethod
    def of(cls, learnt: LearnerState, session: Session, like: Tensor) -> "RidgeModel":
        """As the last task left it or, after another method, started from the exemplars. `like` are raw samples."""
        state, exemplars = with_prefix_removed(learnt.state, PREFIX), learnt.exemplars()
        x, y = exemplars or (like[:0], like.new_zeros(0, dtype=torch.long))
        model = cls(learnt.network.extractors, session, like, state)
        if not state:
            if exemplars:
                model.add(x, y)
            return model
        # The method prototypes may have added some since, after those that the sums hold.
        is_added = torch.arange(len(y), device=y.device) >= len(state.get("exemplars", state["features"]))
        model.x = x[~is_added]
        if "labels" not in state:  # up to format 2, the rows were the exemplars, and were in the sums too
            old = y[~is_added]
            model.exemplars = torch.arange(len(old), device=y.device)
            model.rows = Rows(model.rows.features, old, model.exemplars)
            model.sums.add(model.rows.features, model.targets(old), -model.weights(old))
        if is_added.any():
            model.add(x[is_added], y[is_added])
        return model

    def features_of(self, raw: Tensor) -> Tensor:
        return self.session.mean_features(self.extractors, raw, "Reading features")

    def add(self, x: Tensor, y: Tensor, groups: Tensor | None = None) -> None:
        """More samples of a known class lower the weight of its earlier rows."""
        added, old = y.bincount(minlength=len(self.counts)), self.rows
        self.counts = functional.pad(self.counts, (0, len(added) - len(self.counts))) + added
        numbers = torch.arange(len(y), device=y.device)
        old_groups = old.groups.unique(return_inverse=True)[1]
        self.rows = Rows(
            torch.cat([old.features, self.features_of(x)]),
            torch.cat([old.labels, y]),
            torch.cat([old_groups, len(old_groups) + (numbers if groups is None else groups)]),
        )
        self.x = torch.cat([self.x, x])
        self.exemplars = torch.cat([self.exemplars, len(old.labels) + numbers])

    def drop(self, remaining: Tensor) -> None:
        """Keeps only the classes of this mask. What the sums hold of the others becomes background."""
        self._keep(remaining[self.rows.labels])
        self.rows = replace(self.rows, labels=(remaining.cumsum(0) - 1)[self.rows.labels])
        self.sums.by_class = self.sums.by_class[remaining[: len(self.sums.by_class)]]
        self.counts = self.counts[remaining]

    def weights(self, labels: Tensor) -> Tensor:
        return 1 / self.counts[labels].double()

    def targets(self, labels: Tensor) -> Tensor:
        return one_hot(labels, len(self.counts))

    def solve(self) -> tuple[Solution, Tensor]:
        """The classifier, and its outputs [rows, classes] for each row while that is left out with its group."""
        sums, (features, labels, groups) = deepcopy(self.sums), vars(self.rows).values()
        targets, weights = self.targets(labels), self.weights(labels)
        sums.add(features, targets, weights)
        for rows in self.background, self.others:
            sums.add(rows, *self._as_nothing(rows))
        # As many samples of equal weight would tell as much.
        samples = len(self.counts) ** 2 / float((1 / self.counts).sum())
        least = LEAST_PENALTY * features.shape[1] / samples if samples < features.shape[1] else 0
        solution = sums.solve(self.settings.ridge_penalty, least)
        outputs = solution.held_out(features, targets, weights, related_rows(groups, labels))
        if self.counts.max() >= UNEVEN * self.counts.min() and targets.any(0).all():
            # Without its only sample, a class would seem weaker than it is.
            trust = 1 / (1 + self.counts[labels, None].double().square())
            offsets = even_offsets(outputs.lerp(solution.outputs(features), trust), labels)
            return replace(solution, bias=solution.bias + offsets), (outputs + offsets).float()
        return solution, outputs.float()

    def learnt(self, scale: float = 1, solved: tuple[Solution, Tensor] | None = None) -> LearnerState:
        """The logits are the outputs times the `scale` that makes their softmax fit the held-out samples."""
        (solution, outputs), labels, notes = solved or self.solve(), self.rows.labels, {}
        if len(labels):
            scale = best_logit_scale(outputs, labels)
            notes["known_threshold"] = scale * self._threshold(solution, outputs)
        notes |= {"ridge_penalty": solution.penalty, "logit_scale": scale}
        self._limit_rows()
        state = vars(self.rows) | {"features": _compact(self.rows.features), "background": self.background}
        state |= {
            "others": self.others,
            "counts": self.counts,
            "exemplars": self.exemplars,
            "scale": torch.tensor(scale),
        }
        state |= self.sums.state() if self.sums.samples else {}
        classifier = linear((scale * solution.weight).float(), (scale * solution.bias).float())
        return LearnerState(
            Network(self.extractors, classifier).eval(),
            {PREFIX + name: tensor for name, tensor in state.items()}
            | {"memory.x": self.x, "memory.y": self.rows.labels[self.exemplars]},
            notes,
            frozen=True,
        )

    def _as_nothing(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Their targets and weights. Together they weigh as much as a class."""
        return rows.new_zeros(len(rows), len(self.counts)).double(), rows.new_ones(len(rows)).double() / len(
            rows
        )

    def _threshold(self, solution: Solution, outputs: Tensor) -> float:
        """Without other things from the user, each class stands for them while it is left out whole."""
        (features, labels, _), classes = vars(self.rows).values(), len(self.counts)
        nothing, others = (
            solution.held_out(rows, *self._as_nothing(rows)) for rows in (self.background, self.others)
        )
        if len(nothing) and not len(others) and classes >= FEWEST_STRANGERS:
            targets = self.targets(labels)
            others = solution.held_out(features, targets, self.weights(labels), members_by_class(labels))
            others = others.masked_fill(targets.bool(), -torch.inf)
        own, blanks, strangers = (each.amax(1).cpu().numpy() for each in (outputs, nothing, others))
        return known_threshold(own, labels.cpu().numpy(), blanks, strangers)

    def _limit_rows(self) -> None:
        settings, labels, classes = self.settings, self.rows.labels, len(self.counts)
        chosen = _some_of_each(labels[self.exemplars], class_quota(settings, classes))
        self.x, self.exemplars = self.x[chosen], self.exemplars[chosen]
        if len(labels) - len(self.exemplars) > MOST_ROWS:
            stays = _some_of_each(labels, max(MOST_ROWS // 2 // classes, 2))
            stays[self.exemplars] = True
            self.sums.add(
                self.rows.features[~stays], self.targets(labels[~stays]), self.weights(labels[~stays])
            )
            self._keep(stays)

    def _keep(self, stays: Tensor) -> None:
        kept = stays[self.exemplars]
        self.rows, self.x = self.rows[stays], self.x[kept]
        self.exemplars = (stays.cumsum(0) - 1)[self.exemplars[kept]]


def _some_of_each(labels: Tensor, count: int) -> Tensor:
    """A mask of at most `count` random rows of each class."""
    chosen = torch.zeros_like(labels, dtype=torch.bool)
    for members in members_by_class(labels):
        chosen[members[torch.randperm(len(members))[:count]]] = True
    return chosen


def _compact(features: Tensor) -> Tensor:
    return torch.from_numpy(compact(features.cpu().numpy())).to(features.device)
