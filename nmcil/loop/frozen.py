"""Frozen extractors never change, so their features are computed once wherever the input repeats."""

import torch
from torch import Tensor

from nmcil.execution.extractor import Extractor
from nmcil.loop.processes import to_device
from nmcil.loop.session import Session, joined_features


class FrozenFeatures:
    """The features [steps, batch, features] of frozen extractors for a fixed pool of raw samples.

    Without augmentation the pool has one view. With it, the extractors see a bank of `frozen_views` fixed views:
    the plain one, then augmented ones. If that setting is 0, they see every fresh view, and nothing is kept.
    A bank that would pass `cache_mb` is not kept, and its views are computed batch by batch.
    """

    def __init__(self, extractors: list[Extractor], raw: Tensor, session: Session) -> None:
        self.extractors, self.raw, self.session = extractors, raw, session
        self.views = session.settings.frozen_views if session.inputs.augments else 1
        self.moves = [
            None,
            *(session.inputs.draw_moves(len(raw)).to(raw.device) for _ in range(1, self.views)),
        ]
        floats = len(raw) * sum(extractor.time_steps * extractor.feature_count for extractor in extractors)
        self.keeps = 0 < 4 * floats * self.views <= session.settings.cache_mb << 20  # float32
        self.bank: dict[int, Tensor] = {}

    def for_training(self, epoch: int, indices: Tensor, inputs: Tensor | None) -> Tensor:
        """`inputs` are the same samples, freshly augmented. They are needed only where there are no `views`."""
        if self.views:
            return self._view(epoch % self.views, indices)
        assert inputs is not None
        return self._compute(inputs)

    def plain(self, indices: Tensor) -> Tensor:
        return self._view(0, indices)

    def _view(self, view: int, indices: Tensor) -> Tensor:
        moves = self.moves[view]
        if not self.keeps:
            return self.session.infer(
                self._compute, self.raw[indices], None if moves is None else moves[indices]
            )
        if view not in self.bank:
            self.bank[view] = self.session.infer(self._compute, self.raw, moves)
        return self.bank[view].index_select(1, to_device(indices, self.raw.device))

    @torch.no_grad()
    def _compute(self, inputs: Tensor) -> Tensor:
        with self.session.autocast():
            return joined_features(self.extractors, inputs)
