"""Random graphs of every kind of node, with weights in eighths, so that float32 computes them exactly."""

import numpy as np
from hypothesis import strategies as st

from export.model import INPUT, Conv, Dense, Graph, Neuron, Pool, Sum

neurons = st.builds(
    Neuron,
    decay=st.sampled_from([0.5, 1]),
    threshold=st.sampled_from([0.5, 0.75, 1]),
    reset=st.sampled_from(["zero", "subtract"]),
    max_spikes=st.sampled_from([1, 1, 3, 5]),
    synaptic_decay=st.sampled_from([0, 0.5]),
    floor=st.sampled_from([None, -1, 0]),
)
nir_neurons = st.builds(
    Neuron,
    decay=st.sampled_from([0.5, 1]),
    threshold=st.sampled_from([0.5, 1]),
    synaptic_decay=st.sampled_from([0, 0, 0.5]),
)


@st.composite
def graphs(draw, neurons=neurons, any_kernel=True):
    """Convolutions, pools, residual sums and dense layers, into one or two classifiers' shares."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    graph = Graph((draw(st.integers(1, 3)), draw(st.integers(4, 9)), draw(st.integers(4, 9))))

    def add(node, *sources):
        return graph.add(f"{type(node).__name__.lower()}{len(graph.nodes)}", node, *sources)

    def weights(*shape):
        weight = random.integers(-5, 8, shape).astype(np.float32) / 8
        return weight, random.integers(0, 6, shape[0]).astype(np.float32) / 8 if draw(st.booleans()) else None

    def conv(x, channels=None):
        """With `channels`, it keeps the map's size."""
        rows = draw(st.sampled_from([1, 3]) if channels else st.integers(1, 4))
        columns = draw(st.integers(1, 4)) if any_kernel and not channels else rows
        stride = (1, 1) if channels else (draw(st.integers(1, 2)), draw(st.integers(1, 2)))
        gap = draw(st.integers(1, 2))
        arrays = weights(channels or draw(st.integers(1, 9)), graph.shapes[x][0], rows, columns)
        return add(Conv(*arrays, stride, (gap * (rows // 2), gap * (columns // 2)), (gap, gap)), x)

    def pool(x):
        kind, side = draw(st.sampled_from(["sum", "avg", "max"])), min(graph.shapes[x][1:])
        size = min(side, 2 if kind == "avg" else draw(st.integers(2, 3)))
        return add(
            Pool(kind, (size, size), (draw(st.integers(1, 2)),) * 2, (draw(st.integers(0, size // 2)),) * 2),
            x,
        )

    shares = []
    for _ in range(draw(st.integers(1, 2))):
        x = add(draw(neurons), conv(INPUT))
        for kind in draw(st.lists(st.sampled_from(["conv", "pool", "residual", "twice"]), max_size=3)):
            if kind == "pool":
                x = pool(x)
                x = add(draw(neurons), conv(x))
            elif kind == "conv":
                x = add(draw(neurons), conv(x))
            else:
                other = x if kind == "twice" else conv(x, graph.shapes[x][0])
                x = add(draw(neurons), add(Sum(), other, x))
        if draw(st.booleans()):
            x = add(Pool("sum"), x)
        if draw(st.booleans()):
            x = add(draw(neurons), add(Dense(*weights(5, graph.size(x))), x))
        shares.append(add(Dense(*weights(3, graph.size(x))), x))
    return graph.finish(add(Sum(), *shares))


def event_counts(graph, steps, samples=4):
    return np.random.default_rng(0).poisson(0.7, (samples, steps, *graph.shapes[INPUT])).astype(np.uint8)
