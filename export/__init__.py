"""What leaves a run: NIR and ONNX files, their verification and their cost on a chip.

Each command of `nmcil` is one function here, and returns the dictionary that --json prints.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from export.budget import fit
    from export.demonstration import demo
    from export.evaluation import evaluate, predict
    from export.exporting import export_run
    from export.learning import learn, train
    from export.profiling import profile, targets
    from export.reporting import report
    from export.verification import verify

__all__ = [
    "demo",
    "evaluate",
    "export_run",
    "fit",
    "learn",
    "predict",
    "profile",
    "report",
    "targets",
    "train",
    "verify",
]

# Imported on first use, since torch takes seconds and `nmcil --help` should not.
# No module may share a function's name: importing it would hide the function.
_HOMES = {
    "demo": "demonstration",
    "evaluate": "evaluation",
    "export_run": "exporting",
    "fit": "budget",
    "learn": "learning",
    "predict": "evaluation",
    "profile": "profiling",
    "report": "reporting",
    "targets": "profiling",
    "train": "learning",
    "verify": "verification",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'export' has no attribute '{name}'")
    return getattr(import_module(f"export.{_HOMES[name]}"), name)
