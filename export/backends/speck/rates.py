"""Whether Speck's cores keep up with the events. One that is given too many operations stalls the whole chip."""

from dataclasses import dataclass
from typing import Self

import numpy as np

import hw_sim
from export.wording import quantity
from hw_sim.chip.fit import BrokenLimit


@dataclass(frozen=True)
class Rates:
    """All are for a second, and of the busiest core."""

    layer: str
    limit: int  # the operations that a core can do
    most_events: float | None  # input events at which it reaches the limit; None if there were none
    reached: float | None  # its operations in the busiest recording; None if no recording's length is known

    @classmethod
    def of(cls, loads: dict[str, np.ndarray], events: int, seconds: np.ndarray | None) -> Self:
        """From each core's operations [recordings], the input events in all, and the recordings' lengths."""
        cores = hw_sim.load_target("speck").layer_cores
        assert cores and cores.operations_per_second
        layer, reached = max(loads, key=lambda name: loads[name].sum()), None
        total = int(loads[layer].sum())
        if seconds is not None and (timed := seconds > 0).any():
            rates = {name: float((load[timed] / seconds[timed]).max()) for name, load in loads.items()}
            layer, reached = max(rates.items(), key=lambda item: item[1])
        most_events = cores.operations_per_second * events / total if total else None
        return cls(layer, cores.operations_per_second, most_events, reached)

    def in_words(self) -> str:
        if self.most_events is None:
            return ""
        bound = f"It keeps up with {self.most_events:,.0f} events a second"
        if self.reached is None:
            return (
                f"{bound}. How long these samples last is not known, so compare that with your camera's rate."
            )
        return (
            f"{bound}, and the busiest recording takes {self.reached / self.limit:.0%} of what a core can do."
        )

    def broken(self) -> list[BrokenLimit]:
        if self.reached is None or self.reached <= self.limit:
            return []
        remark = (
            f"The core of {self.layer.partition('_')[2]!r} would do {quantity(self.reached)} operations a "
            f"second, and Speck stalls above about {quantity(self.limit)}. Train with a firing_penalty or a "
            "lower width, or make the camera less sensitive."
        )
        return [BrokenLimit(self.layer, "operations_per_second", round(self.reached), self.limit, remark)]
