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
METRICS = "metrics.json"
TENSORS = "tensors"

Tensors = dict[str, Tensor]


def write_atomically(path: Path, content: bytes) -> None:
    write_together({path: content})


def write_together(files: Mapping[Path, bytes]) -> None:
    """Writes all the files beside their places before moving any in, so that a full disk changes none."""
    partials = {path: path.with_name(f".{path.name}.partial") for path in files}
    try:
        for path, partial in partials.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(files[path])
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. What was saved before is intact.") from None
    finally:
        for partial in filter(Path.exists, partials.values()):
            partial.unlink()


def json_bytes(content: Any) -> bytes:
    return (json.dumps(content, indent=1) + "\n").encode()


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


def manifest_bytes(manifest: dict[str, Any]) -> bytes:
    content = {"format_version": FORMAT_VERSION, **manifest}
    return json_bytes(content | {"checksum": _checksum(content)})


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
    spare = path.name.startswith("checkpoint-")
    fix = "Delete it, and its task starts again" if spare else "Restore it from a copy of the run"
    return InputError(f"{path} is cut short or was altered. {fix}.")
