"""A run's files, which are checked before they are believed."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import safetensors.torch
from torch import Tensor

from export.atomic import write_atomically
from hw_sim.errors import InputError
from nmcil.store.manifest import Manifest
from nmcil.store.migration import manifest_from_format_1, manifest_from_format_2, tensors_from_format_1

FORMAT_VERSION = 3
MANIFEST = "run.json"
METRICS = "metrics.json"
CURVES = "curves.csv"
TENSORS = "tensors"
SEARCH = "unfinished-search"  # the journal of a `fit` that was stopped
_REPORT_START = b'<!doctype html>\n<html lang="en" data-generator="nmcil">'

Tensors = dict[str, Tensor]


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_REPORT_START)) == _REPORT_START


def remove_reports(folder: Path) -> None:
    for page in folder.glob("*.html"):
        if page.is_file() and is_report(page):
            page.unlink()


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
    return tensors_from_format_1(safetensors.torch.load(_checked_content(folder, name)))


def copy_tensors(folder: Path, name: str, to: Path) -> None:
    write_atomically(to / TENSORS / Path(name).name, _checked_content(folder, name))


def with_prefix_removed(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def _checked_content(folder: Path, name: str) -> bytes:
    path = folder / TENSORS / Path(name).name
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Restore it from a copy of the run."
        ) from None
    if not name.endswith(f"-{_digest(content)}.safetensors"):
        raise _damaged(path)
    return content


def manifest_bytes(manifest: Manifest) -> bytes:
    content = {"format_version": FORMAT_VERSION, **manifest}
    return json_bytes(content | {"checksum": _checksum(content)})


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        if seeds := sorted(folder.glob(f"seed-*/{MANIFEST}")):
            raise InputError(
                f"{folder} holds a run for each seed. Name one, such as {seeds[0].parent}."
            ) from None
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
    for migrate in [manifest_from_format_1, manifest_from_format_2][content.pop("format_version") - 1 :]:
        content = migrate(content)
    return cast(Manifest, content)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _checksum(content: dict[str, Any]) -> str:
    # Of the values, not the bytes: a checkout that changes line endings does no harm.
    return _digest(json.dumps(content, sort_keys=True).encode())


def _damaged(path: Path) -> InputError:
    spare = path.name.startswith("checkpoint-")
    fix = "Delete it, and its task starts again" if spare else "Restore it from a copy of the run"
    return InputError(f"{path} is cut short or was altered. {fix}.")


def curves(manifest: Manifest) -> list[dict[str, Any]]:
    tasks = enumerate(manifest["tasks"], 1)
    return [{"task": number} | row for number, record in tasks for row in record.get("curves", [])]
