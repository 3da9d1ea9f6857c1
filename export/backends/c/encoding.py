"""What the C program takes as input, and raw samples in that form."""

import math

import numpy as np

from export.backends.c.program import InputEncoding, Map, Unfit, sides
from export.model import INPUT, Conv, Delay, Dense, Graph, Synapses
from export.model.format import InputFormat
from export.model.rounding import grid_exponent
from hw_sim.errors import InputError

LARGEST_VALUE = 2047  # about 64 times the inputs' root mean square
MOST_TABLES = 16


def takes_bytes(form: InputFormat | None) -> bool:
    if form is None or form.kind == "events":
        return True
    return 1 < form.scale <= 255 and max(len(form.mean), len(form.std)) <= MOST_TABLES


def plan_encoding(graph: Graph, form: InputFormat | None) -> InputEncoding:
    shape = graph.shapes[INPUT]
    if form is None or form.kind == "events":
        return _from_table(graph, np.arange(256.0)[None], "bytes of event counts", small=True)
    if form.step is None or form.step != 2.0 ** grid_exponent(form.step):
        raise Unfit(INPUT, "is not rounded to a power of two. Export with --bits 8")
    if not takes_bytes(form):
        values = Map(INPUT, *sides(shape), grid_exponent(form.step), -LARGEST_VALUE, LARGEST_VALUE)
        description = f"numbers round((x / scale - mean) / std / {form.step}), with the rest from nmcil.json"
        return InputEncoding(shape, values, description)
    channels = max(len(form.mean), len(form.std))
    every_byte = np.arange(256).repeat(channels).reshape(256, channels, *[1] * (len(shape) - 1))
    table = form.preprocess(every_byte).reshape(256, channels).T
    return _from_table(graph, table, f"bytes, from 0 to {form.scale:g}", small=False)


def encode(raw: np.ndarray, form: InputFormat | None, nearest: bool = False) -> np.ndarray:
    """Raw samples as the numbers that the C program reads. With `nearest`, they need not be whole bytes."""
    if takes_bytes(form):
        encoded = np.rint(raw).clip(0, 255).astype(np.uint8)
        if nearest or np.array_equal(raw, encoded):
            return encoded
        raise InputError("The C program takes whole numbers from 0 to 255, and these samples have others.")
    assert form is not None and form.step is not None
    return (form.preprocess(raw) / form.step).clip(-LARGEST_VALUE, LARGEST_VALUE).astype("<i2")


def _from_table(graph: Graph, values: np.ndarray, description: str, small: bool) -> InputEncoding:
    shape, exponent = graph.shapes[INPUT], grid_exponent(values)
    table = np.ldexp(values, -exponent).astype(np.int64)
    targets = [graph.nodes[name] for name in graph.targets[INPUT]]
    # Synapses can take the value of black into their bias. Their padding is then no longer zero.
    zero = table[:, 0] if all(isinstance(each, Synapses) for each in targets) else np.zeros_like(table[:, 0])
    border = max((max(each.padding) for each in targets if isinstance(each, Conv) and zero.any()), default=0)
    table = np.column_stack([table - zero[:, None], -zero if border else np.zeros_like(zero)])
    if np.abs(table).max() >= 2**15:
        raise Unfit(INPUT, "spans more than 16 bits once it is normalised")
    rows, columns, channels = sides(shape)
    if len(table) == 1 and _only_dense_read(graph, INPUT):
        rows, columns, channels = 1, math.prod(shape), 1  # so that nothing needs reordering
    low, high = min(int(table.min()), 0), max(int(table.max()), 0)
    first = Map(INPUT, rows + 2 * border, columns + 2 * border, channels, exponent, low, high, small=small)
    return InputEncoding(shape, first, description, table, np.broadcast_to(zero, channels), border)


def _only_dense_read(graph: Graph, name: str) -> bool:
    return all(
        _only_dense_read(graph, each)
        if isinstance(graph.nodes[each], Delay)
        else isinstance(graph.nodes[each], Dense)
        for each in graph.targets[name]
    )
