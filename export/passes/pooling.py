"""Pools in other forms."""

import math
from dataclasses import replace

import numpy as np

from export.model import Conv, Dense, Graph, Node, Pool
from export.passes.rewriting import output_synapses, rewrite


def sum_average_pools(graph: Graph) -> Graph:
    """Where a mean feeds only synapses, their weights take over its division. Spikes then stay whole numbers."""
    nodes: dict[str, Node] = {}
    synapses = graph.synapses
    for name, pool in graph.of(Pool).items():
        if pool.kind == "avg" and all(target in synapses for target in graph.targets[name]):
            size = np.float32(math.prod(pool.window(graph.input_shape(name))))
            nodes[name] = replace(pool, kind="sum")
            nodes |= {
                each: replace(synapses[each], weight=synapses[each].weight / size)
                for each in graph.targets[name]
            }
    return graph.replaced(nodes)


def fold_output_pools(graph: Graph) -> Graph:
    """A sum over the whole map and the classifier behind it become one layer that reads the map."""
    shares = output_synapses(graph)

    def fold(new: Graph, name: str, node: Node, sources: list[str]) -> str | None:
        if name not in shares or not isinstance(node, Dense) or new.nodes[sources[0]] != Pool("sum"):
            return None
        weight = node.weight.repeat(math.prod(new.input_shape(sources[0])[1:]), axis=1)
        return new.add(name, replace(node, weight=weight), *new.sources[sources[0]])

    return rewrite(graph, fold)


def pools_as_synapses(graph: Graph) -> Graph:
    """Leaves only max pools, and the sums that every framework gets exactly right.

    Norse has no mean, ignores a sum's padding, and computes a sum as a mean times the window's size.
    """

    def convert(new: Graph, name: str, node: Node, sources: list[str]) -> str | None:
        if not isinstance(node, Pool) or node.kind == "max":
            return None
        shape = new.shapes[sources[0]]
        size = math.prod(window := node.window(shape))
        if node.kind == "sum" and not any(node.padding) and size.bit_count() == 1:
            return None
        diagonal = np.eye(shape[0], dtype=np.float32) / np.float32(size if node.kind == "avg" else 1)
        stride = node.stride if node.kernel else (max(window), max(window))
        return new.add(
            name, Conv(np.tile(diagonal[:, :, None, None], window), None, stride, node.padding), *sources
        )

    return rewrite(graph, convert)
