"""Known reasons why a framework runs a NIR graph unlike its equations. See docs/formats.md."""

from collections import defaultdict
from collections.abc import Iterator

import nir
import numpy as np

from export.model.metadata import DT

TIE = "it fires at >= where NIR says >, and a round threshold can be met exactly"  # the others are certain
_ALL_MAP = {"Input", "Output", "Affine", "Linear", "Conv2d", "SumPool2d", "Flatten", "IF", "LIF", "CubaLIF"}
_SOME_MAP = {"Conv1d", "AvgPool2d"}


def known_causes(peer: str, graph: nir.NIRGraph, dt: float) -> list[str]:
    mapped = _ALL_MAP if peer == "Norse" else _ALL_MAP | _SOME_MAP
    by_node = {"snnTorch": _snntorch, "Norse": _norse, "SpikingJelly": _spikingjelly}[peer]
    causes = []
    for node in leaves(graph):
        if type(node).__name__ not in mapped:
            causes.append(f"it has no {type(node).__name__} node")
        elif isinstance(node, nir.Conv2d) and (node.groups != 1 or len(set(node.weight.shape[2:])) > 1):
            causes.append("nir's shape check refuses grouped and non-square convolutions")
        else:
            causes += by_node(node, dt)
    if peer == "Norse" and _is_late_in_norse(graph):
        causes.append("it runs nodes depth first, so a branch arrives one step late")
    looped = {source for source, target in graph.edges if (target, source) in graph.edges}
    if peer == "snnTorch" and looped:
        causes.append("its importer fails on a recurrent layer")
    elif any(np.any(getattr(graph.nodes.get(name), "bias", 0)) for name in looped):
        causes.append("it leaves a recurrent layer's bias out of the first step")
    return list(dict.fromkeys(causes))


def leaves(graph: nir.NIRNode) -> list[nir.NIRNode]:
    """The nodes of a graph and of the graphs nested in it."""
    if not isinstance(graph, nir.NIRGraph):
        return [graph]
    return [leaf for node in graph.nodes.values() for leaf in leaves(node)]


def _is_late_in_norse(graph: nir.NIRGraph) -> bool:
    """Whether depth-first order runs a node before one of its sources, other than on a cycle."""
    targets = defaultdict(list)
    for source, target in graph.edges:
        targets[source].append(target)
    start = next(iter(graph.inputs))
    path, order = {start: iter(targets[start])}, {start: 0}
    while path:
        source = next(reversed(path))
        target = next(path[source], None)
        if target is None:
            del path[source]
        elif target not in order:
            order[target], path[target] = len(order), iter(targets[target])
        elif target not in path and order[target] < order[source]:
            return True
    return False


def _snntorch(node: nir.NIRNode, dt: float) -> Iterator[str]:
    yield from _shared(node)
    if isinstance(node, nir.IF):
        yield "it turns IF into a leaky neuron, which passes its membrane on beside its spikes"
    if isinstance(node, nir.LIF | nir.CubaLIF):
        if not np.isclose(dt, DT):
            yield f"its importer fixes dt at {DT}"
        if np.any(node.v_leak):
            yield "it refuses a v_leak other than 0"
        if np.ptp(node.v_threshold):
            yield "it refuses thresholds that differ between neurons"
    if isinstance(node, nir.LIF) and np.ptp(gain := node.r / node.tau) > 1e-5 * np.max(gain):
        yield "it needs one r / tau for all the neurons of a LIF"
    if isinstance(node, nir.CubaLIF) and not np.allclose(node.r, node.tau_mem / DT):
        yield "it needs r = tau_mem / dt in CubaLIF"


def _norse(node: nir.NIRNode, dt: float) -> Iterator[str]:
    yield from _shared(node)
    if isinstance(node, nir.LIF) and not np.allclose(node.r, 1):
        yield "it ignores r in LIF"
    if isinstance(node, nir.IF):
        yield "it misreads IF"
    if isinstance(node, nir.SumPool2d) and np.any(node.padding):
        yield "it ignores the padding of SumPool2d"


def _spikingjelly(node: nir.NIRNode, dt: float) -> Iterator[str]:
    if hasattr(node, "v_threshold") and _varies(node):
        yield "it refuses parameters that differ between neurons"
    if isinstance(node, nir.IF) and not np.allclose(node.r * dt, 1):
        yield "it needs r = 1 / dt in IF"
    if isinstance(node, nir.LIF):
        if not (np.allclose(node.r, 1) or np.allclose(node.r, node.tau / dt)):
            yield "it needs r = 1 or r = tau / dt in LIF"
        if not np.allclose(node.v_leak, node.v_reset):
            yield "it needs v_leak = v_reset"
    if isinstance(node, nir.CubaLIF) and not (
        np.allclose(node.r, node.tau_mem / dt) and np.allclose(node.w_in, node.tau_syn / dt)
    ):
        yield "it needs r = tau_mem / dt and w_in = tau_syn / dt in CubaLIF"
    if hasattr(node, "v_threshold") and _is_round(node.v_threshold):
        yield TIE


def _shared(node: nir.NIRNode) -> Iterator[str]:
    """What snnTorch and Norse both get wrong."""
    if np.any(getattr(node, "v_reset", 0)):
        yield "it ignores v_reset"
    if isinstance(node, nir.Flatten) and (node.start_dim >= 0 or node.end_dim >= 0):
        yield "its Flatten counts the batch as axis 0"


def _is_round(values: np.ndarray) -> bool:
    """Whether each has at most 12 binary digits, at whatever scale."""
    return not np.any(np.frexp(values)[0] * 2**12 % 1)


def _varies(node: nir.NIRNode) -> bool:
    return any(np.ptp(value) for value in vars(node).values() if isinstance(value, np.ndarray))
