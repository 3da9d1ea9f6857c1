"""Another framework's network, or an export, as a run's backbone."""

from dataclasses import dataclass
from pathlib import Path

import nir

from export.backends import Backend
from export.model import INPUT, Delay, Dense, Graph
from hw_sim.errors import InputError
from nmcil.backbones.builder import Builder
from nmcil.config.identity import mark_of
from nmcil.config.registry import backbones
from nmcil.config.settings import Settings
from nmcil.data import InputFormat
from nmcil.measuring.models import open_export


def register_backbone(source: str | Path | nir.NIRGraph) -> str:
    """Lets training find an exported file or a NIR graph by the name that this gives."""
    name = f"(a graph in memory){mark_of(source)}.nir" if isinstance(source, nir.NIRGraph) else str(source)
    backbones.given[name] = FileBackbone(source if isinstance(source, nir.NIRGraph) else Path(source))
    return name


@dataclass(frozen=True)
class FileBackbone:
    source: Path | nir.NIRGraph

    def __call__(self, net: Builder) -> Graph:
        return _backbone(self._open(net.settings), net)

    def input_format(self, settings: Settings) -> InputFormat | None:
        """How the input was prepared when its weights were trained, if the file says."""
        return self._open(settings).input

    def _open(self, settings: Settings) -> Backend:
        return open_export(self.source, settings.dt, "subtract" if settings.reset == "subtract" else None)


def _backbone(file: Backend, net: Builder) -> Graph:
    """Its weights and neurons, up to its last forward synapses. Those were its classifier, and a run has its own."""
    theirs, shape = file.read_graph(), net.shape(INPUT)
    graph = Graph(shape)
    only_dense = all(isinstance(theirs.nodes[name], Dense) for name in theirs.targets[INPUT])
    if shape != theirs.shapes[INPUT] and not (only_dense and graph.size(INPUT) == theirs.size(INPUT)):
        wanted = theirs.shapes[INPUT]
        can_resize = len(shape) == len(wanted) == 3 and wanted[1] == wanted[2]
        raise InputError(
            f"{file.path} takes samples of shape {list(wanted)}, and the data has {list(shape)}. "
            + ("Set image_size and color_mode to match." if can_resize else "Give samples of that shape.")
        )
    if (features := _before_classifier(theirs)) != INPUT:
        theirs = theirs.finish(features)
    return graph.finish(graph.include(theirs, "nir_", INPUT))


def _before_classifier(graph: Graph) -> str:
    """The source of the last synapses that do not lead back, before any delay."""
    loops = set(graph.loops)
    forward = [
        name for name in graph.synapses if loops.isdisjoint([*graph.sources[name], *graph.targets[name]])
    ]
    source = graph.sources[forward[-1]][0] if forward else INPUT
    while isinstance(graph.nodes[source], Delay):
        (source,) = graph.sources[source]
    return source
