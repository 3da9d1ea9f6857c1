"""A NIR graph as one flat list of checked nodes, in the order in which they run."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

import nir
import numpy as np

from hw_sim.errors import InputError
from hw_sim.graph.extensions import MaxPool2d
from hw_sim.graph.geometry import Grid, Window
from hw_sim.graph.limits import (
    MAX_EDGES,
    MAX_NESTING,
    MAX_NEURONS,
    MAX_NODES,
    MAX_VALUES,
    MAX_WEIGHTS,
    check_limit,
)
from hw_sim.graph.nodes import MATRICES, NEURONS, WIRES, Node, declared_shape

Edge = tuple[str, str]


@dataclass(frozen=True)
class FlatGraph:
    """Wires (Flatten, the ports of nested graphs) and all-zero nodes are listed, but have no edges."""

    nodes: list[Node]
    input: Node
    output: Node

    @property
    def recurrent(self) -> bool:
        return any(node.late_sources for node in self.nodes)

    @property
    def baseline(self) -> bool:
        """Whether it is a non-spiking baseline: its neurons are all ReLU, and it knows no events."""
        return {node.type for node in self.nodes if node.neurons} == {"ReLU"}

    def analog_senders(self, analog_input: bool) -> set[Node]:
        """The nodes whose output is analog. The others send events."""
        analog = {self.input} if analog_input or self.baseline else set()
        makers = (*NEURONS, nir.AvgPool2d)
        analog |= {
            n for n in self.nodes if n.weight is not None or (isinstance(n.op, makers) and not n.spiking)
        }
        relays = [node for node in self.nodes if isinstance(node.op, (nir.SumPool2d, MaxPool2d, nir.Delay))]
        while found := {n for n in relays if n not in analog and analog & {*n.sources, *n.late_sources}}:
            analog |= found
        return analog


def flatten_graph(graph: nir.NIRGraph) -> FlatGraph:
    """Check a graph, and refuse it with an InputError if it cannot be run."""
    if not isinstance(graph, nir.NIRGraph):
        raise InputError(f"Expected a nir.NIRGraph, not a {type(graph).__name__}. Load one with read_graph.")
    ops: dict[str, nir.NIRNode] = {}
    edges: list[Edge] = []
    _inline(graph, "", 0, ops, edges)
    first, last = _only(graph.inputs, "Input", "The graph"), _only(graph.outputs, "Output", "The graph")
    if any(target == first for _, target in edges):
        raise InputError(f"An edge leads into the graph's Input {first!r}. Remove it.")
    nodes = _infer_shapes(ops, edges, first)
    check_limit("the number of neurons", sum(node.neurons for node in nodes.values()), MAX_NEURONS)
    check_limit("the number of weights", sum(node.all_weights for node in nodes.values()), MAX_WEIGHTS)
    values = sum(node.size for node in nodes.values() if not isinstance(node.op, WIRES))
    check_limit("the number of values in one step", values, MAX_VALUES)
    ends = nodes[first], nodes[last]
    _connect(nodes, edges, *ends)
    order = _order(list(nodes.values()), edges)
    for node in order:
        _lay_out(node)
    return FlatGraph(order, *ends)


def _only(ports: Iterable[str], kind: str, owner: str) -> str:
    names = sorted(ports)
    if len(names) != 1:
        raise InputError(f"{owner} has {len(names)} {kind} nodes {names[:5]}, and needs exactly one.")
    return names[0]


def _inline(
    graph: nir.NIRGraph, prefix: str, depth: int, ops: dict[str, nir.NIRNode], edges: list[Edge]
) -> None:
    """Add a graph's nodes and edges, those of a nested graph under the name `outer.inner`."""
    check_limit("the depth of nested graphs", depth, MAX_NESTING)
    check_limit("the number of nodes", len(ops) + len(graph.nodes), MAX_NODES)
    check_limit("the number of edges", len(edges) + len(graph.edges), MAX_EDGES)
    for name, op in graph.nodes.items():
        if isinstance(op, nir.NIRGraph):
            _inline(op, f"{prefix}{name}.", depth + 1, ops, edges)
        elif prefix + name in ops:
            raise InputError(f"Two nodes are called {prefix + name!r}, one in a nested graph. Rename one.")
        else:
            ops[prefix + name] = op

    def port(name: str, kind: str, edge: Edge) -> str:
        if isinstance(op := graph.nodes.get(name), nir.NIRGraph):
            ports = op.inputs if kind == "Input" else op.outputs
            name += "." + _only(ports, kind, f"The nested graph {prefix + name!r}")
        if prefix + name not in ops:
            raise InputError(
                f"The edge {edge} dangles: there is no node {prefix + name!r}. Correct or remove it."
            )
        return prefix + name

    seen = set()
    for source, target in graph.edges:
        if (edge := (source, target)) in seen:
            raise InputError(f"The edge {edge} is listed twice. Remove one.")
        seen.add(edge)
        edges.append((port(source, "Output", edge), port(target, "Input", edge)))


def _infer_shapes(ops: dict[str, nir.NIRNode], edges: list[Edge], first: str) -> dict[str, Node]:
    shape = declared_shape(first, ops[first])
    if shape is None:
        raise InputError(f"The Input {first!r} has no shape. Give it one.")
    followers = defaultdict(list)
    for source, target in sorted(edges):
        followers[source].append(target)
    reached = [Node(first, ops[first], shape)]
    nodes = {first: reached[0]}
    for node in reached:
        for name in followers[node.name]:
            if name in nodes:
                nodes[name].expect(node.shape)
            else:
                nodes[name] = Node(name, ops[name], node.shape)
                reached.append(nodes[name])
    if unreached := sorted(ops.keys() - nodes.keys()):
        raise InputError(f"No path leads from the Input to node {unreached[0]!r}. Connect or remove it.")
    return nodes


def _connect(nodes: dict[str, Node], edges: list[Edge], first: Node, last: Node) -> None:
    """Give each working node its sources, looking through wires and past silent nodes."""
    feeders = defaultdict(list)
    for source, target in sorted(edges, reverse=True):
        feeders[nodes[target]].append(nodes[source])
    wires = {node for node in nodes.values() if isinstance(node.op, WIRES)} - {first}
    followed = 0
    for node in nodes.values():
        waiting = [] if node.silent or (node in wires and node is not last) else list(feeders[node])
        while waiting:
            if (followed := followed + 1) > MAX_EDGES:
                raise node.error("is fed by a loop, or a maze, of nodes that only pass values on. Remove it")
            if (feeder := waiting.pop()) in wires:
                waiting += feeders[feeder]
            elif not feeder.silent:
                node.sources.append(feeder)


def _order(nodes: list[Node], edges: list[Edge]) -> list[Node]:
    """Sort nodes so that each follows its sources, making one edge of every loop late."""
    _cut_loops(nodes)
    rank = _listing_order(nodes, edges)
    missing = {node: len(node.sources) for node in nodes}
    followers = _followers(nodes)
    ready = sorted((rank[node.name], node) for node in nodes if not node.sources)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for follower in followers[order[-1]]:
            missing[follower] -= 1
            if not missing[follower]:
                heapq.heappush(ready, (rank[follower.name], follower))
    return order


def _listing_order(nodes: list[Node], edges: list[Edge]) -> dict[str, int]:
    """Ranks that follow the file's own edges and names, so that tables read as the network does."""
    followers: dict[str, list[str]] = defaultdict(list)
    for source, target in sorted(edges, reverse=True):
        followers[source].append(target)
    finished, _ = _search([nodes[0].name], followers)
    return {name: rank for rank, name in enumerate(reversed(finished))}


def _followers(nodes: list[Node]) -> dict[Node, list[Node]]:
    followers: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for source in node.sources:
            followers[source].append(node)
    return followers


def _search(roots: list, followers: dict) -> tuple[list, list]:
    """Depth-first search: the nodes in the order in which they finish, and the edges that close a loop."""
    finished, closing, is_open = [], [], {}
    stack: list = [(None, iter(roots))]
    while stack:
        node, rest = stack[-1]
        if (follower := next(rest, None)) is None:
            is_open[node] = False
            finished.append(stack.pop()[0])
        elif follower not in is_open:
            is_open[follower] = True
            stack.append((follower, iter(followers[follower])))
        elif is_open[follower]:
            closing.append((node, follower))
    return finished[:-1], closing


def _cut_loops(nodes: list[Node]) -> None:
    followers = _followers(nodes)
    if not _search(nodes, followers)[1]:
        return
    # A Delay gives the late step back by waiting one step less, so its loop keeps its exact length.
    late_delays = [
        node
        for node in nodes
        if isinstance(node.op, nir.Delay)
        and np.min(node.op.delay) > 0
        and any(head is node for _, head in _search([node], followers)[1])
    ]
    for node in late_delays:
        node.sources, node.late_sources = [], node.sources
    followers = _followers(nodes)
    for last, head in _search([nodes[0], *late_delays, *nodes], followers)[1]:
        # The late step goes before the weights that close the loop, so that their bias acts from the start.
        edges = [(last, head)]
        for source, node in edges:
            stateless = source.weight is not None or source.windows
            if stateless and source is not head and followers[source] == [node]:
                edges += [(earlier, source) for earlier in source.sources]
            elif source in node.sources:
                node.sources.remove(source)
                node.late_sources.append(source)


def _lay_out(node: Node) -> None:
    """Choose the grids. A node that does not care keeps its source's, so that flattening moves nothing."""
    inherited = node.sources[0].grid if node.sources else Grid.of(node.input_shape)
    if isinstance(node.op, MATRICES):
        node.windows = tuple(Window(size, 1, taps=size) for size in inherited[:2])
        node.input_grid, node.grid = inherited, Grid(1, 1, node.size)
    elif node.windows:
        rows, columns = node.windows
        channels = prod(node.input_shape) // (rows.inputs * columns.inputs)
        node.input_grid = Grid(rows.inputs, columns.inputs, channels)
        node.grid = Grid(rows.outputs, columns.outputs, node.shape[0])
    else:
        node.input_grid = node.grid = inherited
