"""Spiking networks that learn class by class: `train` a run, `learn` more classes, and open it as a `Run`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nmcil.errors import InputError

if TYPE_CHECKING:
    from nmcil.backbones.builder import Builder
    from nmcil.config.resolve import presets
    from nmcil.methods.learner import Learner, LearnerState
    from nmcil.store.run import Run
    from nmcil.training.commands import train
    from nmcil.training.editing import forget, rename, undo
    from nmcil.training.learning import learn

__version__ = "0.2.0"
__all__ = [
    "Builder",
    "InputError",
    "Learner",
    "LearnerState",
    "Run",
    "forget",
    "learn",
    "presets",
    "rename",
    "train",
    "undo",
]

# Imported on first use, since torch takes seconds and `nmcil --help` should not.
_HOMES = {
    "Builder": "backbones.builder",
    "Learner": "methods.learner",
    "LearnerState": "methods.learner",
    "Run": "store.run",
    "learn": "training.learning",
    "presets": "config.resolve",
    "train": "training.commands",
    "forget": "training.editing",
    "rename": "training.editing",
    "undo": "training.editing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nmcil' has no attribute '{name}'")
    return getattr(import_module(f"nmcil.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
