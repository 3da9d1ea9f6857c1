"""Folding batch norm into the synapses before it."""

from dataclasses import replace

import torch

from export.model import Graph, Node, Norm, Synapses
from export.passes.rewriting import rewrite


def fold_norms(graph: Graph) -> Graph:
    groups = {name: graph.normalised(graph.sources[name][0]) for name in graph.of(Norm)}
    norms = {each: norm for name, norm in graph.of(Norm).items() for each in groups[name]}
    biased = {group[0] for group in groups.values()}  # one of several summed synapses takes the whole bias

    def fold(new: Graph, name: str, node: Node, sources: list[str]) -> str | None:
        if isinstance(node, Synapses) and (norm := norms.get(name)):
            # torch's root, as in training: numpy's can differ in the last bit, and so round a weight the other way.
            scale = norm.weight / torch.tensor(norm.running_var).add(norm.eps).sqrt().numpy()
            weight = node.weight * scale.reshape(-1, *[1] * (node.weight.ndim - 1))
            bias = norm.bias - norm.running_mean * scale if name in biased else None
            return new.add(name, replace(node, weight=weight, bias=bias), *sources)
        return sources[0] if isinstance(node, Norm) else None

    return rewrite(graph, fold)
