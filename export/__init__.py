"""What leaves a run: its exports, their verification, and its cost on a device.

Each command of `nmcil` is one function here, and returns the dictionary that --json prints.
"""

from functools import wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from export.commands.demo import demo
    from export.commands.edit import forget, rename, undo
    from export.commands.evaluate import evaluate
    from export.commands.export import export_run
    from export.commands.fit import fit
    from export.commands.inspect import inspect
    from export.commands.learn import learn
    from export.commands.predict import predict
    from export.commands.profile import profile, targets
    from export.commands.report import report
    from export.commands.train import train
    from export.commands.verify import verify

__all__ = [
    "demo",
    "evaluate",
    "export_run",
    "fit",
    "forget",
    "inspect",
    "learn",
    "predict",
    "profile",
    "rename",
    "report",
    "targets",
    "train",
    "undo",
    "verify",
]

# A function's file in export/commands has its name, but for these.
_FILES = {"export_run": "export", "targets": "profile", "forget": "edit", "rename": "edit", "undo": "edit"}


def __getattr__(name: str) -> Any:
    """Imports on first use, since torch takes seconds and `nmcil --help` should not."""
    if name not in __all__:
        raise AttributeError(f"module 'export' has no attribute '{name}'")
    from export.display.notebook import Displayable
    from export.errors import one_kind_of_error

    function = getattr(import_module(f"export.commands.{_FILES.get(name, name)}"), name)

    @wraps(function)
    def command(*arguments: Any, **options: Any) -> Displayable:
        with one_kind_of_error():
            return Displayable(name, function(*arguments, **options))

    command.__module__ = __name__  # where pickle looks for it
    return globals().setdefault(name, command)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
