"""Instructions, flash and RAM on a Cortex-M4: measured on the real binary where that can be built and run."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypedDict

import numpy as np

from export.backends.c import model
from export.backends.c.activity import stored_values
from export.backends.c.encoding import encode
from export.backends.c.program import Program
from export.backends.c.running import Board
from export.backends.c.sound import front_end_bytes
from export.backends.c.writing import save_texts
from export.model import INPUT, Graph
from export.model.format import InputFormat

MOST_SAMPLES = 100
NEURON_STEPS = 2**24  # over all samples, which bounds both the model's memory and the emulator's time

_Figures = tuple[
    list[float], int, int, int | None
]  # each stage's instructions, flash, RAM, and the front end's


class Costs(TypedDict):
    instructions: float  # for one sample
    front_end_instructions: int | None  # on top of those, for a second of sound; only measured
    flash_bytes: int
    ram_bytes: int
    measured: bool
    not_measured: str | None  # why they are modelled
    measured_samples: int
    instructions_by_layer: dict[str, float]
    approximations: list[str]


def costs_of(
    program: Program,
    graph: Graph,
    form: InputFormat | None,
    raw: np.ndarray,
    files: Callable[[], dict[str, str]] | None,
) -> Costs:
    """On some of the raw samples, evenly spaced. Without the program's `files`, they are modelled."""
    steps = raw.shape[1] if program.streaming else program.steps
    count = np.clip(NEURON_STEPS // max(graph.neuron_count * steps, 1), 1, min(MOST_SAMPLES, len(raw)))
    raw = raw[np.linspace(0, len(raw) - 1, count).astype(int)]
    obstacle = _why_not_measured(program, steps) if files else "only the model was asked"
    stages, flash, ram, listening = (
        _measured(files(), form, raw) if files and not obstacle else _modelled(program, graph, form, raw)
    )
    names = [INPUT, *(layer.name for layer in program.layers), "the result"]
    return {
        "instructions": round(sum(stages)),
        "front_end_instructions": listening,
        "flash_bytes": flash,
        "ram_bytes": ram,
        "measured": not obstacle,
        "not_measured": obstacle,
        "measured_samples": 0 if obstacle else len(raw),
        "instructions_by_layer": dict(zip(names, map(round, stages), strict=True)),
        "approximations": program.approximations,
    }


def _measured(files: dict[str, str], form: InputFormat | None, raw: np.ndarray) -> _Figures:
    with TemporaryDirectory(prefix="nmcil-") as folder:
        save_texts(files, Path(folder))
        network = Board(Path(folder)).run(encode(raw, form, nearest=True))
        stages = network.instructions.mean(0).tolist()
        if not (form and form.front_end):
            return stages, network.flash_bytes, network.ram_bytes, None
        noise = np.random.default_rng(0).integers(-8000, 8000, (1, form.front_end.rate), np.int16)
        whole = Board(Path(folder), pcm=True).run(noise)
    return stages, whole.flash_bytes, whole.ram_bytes, round(whole.instructions[0, -1] - stages[-1])


def _modelled(program: Program, graph: Graph, form: InputFormat | None, raw: np.ndarray) -> _Figures:
    turns = model.stage_turns(program, stored_values(program, graph, form, raw))
    flash, ram = front_end_bytes(form) if form and form.front_end else (0, 0)
    return (
        list(map(model.instructions, turns)),
        model.flash_bytes(program) + flash,
        model.ram_bytes(program) + ram,
        None,
    )


def _why_not_measured(program: Program, steps: int) -> str | None:
    if steps > program.steps:
        return f"the samples have more than the {program.steps} steps within which no sum can overflow"
    if max(model.flash_bytes(program), model.ram_bytes(program)) > 0.98 * Board.memory_bytes:
        return "it does not fit the emulated board, which has 4 MiB each of flash and RAM"
    return Board.missing()
