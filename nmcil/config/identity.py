"""Telling apart two functions or classes of one name, in this process or in a later one."""

import dis
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_MARK = re.compile(r"#[0-9a-f]{8}\b")
_PLAIN = type(None), bool, int, float, complex, str, bytes, range, PurePath
# Python and pydantic keep these in a class. They change with its place in the file or in memory, or with its use.
_BOOKKEEPING = re.compile(r"__(doc|firstlineno|slotnames|annotations|signature|pydantic_\w+)__|_abc_impl")


def mark_of(choice: Any) -> str:
    """A suffix such as `#1a2b3c4d`, from the code and from the values that it refers to.

    Comments and line numbers do not count. Code of other modules counts by its name alone.
    """
    hashed, waiting = hashlib.sha256(), [choice]
    seen: dict[int, tuple[int, Any]] = {}
    module = (choice.func if isinstance(choice, partial) else choice).__module__
    while waiting:
        value = waiting.pop()
        if isinstance(value, _PLAIN):
            hashed.update(f"{value!r},".encode())
        elif id(value) in seen and not isinstance(value, tuple):  # Python may or may not share equal tuples
            hashed.update(f"@{seen[id(value)][0]},".encode())
        else:
            seen[id(value)] = len(seen), value  # kept alive, so that its id is not used again
            parts = list(_parts(value, module))
            hashed.update(f"{len(parts)}:".encode())
            waiting += parts
    return f"#{hashed.hexdigest()[:8]}"


def unmarked(name: str) -> str:
    return _MARK.sub("", name)


def _parts(value: Any, module: str) -> Iterator[Any]:
    import numpy as np  # here, since it would slow --help

    if isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, type | FunctionType):
        yield value.__qualname__
        if value.__module__ != module and _is_importable(value):
            yield value.__module__
        elif isinstance(value, type):
            yield from value.__bases__
            yield {name: each for name, each in vars(value).items() if not _BOOKKEEPING.fullmatch(name)}
        else:
            yield from _function_parts(value)
    elif isinstance(value, CodeType):
        yield from (value.co_code, *value.co_names, *value.co_consts)
    elif isinstance(value, MethodType | classmethod | staticmethod | property | partial):
        yield from (getattr(value, name, None) for name in ("__func__", "__self__", "fget"))
        yield from (getattr(value, name, None) for name in ("func", "args", "keywords"))
    elif isinstance(value, tuple | list):
        yield from value
    elif isinstance(value, Mapping):
        yield from (each for item in value.items() for each in item)
    elif isinstance(value, Set):
        yield from sorted(repr(each) for each in value if isinstance(each, _PLAIN))
    elif isinstance(value, np.ndarray | np.generic):
        yield str(value.shape)
        yield value.tolist() if value.dtype == object else hashlib.sha256(value.tobytes()).digest()
    elif "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        yield tuple(value.shape)
        yield value.detach().cpu().reshape(-1).contiguous().view(sys.modules["torch"].uint8).numpy()
    else:
        yield type(value)
        with suppress(Exception):  # what cannot be pickled, such as an open file, counts by its type alone
            yield from (getattr(value, "__wrapped__", None), value.__reduce_ex__(4))


def _function_parts(function: FunctionType) -> Iterator[Any]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            yield cell.cell_contents
    yield from (function.__globals__.get(name) for name in _global_names(function.__code__))


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _is_importable(value: type | FunctionType) -> bool:
    return value.__module__ != "__main__" and "<" not in value.__qualname__
