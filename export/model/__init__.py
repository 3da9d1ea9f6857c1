"""The one description of a network: a Model, and its graph of typed nodes. It needs only numpy."""

from export.model.graph import INPUT, OUTPUT, Graph
from export.model.model import Model
from export.model.nodes import (
    Conv,
    Delay,
    Dense,
    Input,
    Neuron,
    Node,
    Norm,
    Output,
    Pool,
    Shape,
    Sum,
    Synapses,
)

__all__ = [
    "INPUT",
    "OUTPUT",
    "Conv",
    "Delay",
    "Dense",
    "Graph",
    "Input",
    "Model",
    "Neuron",
    "Node",
    "Norm",
    "Output",
    "Pool",
    "Shape",
    "Sum",
    "Synapses",
]
