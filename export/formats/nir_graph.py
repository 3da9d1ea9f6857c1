"""The one form of NIR graph that snnTorch, Norse and SpikingJelly all run correctly (see docs/formats.md)."""

import nir
import numpy as np

from export.formats.metadata import DT
from export.lowering import INPUT, Branch, Lowered, Synapses
from nmcil.errors import InputError
from nmcil.models.neuron import Neuron

Shape = tuple[int, ...]


def nir_graph(graph: Lowered, plain: bool = True) -> nir.NIRGraph:
    """Without `plain`, all-zero links make it valid to run the nodes depth first, as Norse does."""
    if graph.neuron.kind != "lif":
        raise InputError(f"NIR has no {graph.neuron.kind} neuron. Export this network with --format onnx.")
    if len({branch.populations[0].synapses.dense for branch in graph.branches}) > 1:
        raise InputError(
            "NIR cannot join dense and convolutional extractors in a form that every framework runs. "
            "Export this network with --format onnx."
        )
    builder = _Builder(graph, plain)
    for branch in graph.branches:
        builder.add_branch(branch)
    return builder.finish([branch.share.name for branch in graph.branches])


class _Builder:
    """Adds nodes in execution order. Listing each edge when its target is added gives Norse that order."""

    def __init__(self, graph: Lowered, plain: bool) -> None:
        self.neuron, self.plain = graph.neuron, plain
        self.nodes: dict[str, nir.NIRNode] = {INPUT: nir.Input(np.array(graph.input.shape))}
        self.edges: list[tuple[str, str]] = []
        self.links: set[str] = set()
        self.dead_end: str | None = None  # a node whose successor must wait for the node added next

    def shape(self, name: str) -> Shape:
        return tuple(int(length) for length in self.nodes[name].output_type["output"])

    def add(self, name: str, node: nir.NIRNode, *sources: str) -> str:
        if self.dead_end and not self.plain:
            link = f"{self.dead_end}_link"
            self.nodes[link] = _zeros(self.shape(self.dead_end), self.shape(sources[0]))
            self.edges += [(self.dead_end, link), (link, name)]
            self.links.add(link)
        self.dead_end = None
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name

    def add_synapses(self, synapses: Synapses) -> str:
        source, weight, bias = synapses.source, synapses.weight, synapses.bias
        if not synapses.dense:
            conv = _conv(self.shape(source), weight, bias, synapses.stride, weight.shape[-1] // 2)
            return self.add(synapses.name, conv, source)
        return self.add(synapses.name, nir.Affine(weight, bias), self.flat(source))

    def flat(self, source: str) -> str:
        if len(self.shape(source)) == 1:
            return source
        name = f"{source}_flat"
        return name if name in self.nodes else self.add(name, _flatten(self.shape(source)), source)

    def add_branch(self, branch: Branch) -> None:
        for population, following in zip(branch.populations, [*branch.populations[1:], None], strict=True):
            if following and isinstance(following.shortcut, Synapses):
                self.dead_end = self.add_synapses(following.shortcut)
            sources = [self.add_synapses(population.synapses)]
            if shortcut := population.shortcut:
                sources.append(shortcut if isinstance(shortcut, str) else shortcut.name)
            self.add(population.name, _lif(self.neuron, population.shape), *sources)
        share = branch.share
        self.dead_end = self.add(share.name, _share(share, self.shape(share.source)), share.source)

    def finish(self, shares: list[str]) -> nir.NIRGraph:
        self.dead_end = None
        # Importers sum the edges into a Flatten, but not those into an Output.
        join = self.add("join", _flatten(self.shape(shares[0])), *shares)
        self.add("output", nir.Output(np.array(self.shape(join))), join)

        # nir.read sorts nodes by name, and importers load them far faster in execution order.
        names, number, digits = {}, -1, len(str(len(self.nodes) - len(self.links)))
        for name in self.nodes:
            number += name not in self.links
            names[name] = f"{number:0{digits}}_{name}"
        nodes = {names[name]: node for name, node in self.nodes.items()}
        edges = [(names[source], names[target]) for source, target in self.edges]
        return nir.NIRGraph(nodes, edges, metadata={}, type_check=False)


def _lif(neuron: Neuron, shape: Shape) -> nir.LIF:
    """With r = 1, which Norse assumes, NIR's membrane is ours times 1 - decay."""
    gain = 1 - neuron.decay
    # NIR fires on >. Just under the threshold, that acts as our >=.
    threshold = np.nextafter(np.float32(neuron.threshold * gain), np.float32(0))
    values = {"tau": DT / gain, "r": 1, "v_leak": 0, "v_reset": 0, "v_threshold": threshold}
    return nir.LIF(**{name: np.full(shape, value, np.float32) for name, value in values.items()})


def _share(share: Synapses, source: Shape) -> nir.NIRNode:
    """One kernel over the whole map. NIR's kernels are square, so the map's short side is padded."""
    if len(source) == 1:
        return nir.Affine(share.weight, share.bias)
    height, width = source[1:]
    side = max(height, width)
    top, left = (side - height + 1) // 2, (side - width + 1) // 2
    kernel = np.zeros((*share.weight.shape, side, side), np.float32)
    kernel[..., top : top + height, left : left + width] = share.weight[..., None, None]
    return _conv(source, kernel, share.bias, side, (top, left))


def _zeros(source: Shape, target: Shape) -> nir.NIRNode:
    """A node that gives zeros of the target's shape, which is no smaller a map than the source's."""
    bias = np.zeros(target[0], np.float32)
    if len(source) == 1:
        return nir.Affine(np.zeros((target[0], source[0]), np.float32), bias)
    # Padding adds an even length. For an odd gap, a kernel of 2 takes away 1; dilated, it takes away 2.
    gaps = [wanted - given for given, wanted in zip(source[1:], target[1:], strict=True)]
    side = 1 + any(gap % 2 for gap in gaps)
    dilation = tuple(side - gap % 2 for gap in gaps)
    padding = tuple(gap // 2 + side - 1 for gap in gaps)
    return _conv(source, np.zeros((target[0], source[0], side, side), np.float32), bias, 1, padding, dilation)


def _conv(
    source: Shape,
    weight: np.ndarray,
    bias: np.ndarray,
    stride: int,
    padding: int | Shape,
    dilation: int | Shape = 1,
) -> nir.Conv2d:
    return nir.Conv2d(source[1:], weight, stride, padding, dilation, groups=1, bias=bias)


def _flatten(shape: Shape) -> nir.Flatten:
    """Negative axes mean the same with and without a batch axis."""
    return nir.Flatten({"input": np.array(shape)}, start_dim=-len(shape), end_dim=-1)
