"""Spiking networks that learn class by class, on their way to a device. Each command is one function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nmcil.siblings import find_siblings

if TYPE_CHECKING:
    from hw_sim.errors import InputError
    from nmcil.api.demo import demo
    from nmcil.api.edit import forget, rename, undo
    from nmcil.api.evaluate import evaluate
    from nmcil.api.export import export
    from nmcil.api.fit import fit
    from nmcil.api.inspect import inspect
    from nmcil.api.learn import learn
    from nmcil.api.listen import listen
    from nmcil.api.listings import presets, targets
    from nmcil.api.predict import predict
    from nmcil.api.profile import profile
    from nmcil.api.report import report
    from nmcil.api.train import train
    from nmcil.api.verify import verify
    from nmcil.backbones.builder import Builder
    from nmcil.config.settings import Settings
    from nmcil.methods.learner import Learner, LearnerState
    from nmcil.store.run import Run

__version__ = "0.2.0"
__all__ = [
    "Builder",
    "InputError",
    "Learner",
    "LearnerState",
    "Run",
    "Settings",
    "demo",
    "evaluate",
    "export",
    "fit",
    "forget",
    "inspect",
    "learn",
    "listen",
    "predict",
    "presets",
    "profile",
    "rename",
    "report",
    "targets",
    "train",
    "undo",
    "verify",
]

# Imported on first use, since torch takes seconds and `nmcil --help` should not. A command's file has its name,
# but for these.
_HOMES = {
    "Builder": "backbones.builder",
    "InputError": "errors",
    "Learner": "methods.learner",
    "LearnerState": "methods.learner",
    "Run": "store.run",
    "Settings": "config.settings",
    **dict.fromkeys(["forget", "rename", "undo"], "api.edit"),
    **dict.fromkeys(["presets", "targets"], "api.listings"),
}

find_siblings()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'nmcil' has no attribute '{name}'")
    return getattr(import_module("nmcil." + _HOMES.get(name, f"api.{name}")), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
