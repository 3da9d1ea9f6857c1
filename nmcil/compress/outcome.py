"""What a search finds."""

from dataclasses import dataclass, replace
from typing import Any

from nmcil.compress.budget import Budget, Cost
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
    guessing: float = -1  # the accuracy that a network might reach without telling any classes apart

    def within(self, max_drop: float | None) -> bool:
        """One standard error is held back, since choosing the cheapest point that passes favours lucky ones.

        However much may be lost, a network that only guesses, as a silent one does, never passes.
        """
        return self.accuracy > self.guessing and (max_drop is None or self.drop + self.drop_error <= max_drop)

    def narrowly_misses(self, max_drop: float | None) -> bool:
        """Whether its drop is within one standard error of the allowed one."""
        return max_drop is not None and self.drop - self.drop_error <= max_drop < self.drop + self.drop_error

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
    learnt: LearnerState | None = (
        None  # the method's state for the chosen network, unless that is the original
    )

    def applied_to(self, original: LearnerState) -> LearnerState:
        if self.learnt is None:
            return original
        curve = [point.to_json() | {"chosen": point is self.chosen} for point in self.curve]
        return replace(self.learnt, notes=self.learnt.notes | {"compression": curve})


def shortfall(curve: list[Point], budget: Budget, stopped: bool) -> str:
    """Why no point of the curve meets the budget."""
    passing = [point for point in curve if point.within(budget.max_drop)]
    closest = min(passing, key=lambda point: budget.load(point.cost))
    if stopped:
        cause = "The time ran out, and --resume goes on from there"
    elif closest is curve[-1] or len(passing) == len(curve):
        cause = "No cut makes it cheaper"
    else:
        cause = "Every further cut loses too much accuracy"
    cost = closest.cost
    return f"The closest network needs {cost}. {cause}. {cost.obstacle or cost.limit}".strip()
