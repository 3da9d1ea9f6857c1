"""Functions from a graph to another. Each computes the same as the one that it is given, unless it rounds."""

from export.model import Graph
from export.passes.folding import fold_norms
from export.passes.pooling import sum_average_pools


def lower(graph: Graph) -> Graph:
    """The graph as every back end takes it: no batch norm, and sums in place of means where weights follow."""
    return sum_average_pools(fold_norms(graph))
