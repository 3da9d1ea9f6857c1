"""Synapses in other forms."""

from dataclasses import replace

import numpy as np

from export.model import Conv, Dense, Graph, Node
from export.passes.rewriting import rewrite


def dense_as_conv(graph: Graph) -> Graph:
    """Each dense layer on a map becomes a kernel that covers the map, so that what follows is a 1x1 map."""

    def convert(new: Graph, name: str, node: Node, sources: list[str]) -> str | None:
        if not isinstance(node, Dense) or len(shape := new.shapes[sources[0]]) != 3:
            return None
        return new.add(
            name, Conv(node.weight.reshape(-1, *shape), node.bias, (max(shape[1:]),) * 2), *sources
        )

    return rewrite(graph, convert)


def square_kernels(graph: Graph) -> Graph:
    """Pads each kernel with zeros to a square, wherever more padding of the map can make up for that."""

    def square(new: Graph, name: str, node: Node, sources: list[str]) -> str | None:
        if not isinstance(node, Conv) or node.weight.shape[2] == node.weight.shape[3]:
            return None
        gaps = [max(node.weight.shape[2:]) - taps for taps in node.weight.shape[2:]]
        top, left = ((gap + 1) // 2 for gap in gaps)
        weight = np.pad(node.weight, [(0, 0), (0, 0), (top, gaps[0] - top), (left, gaps[1] - left)])
        padding = node.padding[0] + top * node.dilation[0], node.padding[1] + left * node.dilation[1]
        squared = replace(node, weight=weight, padding=padding)
        fits = squared.output_shape(new.shapes[sources[0]]) == graph.shapes[name]
        return new.add(name, squared, *sources) if fits else None

    return rewrite(graph, square)
