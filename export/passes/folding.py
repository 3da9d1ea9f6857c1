"""Folding batch norm into the synapses before it."""

from dataclasses import replace

import torch

from export.model import Graph, Node, Norm, Synapses
from export.passes.rewriting import rewrite


def fold_norms(graph: Graph) -> Graph:
    norms = {graph.sources[name][0]: norm for name, norm in graph.of(Norm).items()}

    def fold(new: Graph, name: str, node: Node, sources: list[str]) -> str | None:
        if isinstance(node, Synapses) and (norm := norms.get(name)):
            # torch's root, as in training: numpy's can differ in the last bit, and so round a weight the other way.
            scale = norm.weight / torch.tensor(norm.running_var).add(norm.eps).sqrt().numpy()
            weight = node.weight * scale.reshape(-1, *[1] * (node.weight.ndim - 1))
            return new.add(
                name, replace(node, weight=weight, bias=norm.bias - norm.running_mean * scale), *sources
            )
        return sources[0] if isinstance(node, Norm) else None

    return rewrite(graph, fold)
