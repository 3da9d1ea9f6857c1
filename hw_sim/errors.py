"""The error that users are meant to read."""

import re
import sys
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from types import CodeType
from typing import Any

_PACKAGES = ("nmcil", "export", "hw_sim")  # whose messages name flags
# The ways in which a message speaks of the command line
_COMMAND_LINE = re.compile(
    r"--set (?=\w+=)"
    r"|command with --out (?P<folder>.+) --resume"
    r"|(?<![^ (])--(?P<flag>[a-z][a-z-]*)(?![\w=])"
    r"|`nmcil (?P<command>\w+)` command"
)
_SWITCHES = ("resume", "update", "overwrite", "trust")


class Message(BaseException):
    """Messages are written for the command line, which prints `args[0]`. In Python, they name arguments.

    Only our own wording is changed: the phrases that stand in our code. A name that was put into one is not.
    """

    def __str__(self) -> str:
        message = super().__str__()
        if not _COMMAND_LINE.search(message):
            return message
        modules = [name for name in list(sys.modules) if name.partition(".")[0] in _PACKAGES]
        phrases = {phrase for name in modules for phrase in _phrases(name) if phrase in message}
        ours = [range(*found.span()) for each in phrases for found in re.finditer(re.escape(each), message)]
        return _COMMAND_LINE.sub(
            lambda found: _in_python(found) if any(found.start() in span for span in ours) else found[0],
            message,
        )


def _in_python(found: re.Match[str]) -> str:
    if folder := found["folder"]:
        return f"call with out={folder!r} and resume=True"
    if flag := found["flag"]:
        return f"{flag}=True" if flag in _SWITCHES else f"`{flag.replace('-', '_')}`"
    return f"`{found['command']}` call" if found["command"] else ""


@cache
def _phrases(module: str) -> list[str]:
    """The module's string literals of several words. A flag on its own might be a file's name."""
    loader = getattr(sys.modules[module], "__loader__", None)
    code = loader.get_code(module) if loader else None
    return [text for text in _literals(code) if len(text.split()) > 1]


def _literals(constant: Any) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType):
        yield from _literals(constant.co_consts)
    elif isinstance(constant, tuple):
        for inner in constant:
            yield from _literals(inner)


class InputError(Message, ValueError):
    """Something that the user gave cannot be used. The message names the cause and the fix."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not in a table, with the nearest name that is."""
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} '{name}'. {hint}")
