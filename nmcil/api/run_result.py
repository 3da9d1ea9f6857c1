"""What the commands that change a run give back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmcil.show.notebook import Displayable
from nmcil.store.run import Run


class RunResult(Run, Displayable):
    """The run as the command left it. It is also the dictionary that --json prints."""

    def __init__(self, path: str | Path, command: str, result: Mapping[str, Any]) -> None:
        Run.__init__(self, path)
        Displayable.__init__(self, command, result)

    def __reduce__(self) -> tuple[Any, ...]:
        return RunResult, (self.path, self._command, dict(self))

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.path)
