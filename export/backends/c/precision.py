"""How finely the weights of a converted network are rounded."""

import contextlib

from export.backends.c.compiler import OPEN_ENDED_STEPS, compile_graph
from export.backends.c.program import Unfit
from export.model import Model
from export.passes.converting import convert, is_on_grids
from export.passes.thresholds import fill_weight_ranges

BITS, MOST_BITS = 8, 16


def converted(model: Model, bits: int | None) -> Model:
    """Another framework's network was not trained to be rounded.

    With loops or learnt decays, one spike that moves then moves many later ones, and 8 bits change one answer in
    twenty, or more. So by default those get as many bits as their sums have room for.
    """
    graph = model.graph
    is_sensitive = graph.loops or any(neuron.arrays for neuron in graph.neurons.values())
    if is_sensitive and not model.metadata:
        if not is_on_grids(graph):
            model = Model(fill_weight_ranges(graph), model.header, model.path)
        for more in range(MOST_BITS, BITS, -1) if bits is None else ():
            with contextlib.suppress(Unfit):
                finer = convert(model, more)
                if compile_graph(finer.graph, None, None).steps == OPEN_ENDED_STEPS[0]:
                    return finer
    return convert(model, BITS if bits is None else bits)
