"""What the C program takes as input, and raw samples in that form."""

import math

import numpy as np

from export.backends.c.program import InputEncoding, Map, Unfit, sides
from export.model import INPUT, Conv, Dense, Graph, Synapses
from export.model.format import InputFormat
from export.model.rounding import grid_exponent
from hw_sim.errors import InputError

LARGEST_VALUE = 2047  # about 64 times the inputs' root mean square
MOST_TABLES = 16
SCALING_BITS = 32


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
        if form.frames:
            return _from_readings(form, values)
        description = f"numbers round((x / scale - mean) / std / {form.step}), with the rest from nmcil.json"
        return InputEncoding(shape, values, description, scalings=np.array([[2**SCALING_BITS, 0]]))
    channels = max(len(form.mean), len(form.std))
    every_byte = np.arange(256).repeat(channels).reshape(256, channels, *[1] * (len(shape) - 1))
    table = form.preprocess(every_byte).reshape(256, channels).T
    return _from_table(graph, table, f"bytes, from 0 to {form.scale:g}", small=False)


def encode(raw: np.ndarray, form: InputFormat | None, nearest: bool = False) -> np.ndarray:
    """Raw samples as the numbers that the C program reads. With `nearest`, they need not be whole."""
    if form and not form.frames and not takes_bytes(form):
        assert form.step is not None
        return (form.preprocess(raw) / form.step).clip(-LARGEST_VALUE, LARGEST_VALUE).astype("<i2")
    kind = np.iinfo(np.uint8 if takes_bytes(form) else np.int16)
    encoded = np.rint(raw).clip(kind.min, kind.max).astype(kind.dtype)
    if nearest or np.array_equal(raw, encoded):
        return encoded
    raise InputError(
        f"The C program takes whole numbers from {kind.min} to {kind.max}, and these samples have others."
    )


def _from_readings(form: InputFormat, values: Map) -> InputEncoding:
    """Every int16 is tried, to see whether it is scaled just as float32 scales it."""
    scale, mean, std, step = (each.astype(np.float64).reshape(-1, 1) for each in form.constants())
    scalings = np.hstack(np.broadcast_arrays(1 / scale, -mean)) / std / step
    if (np.abs(scalings) >= (2**14, 2**29)).any():
        raise Unfit(INPUT, "varies too little for whole readings. Train on readings in a finer unit")
    scalings = np.ldexp(scalings, SCALING_BITS).round().astype(np.int64)
    readings = np.arange(-(2**15), 2**15).reshape(-1, 1)
    ours = np.ldexp(readings * scalings[:, 0] + scalings[:, 1], -SCALING_BITS).round()
    theirs = (
        form.model_copy(update={"shape": form.shape[:1]}).preprocess(readings.repeat(len(scalings), 1))
        / step[0]
    )
    exact = np.array_equal(ours.clip(values.low, values.high), theirs.clip(values.low, values.high))
    return InputEncoding(form.shape, values, "raw readings", scalings=scalings, exact=exact)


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
    if len(table) == 1 and all(isinstance(each, Dense) for each in targets):
        rows, columns, channels = 1, math.prod(shape), 1  # so that nothing needs reordering
    low, high = min(int(table.min()), 0), max(int(table.max()), 0)
    first = Map(INPUT, rows + 2 * border, columns + 2 * border, channels, exponent, low, high, small=small)
    return InputEncoding(shape, first, description, table, np.broadcast_to(zero, channels), border)
