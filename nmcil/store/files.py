"""Files that are written whole or not at all, and that are checked before they are believed."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from nmcil.errors import InputError

FORMAT_VERSION = 1
MANIFEST = "run.json"
TENSORS = "tensors"

Tensors = dict[str, Tensor]


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. What was saved before is intact.") from None
    finally:
        if partial.exists():
            partial.unlink()


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, (json.dumps(content, indent=1, ensure_ascii=False) + "\n").encode())


def write_tensors(folder: Path, kind: str, tensors: Mapping[str, Tensor]) -> str:
    """Stores the tensors once, however often they are given, and returns the file's name."""
    content = safetensors.torch.save(
        {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    )
    name = f"{kind}-{_digest(content)}.safetensors"
    if not (folder / TENSORS / name).exists():
        write_atomically(folder / TENSORS / name, content)
    return name


def read_tensors(folder: Path, name: str) -> Tensors:
    path = folder / TENSORS / Path(name).name
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Restore it from a copy of the run."
        ) from None
    if not name.endswith(f"-{_digest(content)}.safetensors"):
        raise _damaged(path)
    return safetensors.torch.load(content)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    content = {"format_version": FORMAT_VERSION, **manifest}
    write_json(folder / MANIFEST, content | {"checksum": _checksum(content)})


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        cause = f"it has no {MANIFEST}" if folder.exists() else "there is no such folder"
        raise InputError(f"{folder} is not a run: {cause}. `nmcil train` makes one.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise _damaged(path) from None
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise _damaged(path)
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{folder} has run format {content['format_version']}, and this nmcil reads up to "
            f"{FORMAT_VERSION}. Upgrade nmcil to open it."
        )
    if content.pop("checksum", None) != _checksum(content):
        raise _damaged(path)
    del content["format_version"]
    return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _checksum(content: dict[str, Any]) -> str:
    # Of the values, not the bytes: a checkout that changes line endings does no harm.
    return _digest(json.dumps(content, sort_keys=True).encode())


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is cut short or was altered. Restore it from a copy of the run.")
