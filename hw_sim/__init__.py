"""Run NIR graphs event by event, count what they do, and estimate what that costs on neuromorphic chips."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hw_sim.errors import InputError

if TYPE_CHECKING:
    from hw_sim.chip.target import Target, list_targets, load_target
    from hw_sim.graph.reading import read_graph
    from hw_sim.profiling import Profile, profile
    from hw_sim.simulation import Simulation, Simulator, simulate

__all__ = [
    "InputError",
    "Profile",
    "Simulation",
    "Simulator",
    "Target",
    "list_targets",
    "load_target",
    "profile",
    "read_graph",
    "simulate",
]

# Imported on first use, since numba alone takes a third of a second.
_MODULES = {
    "chip.target": ("Target", "list_targets", "load_target"),
    "graph.reading": ("read_graph",),
    "profiling": ("Profile", "profile"),
    "simulation": ("Simulation", "Simulator", "simulate"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
