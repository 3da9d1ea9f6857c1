"""What the passes share."""

from collections.abc import Callable

import numpy as np

from export.model import INPUT, Conv, Dense, Graph, Node, Shape, Sum, Synapses

# Gets the new graph, and a node of the old one with its name and new sources. It may add nodes in its place and
# give the name of the last, or give None to keep the node.
Rule = Callable[[Graph, str, Node, list[str]], str | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    new, names, loops = Graph(graph.shapes[INPUT]), {INPUT: INPUT}, graph.loops
    for name, node, sources in graph.inner():
        if name in loops:
            names[name] = new.add(name, node, "")  # its source has no new name yet
        else:
            inputs = [names[source] for source in sources]
            names[name] = rule(new, name, node, inputs) or new.add(name, node, *inputs)
    for name in loops:
        new.close_loop(name, names[graph.sources[name][0]])
    return new.finish(names[graph.last])


def across_channels(matrix: np.ndarray, shape: Shape, bias: np.ndarray | None = None) -> Synapses:
    """Synapses that apply a matrix [out, channels] at every position of an input of this shape."""
    matrix, bias = matrix.astype(np.float32), None if bias is None else bias.astype(np.float32)
    if len(shape) == 3:
        return Conv(matrix[:, :, None, None], bias)
    positions = int(np.prod(shape[1:]))
    return Dense(
        np.kron(matrix, np.eye(positions, dtype=np.float32)), None if bias is None else bias.repeat(positions)
    )


def output_synapses(graph: Graph) -> list[str]:
    """The synapses whose sum is the output: a classifier's shares."""
    waiting, found = [graph.last], []
    for name in waiting:
        if name in graph.synapses:
            found.append(name)
        elif isinstance(graph.nodes[name], Sum):
            waiting += graph.sources[name]
    return found
