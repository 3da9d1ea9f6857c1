"""Results that show themselves in a notebook."""

from collections.abc import Callable, Mapping
from functools import wraps
from html import escape
from pathlib import Path
from typing import Any, TypeVar, cast

from rich.text import Text

from nmcil.show import DISPLAYS
from nmcil.show.text import console

_FRAME = '<iframe sandbox="" style="width: 100%; height: 80vh; border: 0" srcdoc="{}"></iframe>'
Command = TypeVar("Command", bound=Callable[..., Mapping[str, Any]])


class Displayable(dict[str, Any]):
    """A command's result: a dictionary, which a notebook shows as the command line would."""

    def __init__(self, command: str, result: Mapping[str, Any]) -> None:
        super().__init__(result)
        self._command = command

    def __reduce__(self) -> tuple[Any, ...]:
        """What is stored opens without nmcil."""
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        if self._command == "report":
            return _FRAME.format(escape(Path(self["path"]).read_text("utf-8")))
        with console.capture() as captured:
            DISPLAYS[self._command](self, False)
        return f"<pre>{escape(Text.from_ansi(captured.get()).plain.strip())}</pre>"


def displayed(function: Command) -> Command:
    """Makes a command's result show itself in a notebook."""

    @wraps(function)
    def command(*arguments: Any, **options: Any) -> Displayable:
        return Displayable(function.__name__, function(*arguments, **options))

    return cast(Command, command)
