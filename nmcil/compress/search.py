"""A greedy walk down the curve of accuracy against cost. Validation samples judge it; test samples never do."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nmcil.compress.budget import Budget, Cost, Price
from nmcil.compress.channels import channel_groups, keep_channels
from nmcil.compress.levers import LEVERS, Lever
from nmcil.compress.tutor import Tutor
from nmcil.errors import InputError
from nmcil.methods.learner import Knowledge
from nmcil.models.network import Network, linear
from nmcil.store.run import join
from nmcil.training.evaluation import HeldOut
from nmcil.training.session import Session

KEEP = 0.5  # the share of the cost that a round aims to keep
MAX_ROUNDS = 24
PATIENCE = 2  # rounds past the allowed drop before the search gives up
PRICED_SAMPLES, QUICKLY_PRICED_SAMPLES = 256, 16
RECOVERY_OPERATIONS = 4e9  # dense MACs a sample times steps of training: a smaller network gets more steps


@dataclass(frozen=True)
class Point:
    """A finished network. `drop` is in points of validation accuracy, with its paired standard error."""

    network: Network
    change: str
    cost: Cost
    accuracy: float
    drop: float
    drop_error: float

    def within(self, max_drop: float | None) -> bool:
        """One standard error is held back, since choosing the cheapest point that passes favours lucky ones."""
        return max_drop is None or self.drop + self.drop_error <= max_drop

    def to_json(self) -> dict[str, Any]:
        extractors = self.network.extractors
        return {
            "change": self.change,
            "energy_j": self.cost.energy,
            "cores": self.cost.cores,
            "validation_accuracy": self.accuracy,
            "drop": self.drop,
            "drop_error": self.drop_error,
            "extractors": len(extractors),
            "time_steps": self.network.time_steps,
            "weights": self.network.weight_count(),
        }


@dataclass(frozen=True)
class Outcome:
    """The curve, and the point that meets the budget; or else why none does."""

    curve: list[Point]
    chosen: Point | None
    obstacle: str | None = None

    def applied_to(self, knowledge: Knowledge) -> Knowledge:
        assert self.chosen is not None
        notes = knowledge.notes | {"compression": [point.to_json() for point in self.curve]}
        if self.chosen.network is knowledge.network:
            return knowledge
        state = {name: tensor for name, tensor in knowledge.state.items() if not name.startswith("model.")}
        return Knowledge(self.chosen.network, state, notes)


class Search:
    """`newest` is the newest task's training samples and labels, if they are still to be had."""

    levers: dict[str, Lever] = LEVERS

    def __init__(
        self,
        knowledge: Knowledge,
        newest: tuple[Tensor, Tensor] | None,
        known: int,
        validation: HeldOut,
        session: Session,
        price: Price,
        budget: Budget,
    ) -> None:
        self.original, self.known, self.validation, self.session = (
            knowledge.network,
            known,
            validation,
            session,
        )
        self.price, self.budget = price, budget
        self.material = [part for part in (knowledge.exemplars(), newest) if part]
        if not len(validation.labels()):
            raise InputError(
                "A budget is judged on validation samples, and these classes are too small to spare any. "
                "Give at least five training samples a class."
            )
        self.samples = np.random.default_rng(0).permutation(join(validation.parts).x)[:PRICED_SAMPLES]
        self.correct = self._correct(self.original)

    def run(self) -> Outcome:
        budget, curve = self.budget, [self._point(self.original, "as trained")]

        def met(point: Point) -> bool:
            return budget.caps_cost and budget.load(point.cost) <= 1

        if met(curve[0]):
            return Outcome(curve, curve[0])
        if budget.caps_cost and budget.load(floor := self._floor()) > 1:
            return Outcome(
                curve, None, f"Even one channel a layer would need {describe(floor)}. {floor.limit}"
            )
        for point in self._descend(curve[0]):
            curve.append(point)
            if met(point) or not any(earlier.within(budget.max_drop) for earlier in curve[-PATIENCE:]):
                break
        passing = [point for point in curve if point.within(budget.max_drop)]
        best = min(passing, key=lambda point: budget.load(point.cost))
        if met(best) or not budget.caps_cost:
            return Outcome(curve, best)
        cause = (
            f"Anything cheaper loses more than {budget.max_drop:g} points"
            if best is not curve[-1] and budget.max_drop is not None
            else "No cut makes it cheaper"
        )
        return Outcome(
            curve, None, f"The closest network needs {describe(best.cost)}. {cause}. {best.cost.limit}"
        )

    def _descend(self, point: Point) -> Iterator[Point]:
        self.session.seed("compression")
        x, y = (torch.cat(parts) for parts in zip(*self.material, strict=True))
        tutor = Tutor(self.original, x, y, self.known, self.session)
        for _ in range(MAX_ROUNDS):
            needed = 1 / self.budget.load(point.cost) if self.budget.caps_cost else 0
            if not (cut := self._best_cut(point.network, max(KEEP, 0.95 * needed), tutor)):
                return
            change, network = cut
            tutor.teach(network, self._recovery_steps(network), self.budget.bits)
            network = min(network, tutor.aligned(network), key=self._validation_loss)
            point = self._point(network, change)
            self.session.say(f"{change}: {describe(point.cost)}, {point.accuracy:.1f}% on validation samples")
            yield point

    def _best_cut(self, network: Network, keep: float, tutor: Tutor) -> tuple[str, Network] | None:
        """Tries each lever with a brief recovery, and takes the one that loses least for what it saves."""
        load, loss, trials = self._quick_load(network), tutor.probe_loss(network), []
        for change, lever in self.levers.items():
            if (trial := lever(deepcopy(network), keep, tutor, self._quick_load)) is None:
                continue
            tutor.settle(trial)
            if self._quick_load(trial) > 0.99 * load:
                continue
            tutor.teach(trial, max(2, self._recovery_steps(trial) // 8))
            if (saved := min(math.log(load / self._quick_load(trial)), -math.log(keep))) > 0.01:
                # The constant prefers the larger saving where no cut hurts.
                trials.append(((max(tutor.probe_loss(trial) - loss, 0) + 0.1 * loss) / saved, change, trial))
        return min(trials, key=lambda trial: trial[0])[1:] if trials else None

    def _recovery_steps(self, network: Network) -> int:
        sample, operations = self.session.inputs.plain(self.material[0][0][:1]), 0
        for extractor in network.eval().extractors:
            layers = [layer for unit in extractor.units for layer in (unit.first, unit.second) if layer]
            for layer, spikes in zip(layers, extractor.activity(sample), strict=True):
                operations += spikes.numel() * layer.weight[0].numel()
        return math.ceil(
            self.session.settings.fit_effort * min(max(RECOVERY_OPERATIONS / operations, 60), 600)
        )

    def _floor(self) -> Cost:
        """The cost of the least that the levers can leave: one extractor, one channel a layer, no spikes."""
        extractor, head = deepcopy(self.original.extractors[-1]), self.original.classifier
        if self.session.inputs.form.kind == "analog":
            extractor.time_steps = 1
        least = Network([extractor], linear(head.weight[:, -extractor.feature_count :], head.bias))
        keep_channels(least, [[torch.arange(1) for _ in channel_groups(extractor)]])
        return self.price(least.eval(), self.samples[:QUICKLY_PRICED_SAMPLES])

    def _quick_load(self, network: Network) -> float:
        return self.budget.load(self.price(network.eval(), self.samples[:QUICKLY_PRICED_SAMPLES]))

    def _correct(self, network: Network) -> Tensor:
        return (
            100.0
            * (self.validation.logits(network, self.session).argmax(1) == self.validation.labels()).double()
        )

    def _validation_loss(self, network: Network) -> float:
        return functional.cross_entropy(
            self.validation.logits(network, self.session), self.validation.labels()
        ).item()

    def _point(self, network: Network, change: str) -> Point:
        correct = self._correct(network)
        lost = self.correct - correct
        error = lost.std(correction=0).item() / math.sqrt(len(lost))
        return Point(
            network,
            change,
            self.price(network, self.samples),
            correct.mean().item(),
            lost.mean().item(),
            error,
        )


def describe(cost: Cost) -> str:
    parts = [
        f"{cost.energy * 1e6:.4g} uJ" if cost.energy else "",
        f"{cost.cores} cores" if cost.cores else "",
    ]
    return " and ".join(filter(None, parts)).replace(" 1 cores", " 1 core")
