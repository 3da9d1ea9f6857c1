"""A frozen network that all of a run's extractors share as their first part."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from export.model import Graph
from nmcil.execution.extractor import Extractor
from nmcil.execution.schedule import State


class Trunk:
    """Maps preprocessed static samples to spike counts [batch, *shape], in one step.

    It knows a sample again by its values, and remembers its counts up to `cache_mb`. So it runs once for each
    sample, whatever the number of extractors and epochs.
    """

    def __init__(self, graph: Graph, cache_mb: int) -> None:
        self.graph, self.shape = graph, graph.shapes[graph.last]
        self._module = Extractor(graph, 1).eval().requires_grad_(False)
        self._known: dict[int, Tensor] = {}
        self._room = (cache_mb << 20) // graph.size(graph.last)
        self._odd = (
            torch.randint(2**62, (graph.size("input"),), generator=torch.Generator().manual_seed(0)) * 2 + 1
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "Trunk":
        return self

    @torch.no_grad()
    def __call__(self, samples: Tensor) -> Tensor:
        self._odd = self._odd.to(samples.device)
        keys = (samples.float().flatten(1).contiguous().view(torch.int32) * self._odd).sum(1).tolist()
        fresh: dict[int, Tensor] = {}
        if rows := [row for row, key in enumerate(keys) if key not in self._known]:
            with torch.autocast(samples.device.type, enabled=False):  # its sums are exact only in float32
                counts = self._module.to(samples.device)(samples[rows])[0].to(torch.uint8)
            fresh = {keys[row]: each for row, each in zip(rows, counts, strict=True)}
        found = [(fresh[key] if key in fresh else self._known[key]).to(samples.device) for key in keys]
        if len(self._known) + len(fresh) <= self._room:
            self._known |= fresh
        return (
            torch.stack(found).float().view(-1, *self.shape) if found else samples.new_zeros(0, *self.shape)
        )


class TrunkExtractor(Extractor):
    """An extractor whose graph starts where the trunk ends. The trunk is not among its parameters."""

    def __init__(self, graph: Graph, trunk: Trunk) -> None:
        super().__init__(graph, 1)
        self.trunk = trunk

    def activity(self, samples: Tensor, state: State | None = None) -> Iterator[tuple[str, Tensor]]:
        return super().activity(self.trunk(samples), state)


def make_extractor(graph: Graph, time_steps: int, trunk: Trunk | None) -> Extractor:
    return Extractor(graph, time_steps) if trunk is None else TrunkExtractor(graph, trunk)


def trunk_of(extractor: Extractor) -> Trunk | None:
    return extractor.trunk if isinstance(extractor, TrunkExtractor) else None
