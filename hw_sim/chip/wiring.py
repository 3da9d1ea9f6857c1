"""A network as a chip sees it: populations of neurons, joined by synapses.

Pools, scales and delays fold into the synapses beside them. Weights with truly analog input stay on the host.
"""

from dataclasses import dataclass, field
from functools import cached_property

import nir
import numpy as np

from hw_sim.engine.plan import RunPlan
from hw_sim.graph.geometry import Grid, Window, join
from hw_sim.graph.limits import MAX_EDGES, check_limit
from hw_sim.graph.nodes import CONVOLUTIONS, MATRICES, POOLS, Node

_FOLDED = (*POOLS, nir.Scale, nir.Delay)
_WEIGHTED = (*CONVOLUTIONS, *MATRICES)
_MAX_WRITTEN_OUT = 2**24


@dataclass(eq=False)
class Population:
    """A neuron node, the input, or the accumulators that collect what leaves the chip for `node`."""

    node: Node
    grid: Grid
    depth: int
    is_input: bool = False
    incoming: list["Connection"] = field(default_factory=list, repr=False)
    outgoing: list["Connection"] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Connection:
    """Source (c, y, x) has `present[k, c, i, j]` synapses to target (k, v, u) for each pair of a row link
    (y, v, i) and a column link (x, u, j). Without `present`, a channel has one to the same channel.
    """

    source: Population
    target: Population
    path: tuple[Node, ...]  # the nodes between the two
    rows: np.ndarray
    columns: np.ndarray
    present: np.ndarray | None
    regular: bool = True  # whether all positions use one kernel

    @property
    def node(self) -> Node:
        """The node that its operations are booked to."""
        return next((node for node in self.path if isinstance(node.op, _WEIGHTED)), self.target.node)

    @cached_property
    def per_tap(self) -> np.ndarray:
        """Synapses for each [target channel, row tap, column tap]."""
        if self.present is None:
            return np.ones((1, 1, 1), np.int64)
        return self.present.sum(axis=1, dtype=np.int64)

    @property
    def synapses(self) -> int:
        rows, columns = (
            np.bincount(links[:, 2], minlength=taps)
            for links, taps in zip((self.rows, self.columns), self.per_tap.shape[1:], strict=True)
        )
        copies = self.source.grid.channels if self.present is None else 1
        return int((rows @ self.per_tap @ columns).sum()) * copies

    @cached_property
    def fan_in(self) -> int:
        """The most synapses that one target neuron has."""
        return self._most(self.per_tap, end=1)

    @cached_property
    def fan_out(self) -> int:
        """The most synapses that one source neuron has."""
        return self._most(
            self.per_tap if self.present is None else self.present.sum(axis=0, dtype=np.int32), 0
        )

    @cached_property
    def dense_fan_in(self) -> int:
        """The same as `fan_in`, if zero weights were synapses too."""
        channels = 1 if self.present is None else self.source.grid.channels
        return channels * self._most(np.ones_like(self.per_tap[:1]), end=1)

    def _most(self, per_tap: np.ndarray, end: int) -> int:
        rows, columns = (
            tap_patterns(links[:, end], links[:, 2], taps)[2]
            for links, taps in zip((self.rows, self.columns), per_tap.shape[1:], strict=True)
        )
        return int((rows @ per_tap @ columns.T).max(initial=0))


def tap_patterns(keys: np.ndarray, taps: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group links by key: the keys, the pattern of each, and how often each pattern uses each tap."""
    keys, group = np.unique(keys, return_inverse=True)
    check_limit("the table of a layer's taps", len(keys) * size, 2**28)
    uses = np.bincount(group * size + taps, minlength=len(keys) * size).reshape(-1, size)
    patterns, pattern_of = np.unique(uses, axis=0, return_inverse=True)
    return keys, pattern_of.reshape(-1), patterns


@dataclass(frozen=True)
class Wiring:
    populations: list[Population]  # sources first

    @property
    def depth(self) -> int:
        """The steps that the last population lags behind the input."""
        return max((population.depth for population in self.populations), default=0)

    @cached_property
    def on_chip(self) -> set[Node]:
        return {node for target in self.populations for link in target.incoming for node in link.path}


def build_wiring(plan: RunPlan, graded_spikes: bool) -> Wiring:
    first, last = plan.network.input, plan.network.output
    senders = {node for node in plan.nodes if node.spiking or (node.neurons and graded_spikes)}
    if graded_spikes or not plan.analog_input:
        senders.add(first)
    feeds = {node: _paths_into(node) for node in plan.nodes if not isinstance(node.op, _FOLDED)}
    on_chip = {n for n in plan.synapses if n.weights and all(path[0] in senders for path in feeds[n])}

    paths: dict[Node, list[tuple[Node, ...]]] = {}
    for node, arriving in feeds.items():
        direct = [path for path in arriving if path[0] in senders and node.neurons]
        weighted = [(*early, *path) for path in arriving if path[0] in on_chip for early in feeds[path[0]]]
        if node.neurons or node in senders or (weighted and (node is last or node in plan.synapses)):
            paths[node] = direct + weighted
    check_limit("the number of paths between layers", sum(map(len, paths.values())), MAX_EDGES)

    populations = {n: Population(n, n.input_grid, plan.depths[n], is_input=n is first) for n in paths}
    for node, target in populations.items():
        for source, *between in paths[node]:
            connection = _connect(populations[source], target, tuple(between))
            if len(connection.rows) and len(connection.columns):
                connection.source.outgoing.append(connection)
                target.incoming.append(connection)
    return Wiring(list(populations.values()))


def _paths_into(node: Node) -> list[tuple[Node, ...]]:
    """Each way back through pools, scales and delays, listed from its far end."""
    paths: list[tuple[Node, ...]] = []
    waiting: list[tuple[Node, ...]] = [(source,) for source in (*node.sources, *node.late_sources)]
    for path in waiting:
        check_limit("the number of paths between layers", len(waiting), MAX_EDGES)
        if not isinstance(path[0].op, _FOLDED) or path[0] in path[1:]:
            paths.append(path)
        else:
            waiting += [(source, *path) for source in (*path[0].sources, *path[0].late_sources)]
    return paths


def _connect(source: Population, target: Population, path: tuple[Node, ...]) -> Connection:
    sent = [source.grid, *(node.grid for node in path)]
    if sent != [*(node.input_grid for node in path), target.grid]:
        return _written_out(source, target, path)
    links = [Window(size, size).links() for size in source.grid[:2]]
    present = None
    for node in (node for node in path if node.windows):
        own_links, own_present = _stage(node)
        for axis, own in enumerate(own_links):
            before, after = join(links[axis][:, 1], own[:, 0])
            start, end = links[axis][before], own[after]
            links[axis] = np.stack([start[:, 0], end[:, 1], start[:, 2] + end[:, 2]], axis=1)
        present = present if own_present is None else own_present
    return Connection(source, target, path, links[0], links[1], present)


def _stage(node: Node) -> tuple[list[np.ndarray], np.ndarray | None]:
    """One node's links and synapses. A kernel with the same weights at every tap is a pool and one tap."""
    links = [window.links() for window in node.windows]
    kernel = node.kernel() if isinstance(node.op, _WEIGHTED) else None
    if kernel is None or all((part == part[..., :1, :1]).all() for part in (kernel[:1], kernel)):
        return [axis * [1, 1, 0] for axis in links], None if kernel is None else kernel[..., :1, :1] != 0
    return links, kernel != 0


def _written_out(source: Population, target: Population, path: tuple[Node, ...]) -> Connection:
    """For a path that reshapes its maps: every pair of positions gets a tap of its own."""
    widest = max(source.grid.size, target.grid.size, *(node.size for node in path))
    check_limit(
        f"the reshaped connection into {target.node.name!r}", source.grid.size * widest, _MAX_WRITTEN_OUT
    )
    reach = np.eye(source.grid.size, dtype=np.float32)
    for node in (node for node in path if node.windows):
        (rows, columns), present = _stage(node)
        before = reach.reshape(len(reach), node.input_grid.channels, *node.input_grid[:2])
        after = np.zeros((len(reach), node.grid.channels, *node.grid[:2]), np.float32)
        for y, v, i in rows:
            for x, u, j in columns:
                after[..., v, u] += (
                    before[..., y, x] @ present[..., i, j].T if present is not None else before[..., y, x]
                )
        reach = after.reshape(len(reach), -1)
    (height, width, channels), (to_height, to_width, to_channels) = source.grid, target.grid
    by_axis = reach.reshape(channels, height, width, to_channels, to_height, to_width).transpose(
        3, 0, 1, 4, 2, 5
    )
    synapses = by_axis.reshape(to_channels, channels, height * to_height, width * to_width).astype(np.int32)
    rows, columns = (
        np.column_stack([*np.indices(sizes).reshape(2, -1), np.arange(sizes[0] * sizes[1])])
        for sizes in ((height, to_height), (width, to_width))
    )
    return Connection(source, target, path, rows, columns, synapses, regular=False)
