"""Runs a graph's nodes. Values are [steps, batch, ..., channels], and a static one has a single step."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from export.model import INPUT, Delay, Node, Output, Pool, Sum
from nmcil.execution.kernels.affine import Fork
from nmcil.execution.kernels.fused import Drive, fire
from nmcil.execution.layer import Layer
from nmcil.execution.neuron import Neurons
from nmcil.execution.stages import Sources, stages

Operation = Layer | Neurons | Node
# By node, [rows, batch, ..., channels]: the state of `Neurons`, or a delay's last inputs. What is missing is at rest.
State = dict[str, Tensor]


@dataclass(frozen=True)
class _Deferred:
    """A layer that is not yet computed, so that one kernel can compute it together with its neurons."""

    layer: Layer
    xs: list[Tensor]
    binary: bool
    shortcut: Tensor | None = None


_Value = Tensor | _Deferred


class _SelfLoop(NamedTuple):
    """The names of a loop that the kernel runs: a layer's spikes return to it one step later."""

    delay: str
    dense: str
    sum: str
    neurons: str


class Schedule:
    """The `operations` by name, each with its `inputs`. The nodes in `binary` send only zeros and ones."""

    def __init__(self, operations: dict[str, Operation], inputs: Sources, binary: set[str]) -> None:
        self.operations, self.inputs, self.binary = operations, inputs, binary
        self.stages = stages(inputs)
        self.receivers = Counter(source for stage in self.stages for source in self._entering(stage))
        for stage in self.stages:
            for name in stage:
                if isinstance(layer := operations[name], Layer):
                    layer.in_loop = len(stage) > 1

    def run(self, x: Tensor, steps: int, state: State | None, kernels: bool) -> Iterator[tuple[str, Tensor]]:
        """The name and output of each layer of neurons, and then of the output."""
        values: dict[str, _Value] = {INPUT: x}
        waiting = self.receivers.copy()
        for stage in self.stages:
            given = [_take(values, waiting, source, kernels) for source in self._entering(stage)]
            if len(stage) == 1:
                results = {stage[0]: self._compute(stage[0], given, steps, state, kernels)}
            elif kernels and (loop := self._self_loop(stage)):
                results = {loop.neurons: self._fused_loop(loop, given, steps, state)}
            else:
                results = self._stepwise(stage, given, steps, {} if state is None else state)
            for name, result in results.items():
                values[name] = result if self.receivers[name] == 1 else _computed(result)
                if isinstance(self.operations[name], Neurons | Output):
                    yield name, _computed(result)

    def _entering(self, stage: list[str]) -> list[str]:
        return [source for name in stage for source in self.inputs[name] if source not in stage]

    def _compute(
        self, name: str, given: list[_Value], steps: int, state: State | None, kernels: bool
    ) -> _Value:
        operation = self.operations[name]
        if isinstance(operation, Layer):
            binary = kernels and self.binary.issuperset(self.inputs[name])
            return _Deferred(operation, [_computed(each) for each in given], binary)
        if isinstance(operation, Sum):
            return _sum(given)
        if isinstance(operation, Neurons) and kernels and operation.rule.spiking:
            if operation.forgets and not torch.is_grad_enabled():  # which spares compiling the kernel
                currents = _computed(given[0]).float()
                return operation(currents[None])[0][0].expand(steps, *currents.shape[1:])
            return _fire(operation, _drive(given[0]), steps, state, [name])
        x = _computed(given[0])
        if isinstance(operation, Neurons):
            start = None if state is None else _held(state, name, 2, x)
            outputs, end = operation(x.float().expand(steps, *x.shape[1:]), start)
            if state is not None:
                state[name] = end
            return outputs
        if isinstance(operation, Delay):
            joined = torch.cat([_held(state, name, operation.steps, x).to(x.dtype), x])
            if state is not None:
                state[name] = joined[steps:].detach().clone()
            return joined[:steps]
        if isinstance(operation, Pool):
            return _pool(operation, x)
        return x.movedim(-1, 2).flatten(2).float().expand(steps, -1, -1)

    def _self_loop(self, stage: list[str]) -> _SelfLoop | None:
        if len(stage) != len(_SelfLoop._fields):
            return None
        delay, dense, total, neurons = (self.operations[name] for name in stage)
        loop = _SelfLoop(*stage)
        matches = (
            isinstance(delay, Delay)
            and (delay.steps, len(delay.shape)) == (1, 1)
            and isinstance(dense, Layer)
            and not dense.others
            and isinstance(total, Sum)
            and len(self.inputs[loop.sum]) == len(self._entering(stage)) + 1
            and isinstance(neurons, Neurons)
            and neurons.rule.spiking
            and not any(self.receivers[name] for name in stage[:-1])
        )
        return loop if matches else None

    def _fused_loop(self, loop: _SelfLoop, given: list[_Value], steps: int, state: State | None) -> _Value:
        dense, neurons = self.operations[loop.dense], self.operations[loop.neurons]
        assert isinstance(dense, Layer) and isinstance(neurons, Neurons)
        drive, (weight, bias) = _drive(_sum(given)), dense.folded()
        drive = drive._replace(x=drive.x.float(), bias=drive.bias + bias)
        return _fire(neurons, drive, steps, state, [loop.neurons, loop.delay], weight)

    def _stepwise(self, stage: list[str], given: list[_Value], steps: int, state: State) -> dict[str, _Value]:
        """Any other loop. Its delays give their oldest value as a step begins, and take a new one at its end."""
        outside = {name: _computed(x).split(1) for name, x in zip(self._entering(stage), given, strict=True)}
        like = next(iter(outside.values()))[0]
        delays = {name: delay for name in stage if isinstance(delay := self.operations[name], Delay)}
        for name, delay in delays.items():
            state.setdefault(name, like.new_zeros(delay.steps, like.shape[1], *delay.shape).movedim(2, -1))
        history = []
        for step in range(steps):
            now = {name: x[step] for name, x in outside.items()} | {name: state[name][:1] for name in delays}
            for name in stage:
                if name not in delays:
                    now[name] = _computed(
                        self._compute(name, [now[s] for s in self.inputs[name]], 1, state, False)
                    )
            state.update({name: torch.cat([state[name][1:], now[self.inputs[name][0]]]) for name in delays})
            history.append(now)
        wanted = [
            name for name in stage if self.receivers[name] or isinstance(self.operations[name], Neurons)
        ]
        return {name: torch.cat([now[name] for now in history]) for name in wanted}


def _held(state: State | None, name: str, rows: int, like: Tensor) -> Tensor:
    return (
        state[name] if state and name in state else like.new_zeros(rows, *like.shape[1:], dtype=torch.float32)
    )


def _fire(
    neurons: Neurons,
    drive: Drive,
    steps: int,
    state: State | None,
    names: list[str],
    feedback: Tensor | None = None,
) -> Tensor:
    """`names` are those of the neurons and, if they feed back, of their delay."""
    if state is None:
        return fire(neurons, drive, steps, None, feedback)
    held = torch.cat([_held(state, name, rows, drive.x) for name, rows in zip(names, (2, 1), strict=False)])
    held = held.contiguous()  # the kernel writes into it
    spikes = fire(neurons, drive, steps, held, feedback)
    state.update(zip(names, held.split(2), strict=True))
    return spikes


def _take(values: dict[str, _Value], waiting: Counter[str], source: str, kernels: bool) -> _Value:
    """The output of `source` for one of its receivers. After the last of them, it is freed."""
    value = values.pop(source)
    waiting[source] -= 1
    if waiting[source]:
        forks = kernels and isinstance(value, Tensor) and value.requires_grad
        value, values[source] = Fork.apply(value) if forks else (value, value)
    return value


def _computed(value: _Value) -> Tensor:
    if isinstance(value, Tensor):
        return value
    currents = value.layer(*value.xs, binary=value.binary)
    return currents if value.shortcut is None else currents.float() + value.shortcut


def _drive(value: _Value) -> Drive:
    if isinstance(value, Tensor):
        return Drive(value.float(), torch.zeros(value.shape[-1]))
    return value.layer.drive(*value.xs, binary=value.binary)._replace(shortcut=value.shortcut)


def _sum(values: list[_Value]) -> _Value:
    total, *others = values
    for other in map(_computed, others):
        if isinstance(total, _Deferred) and total.shortcut is None and len(total.xs[0]) == len(other):
            total = replace(total, shortcut=other)
        else:
            total = _computed(total) + other
    return total


def _pool(pool: Pool, x: Tensor) -> Tensor:
    if pool.kernel is None and pool.kind != "max":
        reduce = torch.mean if pool.kind == "avg" else torch.sum
        return reduce(x, (2, 3), keepdim=True, dtype=torch.float32)
    maps, window = (
        x.flatten(0, 1).permute(0, 3, 1, 2),
        (pool.kernel or x.shape[2:4], pool.stride, pool.padding),
    )
    if pool.kind == "max":
        maps = functional.max_pool2d(maps, *window)
    else:
        maps = functional.avg_pool2d(
            maps.float(), *window, divisor_override=1 if pool.kind == "sum" else None
        )
    return maps.permute(0, 2, 3, 1).unflatten(0, x.shape[:2])
