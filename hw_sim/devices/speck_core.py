"""One of Speck's cores: weights of 8 bits, and integrate-and-fire neurons of 16."""

from typing import NamedTuple

import numpy as np

from hw_sim.engine.kernels import kernel
from hw_sim.engine.lanes import equal, greater, load, lowest_bit, splat, store, unsigned, where
from hw_sim.engine.synapses import Synapses
from hw_sim.graph.geometry import LANES, aligned
from hw_sim.graph.nodes import CONVOLUTIONS, MATRICES, Node

_LOWEST, _HIGHEST = -(2**15), 2**15 - 1  # float32 holds all such integers exactly
_MAX_SPIKES = 2**26  # of one layer for one recording
_SPIKES_AT_ONCE = 2**16
ROW, FIRST_RUN, END_RUN = range(3)


class Events(NamedTuple):
    slots: np.ndarray  # int32, in order of time
    origins: np.ndarray  # int32: the number of the input event that caused each


class SimulatedCore:
    """A neuron node with the weights before it. The input slots of its `branches` are numbered in a row."""

    def __init__(self, node: Node) -> None:
        _check(node)
        op, self.node, self.branches = node.op, node, node.sources
        self.rule = float(op.threshold), float(_LOWEST if op.floor is None else op.floor)
        self.subtract = op.reset == "subtract"
        synapses = [Synapses(branch) for branch in self.branches]
        self.fan_outs = [each.fan_out for each in synapses]
        self.weights = np.concatenate([each.weights.ravel() for each in synapses])
        self.runs = np.concatenate([each.runs for each in synapses])
        tables, start = [], np.zeros(3, np.int64)
        for branch, each in zip(self.branches, synapses, strict=True):
            position, channel = np.divmod(np.arange(branch.input_grid.slots), branch.input_grid.pitch)
            own = channel * each.weights.shape[1], each.first_run[position], each.first_run[position + 1]
            tables.append(np.column_stack(own) + start)
            start += each.weights.size, len(each.runs), len(each.runs)
        self.table = np.concatenate(tables)
        covered = np.cumsum([0, *self.runs[:, 2]]) // node.grid.pitch * node.grid.channels
        self.reach = covered[self.table[:, END_RUN]] - covered[self.table[:, FIRST_RUN]]  # neurons, by slot

    def at_rest(self) -> np.ndarray:
        voltages = aligned((self.node.grid.slots,))
        voltages.fill(0)
        return voltages

    def run(self, arriving: Events, voltages: np.ndarray) -> tuple[Events, dict[str, int]]:
        """Its spikes, and the synaptic operations of each branch. It changes `voltages` in place."""
        parts, done, total = [np.empty((2, 0), np.int32)], 0, 0
        while done < len(arriving.slots):
            spikes = np.empty((2, _SPIKES_AT_ONCE + len(voltages)), np.int32)
            done, count = _deliver(
                *arriving,
                done,
                self.table,
                self.runs,
                self.weights,
                self.rule,
                self.subtract,
                voltages,
                spikes,
            )
            parts.append(spikes[:, :count])
            if (total := total + count) > _MAX_SPIKES:
                raise self.node.error(
                    f"fires over {_MAX_SPIKES:,} times for one recording. Raise its threshold"
                )
        received = np.bincount(arriving.slots, minlength=len(self.table))
        by_branch = np.split(received, np.cumsum([len(fan_out) for fan_out in self.fan_outs[:-1]], dtype=int))
        operations = {
            branch.name: int(counts @ fan_out)
            for branch, counts, fan_out in zip(self.branches, by_branch, self.fan_outs, strict=True)
        }
        return Events(*np.concatenate(parts, axis=1)), operations


def _check(node: Node) -> None:
    op = node.op
    if op.kind != "lif" or np.any(op.decay != 1) or np.any(op.synaptic_decay):
        raise node.error("is not Speck's neuron, which integrates and fires. Use a decay of 1 and no filter")
    if np.ndim(op.threshold) or not (_whole(op.threshold, 1, _HIGHEST) and _whole(op.floor or 0, _LOWEST, 0)):
        raise node.error("needs one threshold above 0 and a floor up to 0, both integers of 16 bits")
    if not node.sources:
        raise node.error("gets no input. Give it weights that are not all zero")
    for branch in node.sources:
        if not isinstance(branch.op, (*CONVOLUTIONS, *MATRICES)) or branch.grid != node.grid:
            raise branch.error(
                f"feeds the neurons {node.name!r}, which on Speck take input only from their own weights"
            )
        if np.any(getattr(branch.op, "bias", 0)):
            raise branch.error("has a bias, which cannot be added without a time step. Train without biases")
        if not _whole(branch.op.weight, -128, 127):
            raise branch.error("needs integers from -128 to 127 as its weights. Round them first")


def _whole(values: np.ndarray | float, lowest: int, highest: int) -> bool:
    return np.array_equal(values, np.clip(np.rint(values), lowest, highest))


@kernel
def _deliver(
    slots: np.ndarray,
    origins: np.ndarray,
    start: int,
    table: np.ndarray,
    runs: np.ndarray,
    weights: np.ndarray,
    rule: tuple[float, float],
    subtract: bool,
    voltages: np.ndarray,
    spikes: np.ndarray,
) -> tuple[int, int]:
    """Take events from `start` until `spikes` [2, room] could overflow. Return where to go on, and its fill."""
    threshold, floor, ceiling, zero = splat(rule[0]), splat(rule[1]), splat(_HIGHEST), splat(0.0)
    count = 0
    for event in range(start, len(slots)):
        if count + len(voltages) > spikes.shape[1]:
            return event, count
        slot = unsigned(slots[event])
        for run in range(table[slot, FIRST_RUN], table[slot, END_RUN]):
            first, row = runs[unsigned(run), 0], table[slot, ROW] + runs[unsigned(run), 1]
            for lane in range(0, runs[unsigned(run), 2], LANES):
                weight = load(weights, row + lane)
                voltage = load(voltages, first + lane) + weight
                voltage = where(greater(floor, voltage), floor, voltage)
                voltage = where(greater(voltage, ceiling), ceiling, voltage)
                fired = 255 - np.int64(greater(threshold, voltage) | equal(weight, zero))
                if fired:
                    voltage = where(fired, voltage - threshold if subtract else zero, voltage)
                store(voltages, first + lane, voltage)
                while fired:
                    spikes[0, unsigned(count)] = first + lane + lowest_bit(fired)
                    spikes[1, unsigned(count)] = origins[event]
                    fired &= fired - 1
                    count += 1
    return len(slots), count
