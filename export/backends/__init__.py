"""The ways out of nmcil, one folder each."""

from pathlib import Path

from export.backends.backend import Backend
from export.backends.c.folder import CFolder
from export.backends.nir.file import NirFile
from export.backends.onnx.file import OnnxFile
from export.backends.speck.folder import SpeckFolder
from export.backends.xylo.folder import XyloFolder
from hw_sim.chip.target import SHORT_NAMES

BACKENDS: dict[str, type[Backend]] = {
    "nir": NirFile,
    "onnx": OnnxFile,
    "c": CFolder,
    "speck": SpeckFolder,
    "xylo": XyloFolder,
}


def backend_of_path(path: Path) -> type[Backend] | None:
    return next((backend for backend in BACKENDS.values() if backend.wrote(path)), None)


def backend_of_target(target: str) -> type[Backend] | None:
    target = SHORT_NAMES.get(target, target)
    return next((backend for backend in BACKENDS.values() if backend.target == target), None)
