"""The one description of a network: typed nodes and their sources, in numpy alone."""

from export.model.graph import INPUT, OUTPUT, Graph
from export.model.nodes import Conv, Dense, Input, Neuron, Node, Norm, Output, Pool, Shape, Sum, Synapses

__all__ = [
    "INPUT",
    "OUTPUT",
    "Conv",
    "Dense",
    "Graph",
    "Input",
    "Neuron",
    "Node",
    "Norm",
    "Output",
    "Pool",
    "Shape",
    "Sum",
    "Synapses",
]
