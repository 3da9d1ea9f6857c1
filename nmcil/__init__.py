"""Spiking networks that learn class by class: `train` a run, `learn` more classes, and open it as a `Run`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nmcil.errors import InputError

if TYPE_CHECKING:
    from nmcil.config.resolve import presets
    from nmcil.store.run import Run
    from nmcil.training.commands import learn, train

__all__ = ["InputError", "Run", "learn", "presets", "train"]

# Imported on first use, since torch takes seconds and `nmcil --help` should not.
_HOMES = {
    "Run": "store.run",
    "learn": "training.commands",
    "presets": "config.resolve",
    "train": "training.commands",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nmcil' has no attribute '{name}'")
    return getattr(import_module(f"nmcil.{_HOMES[name]}"), name)
