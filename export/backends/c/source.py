"""A program as the text of a folder of C."""

import math
import re
import textwrap
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jinja2
import numpy as np

from export.backends.c.memory import plan_memory
from export.backends.c.naming import PLAIN, with_own_symbols
from export.backends.c.program import Program

TEMPLATES = Path(__file__).parent / "templates"
HOST_PROGRAM = "predict.c"
KERNELS = ("blocks.h", "blocks.c", "blocks_dsp.c", "kernels.h", "layers.c", "neurons.c", "synapses.c")
FIXED_FILES = (*KERNELS, "learning.c", "network.h", "nmcil.c")
LIBRARY_FILES = (*FIXED_FILES, "nmcil.h", "network.c", "weights.h")
INT32 = np.iinfo(np.int32)


def render(
    program: Program,
    class_names: Sequence[str],
    known_threshold: float | None = None,
    sound: Mapping[str, str] | None = None,
    name: str | None = PLAIN,
) -> dict[str, str]:
    """Each file's text by its name. `sound` has the files of a front end for PCM.

    The symbols start with `name`, or without one with a hash of the sources.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(comment=_comment, literal=_literal, numbers=_numbers, words=_words)
    context = {
        "program": program,
        "memory": plan_memory(program),
        "names": {
            layer: _identifier(number, layer.name) for number, layer in enumerate(program.all_layers, 1)
        },
        "class_names": class_names,
        "known_total": _known_total(program, known_threshold),
        "sound": bool(sound),
    }

    def filled(file: str, **more: object) -> dict[str, str]:
        return {file: environment.get_template(f"{file}.jinja").render(context, **more)}

    files = {file: (TEMPLATES / file).read_text("ascii") for file in FIXED_FILES} | dict(sound or {})
    files |= filled("nmcil.h") | filled("weights.h")
    # A table that a device has saved belongs to this id, so the text of weights.h must never change.
    files |= filled("network.c", id=zlib.crc32(files["weights.h"].encode()))
    if name != PLAIN:
        files = with_own_symbols(files, name, environment.get_template("symbols.h.jinja"))
    sources, headers = (sorted(file for file in files if file.endswith(ending)) for ending in (".c", ".h"))
    libraries = [f"lib{each}.a" for each in dict.fromkeys([name or PLAIN, PLAIN])]
    files |= filled("Makefile", sources=sources, headers=headers, libraries=libraries)
    files |= filled("CMakeLists.txt", sources=sources, target=name or PLAIN)
    return files | {HOST_PROGRAM: (TEMPLATES / HOST_PROGRAM).read_text("ascii")}


def _known_total(program: Program, threshold: float | None) -> int:
    """The least total whose mean reaches the threshold, once both are rounded to float32."""
    if threshold is None:
        return -INT32.max
    unit = 2.0**program.output.exponent
    total = math.ceil(np.clip(threshold * program.steps / unit, -INT32.max + 2, INT32.max - 1))
    reaches = (
        each
        for each in (total - 1, total)
        if np.float32(each * unit / program.steps) >= np.float32(threshold)
    )
    return next(reaches, total + 1)


def _identifier(number: int, name: str) -> str:
    return f"layer{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:32].strip('_')}".rstrip("_")


def _comment(text: str) -> str:
    """Without anything that could end a comment, or start a trigraph or a new line."""
    return re.sub(r"[^ -~]|[*?\\]", "_", text)


def _literal(text: str) -> str:
    """Three octal digits always end an escape, where a hexadecimal one would swallow what follows."""
    escaped = re.sub(rb'[^ -~]|["?\\]', lambda match: b"\\%03o" % match[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _numbers(values: np.ndarray) -> str:
    return textwrap.indent(textwrap.fill(", ".join(map(str, values.ravel().tolist())), 100), "    ")


def _words(words: np.ndarray) -> str:
    def line(some: Iterable[int]) -> str:
        return "    " + " ".join(f"0x{word:08x}," for word in some)

    return "\n".join(line(words[start : start + 8].tolist()) for start in range(0, len(words), 8))
