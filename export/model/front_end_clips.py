"""The front end of runs from version 0.1, which needs a whole clip: trimmed, levelled and stretched.

No new run uses it. A change here changes stored networks' input.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel, ConfigDict, Field

from export.model.mel import SampleRate, Tables, mel_levels, mel_tables

HOP_SECONDS = 0.016


class ClipFrontEnd(BaseModel):
    """A slice is 32 ms, and one starts every 16 ms."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rate: SampleRate = 8000
    bands: int = Field(default=16, ge=4, le=40)
    frames: int = Field(default=32, ge=1, le=1024)
    reach: int = Field(default=63, ge=1, le=2048)  # slices kept on each side of the loudest
    silence: int = Field(default=32, ge=1, le=255)  # levels below the loudest at which the ends are trimmed
    depth: int = Field(default=64, ge=1, le=255)  # levels below the loudest that become 0
    events: bool = False  # counts [frames, bands] up to 15, in place of a picture [1, bands, frames]

    @property
    def hop(self) -> int:
        return round(self.rate * HOP_SECONDS)

    @property
    def top(self) -> int:
        """The value of the loudest band."""
        return 15 if self.events else 255

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.frames, self.bands) if self.events else (1, self.bands, self.frames)

    @property
    def tables(self) -> Tables:
        return mel_tables(self.rate, self.bands, lowest_hertz=100)

    def fits(self, sample_shape: tuple[int, ...]) -> bool:
        return sample_shape == self.shape

    def features(self, pcm: np.ndarray) -> np.ndarray:
        """The raw uint8 sample of a clip of mono int16 at `rate`."""
        return self.sample(self.levels(pcm))

    def levels(self, pcm: np.ndarray) -> np.ndarray:
        """[slices, bands]. Zeros around a clip change nothing, and its ends are held so as not to click."""
        hop = self.hop
        nonzero = pcm != 0
        pcm = (
            pcm[nonzero.argmax() : len(pcm) - nonzero[::-1].argmax()]
            if nonzero.any()
            else np.zeros(1, np.int16)
        )
        slices = sliding_window_view(np.pad(pcm, (hop, hop + -len(pcm) % hop), mode="edge"), 2 * hop)[::hop]
        return mel_levels(slices, self.tables, self.bands)

    def span(self, levels: np.ndarray) -> slice:
        """The slices from the first that is not silent to the last, within reach of the loudest."""
        loudness = levels.max(1)
        loudest = int(loudness.argmax())
        start = max(0, loudest - self.reach)
        loud = np.flatnonzero(loudness[start : loudest + self.reach + 1] + self.silence > loudness[loudest])
        return slice(start + int(loud[0]), start + int(loud[-1]) + 1)

    def sample(self, levels: np.ndarray) -> np.ndarray:
        """Each frame is the mean of its equal share of the span, measured down from the loudest level."""
        kept = levels[self.span(levels)]
        heights = np.maximum(kept - max(kept.max() - self.depth, 0), 0)
        means = heights.repeat(self.frames, axis=0).reshape(self.frames, len(kept), -1).sum(1)
        whole = len(kept) * self.depth
        values = ((means * self.top + whole // 2) // whole).astype(np.uint8)
        return values if self.events else values.T[None]
