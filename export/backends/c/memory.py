"""Where each map lies in the caller's memory. Those that are never needed at the same time share it."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from export.backends.c.program import WORD, FixedLayer, Map, Program, padded

EVENT_BYTES = 8  # and as many for a row's mark
SPARE_BYTES = WORD  # rows of bytes are read by the word
TOTALS = "total"
BLANKS = "blank", "frames"  # the place of their count


class Ring(NamedTuple):
    """The last `slots` steps of a map, for all its delays. The word at `head` is the slot of this step."""

    head: int
    slots: int


@dataclass(frozen=True)
class Memory:
    """`places` has bytes from the start: for a map's name, for (layer, purpose) and for (TOTALS, number)."""

    places: dict[Hashable, int]
    rings: dict[str, Ring]  # by the map's name
    lasting: int  # the bytes at the start that last from step to step
    size: int

    def place(self, values: Map) -> int:
        return self.places[values.name] + values.start * values.value_bytes


class _Need(NamedTuple):
    key: Hashable
    size: int
    first: int  # the stages that write it, and read it last
    last: int


def plan_memory(program: Program) -> Memory:
    places: dict[Hashable, int] = {}
    lasting = 0
    for number, tallied in enumerate(program.tallied):
        places[TOTALS, number], lasting = lasting, lasting + WORD * tallied.size
    for layer in program.layers if program.stepwise else []:
        places[layer, "membranes"] = lasting
        lasting += WORD * layer.state_words * layer.output.columns
    if program.settling_steps:
        places[BLANKS], lasting = lasting, lasting + WORD
    rings, oldest = {}, {each.name: each for each in sorted(program.delayed, key=lambda each: each.delay)}
    for name, values in oldest.items():
        rings[name], places[name] = Ring(lasting, values.delay + 1), lasting + WORD
        lasting += WORD + padded(rings[name].slots * values.step_bytes)
    placed: list[_Need] = []
    for need in sorted(_needs(program), key=lambda need: -need.size):
        if need.key in places:
            continue
        start = lasting
        rivals = [other for other in placed if other.first <= need.last and need.first <= other.last]
        for other in sorted(rivals, key=lambda other: places[other.key]):
            if start + need.size > places[other.key]:
                start = max(start, places[other.key] + other.size)
        places[need.key] = start
        placed.append(need)
    end = max((places[need.key] + need.size for need in placed), default=lasting)
    return Memory(places, rings, lasting, end + SPARE_BYTES)


def _needs(program: Program) -> list[_Need]:
    layers = list(enumerate(program.layers, 1))
    tallying = len(layers) + 1
    last_read = {term.input.name: stage for stage, layer in layers for term in layer.terms}
    last_read |= {each.name: tallying for each in program.tallied}
    maps = [(0, program.input.map), *((stage, layer.output) for stage, layer in layers)]
    needs = [
        _Need(
            each.name,
            padded(each.steps * each.step_bytes),
            stage,
            last_read.get(each.name, stage),
        )
        for stage, each in maps
    ]
    for stage, layer in layers:
        scratch = {
            "sums": WORD * layer.column_words,
            "membranes": WORD * layer.state_words,
            "events": _events(layer),
        }
        needs += [_Need((layer, purpose), size, stage, stage) for purpose, size in scratch.items()]
    return needs


def _events(layer: FixedLayer) -> int:
    """Room for one column of windows in which nothing is zero."""
    counts = [0]
    for term in layer.terms:
        if term.weights is not None:
            rows, source = term.padded_rows(layer.output.rows), term.input
            values = min(rows, source.rows) * min(term.columns.size, source.columns) * source.channels
            counts.append(rows + 1 + values)
    return EVENT_BYTES * max(counts)
