"""What a search finds."""

from dataclasses import dataclass, replace
from typing import Any

from nmcil.compress.budget import Budget, Cost
from nmcil.compress.candidate import IMPORTANCE
from nmcil.execution.network import Network
from nmcil.methods.learner import LearnerState


@dataclass(frozen=True)
class Point:
    """A finished network. `drop` is in points of validation accuracy, with its paired standard error."""

    network: Network
    change: str
    cost: Cost
    accuracy: float
    drop: float
    drop_error: float
    importance: Network | None = None  # see `Candidate`

    def within(self, max_drop: float | None) -> bool:
        """One standard error is held back, since choosing the cheapest point that passes favours lucky ones."""
        return max_drop is None or self.drop + self.drop_error <= max_drop

    def narrowly_misses(self, max_drop: float | None) -> bool:
        """Whether it fails, though its drop is no more than one standard error above the allowed one."""
        return max_drop is not None and not self.within(max_drop) and self.drop - self.drop_error <= max_drop

    def to_json(self) -> dict[str, Any]:
        extractors = self.network.extractors
        return {
            "change": self.change,
            "energy_j": self.cost.energy,
            "cores": self.cost.cores,
            "flash_bytes": self.cost.flash,
            "ram_bytes": self.cost.ram,
            "instructions": self.cost.instructions,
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
    finished: bool = True  # or stopped by the clock
    validated: int = 0  # validation samples that judged
    held_back: int = 0  # and training samples that judged beside them
    warnings: tuple[str, ...] = ()
    solved: LearnerState | None = None  # the method's whole state, where the search has made one

    def applied_to(self, learnt: LearnerState) -> LearnerState:
        assert self.chosen is not None
        if self.chosen.network is learnt.network:
            return learnt
        curve = [point.to_json() | {"chosen": point is self.chosen} for point in self.curve]
        notes = (self.solved or learnt).notes | {"compression": curve}
        if self.solved:
            return replace(self.solved, notes=notes)
        state = {name: tensor for name, tensor in learnt.state.items() if not name.startswith("model.")}
        if importance := self.chosen.importance:
            state |= {IMPORTANCE + name: values.detach() for name, values in importance.named_parameters()}
        return LearnerState(self.chosen.network, state, notes)


def shortfall(curve: list[Point], budget: Budget, stopped: bool) -> str:
    """Why no point of the curve meets the budget."""
    passing = [point for point in curve if point.within(budget.max_drop)]
    closest = min(passing, key=lambda point: budget.load(point.cost))
    if stopped:
        cause = "The time ran out, and --resume goes on from there"
    elif closest is curve[-1] or budget.max_drop is None:
        cause = "No cut makes it cheaper"
    else:
        cause = "Every further cut loses more than is allowed"
    cost = closest.cost
    return f"The closest network needs {cost}. {cause}. {cost.obstacle or cost.limit}".strip()
