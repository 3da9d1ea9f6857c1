"""What a network costs, and what it may cost."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from export.model.prototypes import Prototypes
from nmcil.execution.network import Network

# Energy and instructions depend on the samples, and are measured on a few. This much is left free for the others.
MARGIN = 0.03
_USABLE = {"energy": 1 - MARGIN, "cores": 1, "flash": 1, "ram": 1, "instructions": 1 - MARGIN}


@dataclass(frozen=True)
class Cost:
    energy: float | None  # joules a sample
    cores: int | None
    limit: str = ""  # what most of it is spent on, in words
    flash: int | None = None  # bytes
    ram: int | None = None
    instructions: float | None = None  # a sample
    obstacle: str = ""  # why the target cannot take the network, whatever the budget
    excess: float = 0.0  # by how many times their size it overruns the target's own limits, added up
    caveat: str = ""  # what to know before relying on the target's verdict

    def __str__(self) -> str:
        parts = [
            self.energy and f"{float(f'{self.energy * 1e6:.4g}'):,.10g} uJ",
            self.cores and f"{self.cores} {'core' if self.cores == 1 else 'cores'}",
            self.flash and f"{self.flash:,} bytes of flash",
            self.ram and f"{self.ram:,} bytes of RAM",
            self.instructions and f"{self.instructions:,.0f} instructions",
        ]
        return " and ".join(str(part) for part in parts if part)


Price = Callable[[Network, np.ndarray, Prototypes | None], Cost]  # on raw samples


@dataclass(frozen=True)
class Budget:
    """Caps on the figures of a `Cost`, at most `max_drop` points of accuracy lost, and weights of `bits` bits."""

    energy: float | None = None
    cores: int | None = None
    max_drop: float | None = None
    bits: int | None = None
    flash: int | None = None
    ram: int | None = None
    instructions: int | None = None

    @property
    def caps_cost(self) -> bool:
        return any(getattr(self, name) is not None for name in _USABLE)

    def load(self, cost: Cost) -> float:
        """The figure to bring down. With caps, it is the fullest one's share in use, and 1 or less meets them all.

        That is never so while the target cannot take the network.
        """
        if not self.caps_cost:
            return (cost.energy or cost.instructions or cost.cores or 1) * (1 + cost.excess)
        pairs = ((getattr(cost, name), getattr(self, name), usable) for name, usable in _USABLE.items())
        share = max((used / (cap * usable) for used, cap, usable in pairs if used and cap), default=1)
        return max(share, 1) + (cost.excess or share) if cost.obstacle else share

    def allows(self, cost: Cost) -> bool:
        return not cost.obstacle and (not self.caps_cost or self.load(cost) <= 1)

    def is_reached(self, cost: Cost) -> bool:
        """Whether nothing is gained by cutting further. Without caps, that is never so."""
        return self.caps_cost and self.allows(cost)
