"""Checking inputs, and sharing their samples among threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Integral
from typing import TypeVar

import numpy as np

from hw_sim.engine.plan import RunPlan
from hw_sim.engine.threads import thread_count
from hw_sim.errors import InputError
from hw_sim.graph.flat import FlatGraph
from hw_sim.graph.limits import MAX_EVENTS

Result = TypeVar("Result")
_MAX_STEPS = 10**7


@dataclass(frozen=True)
class InputBatch:
    inputs: np.ndarray  # [samples, steps, size], with one step for a static input
    steps: int

    @property
    def analog(self) -> bool:
        return self.inputs.dtype.kind == "f"


def check_batch(network: FlatGraph, inputs: np.ndarray, steps: int | None) -> InputBatch:
    if steps is not None and not (isinstance(steps, Integral) and 1 <= steps <= _MAX_STEPS):
        raise InputError(
            f"The number of steps must be a whole number from 1 to {_MAX_STEPS:,}, not {steps!r}."
        )
    inputs = np.asarray(inputs)
    axes = ["samples", "steps"] if steps is None else ["samples"]
    if inputs.shape[len(axes) :] != network.input.shape:
        expected = ", ".join([*axes, *map(str, network.input.shape)])
        raise InputError(f"The input has the shape {list(inputs.shape)}, and the graph needs [{expected}].")
    if not inputs.size:
        raise InputError(f"The input has no samples or no steps: its shape is {list(inputs.shape)}.")
    if inputs.dtype.kind not in "biuf":
        raise InputError(
            f"The input has the type {inputs.dtype}. Give integers for events, floats for analog."
        )
    largest = float(np.finfo(np.float32).max) if inputs.dtype.kind == "f" else MAX_EVENTS
    if not (-largest <= float(inputs.min()) and float(inputs.max()) <= largest):
        raise InputError(f"The input holds NaN, or values beyond {largest:.3g}. Clean or rescale it.")
    inputs = inputs.reshape(len(inputs), -1, network.input.size)
    return InputBatch(inputs, inputs.shape[1] if steps is None else int(steps))


def in_pieces(
    plan: RunPlan, batches: Iterable[InputBatch], work: Callable[[InputBatch], Result]
) -> Iterator[Result]:
    """Apply `work` to a few samples at a time on every core, and give the results in order.

    Only a few pieces are under way at once. Their size depends on the graph, never on the number of threads.
    """
    threads = thread_count()
    under_way: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for batch in batches:
            if batch.analog != plan.analog_input:
                raise InputError(
                    "Some batches hold events (integers) and some analog values (floats). Use one."
                )
            count = -(-len(batch.inputs) // plan.piece(batch.steps)[0])
            if 1 < count < len(batch.inputs):
                count += count % 2  # or one core would take the last piece alone
            for inputs in np.array_split(batch.inputs, count):
                # A copy, since the caller may fill the same array with its next batch.
                piece = InputBatch(inputs.copy(), batch.steps)
                under_way.append(pool.submit(work, piece))
                if len(under_way) > 2 * threads:
                    yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
