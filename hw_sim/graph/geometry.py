"""Where values lie in memory, and which positions a sliding window joins."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

LANES = 8  # values in one vector instruction, and spikes in one byte


class Grid(NamedTuple):
    """Values laid out channels-last, each position's channels padded to whole vectors.

    A slot is an index into that layout. NIR's own order is (channel, row, column).
    """

    rows: int
    columns: int
    channels: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Grid":
        """The first axis holds the channels; a vector is one position."""
        return cls(prod(shape[1:-1]), shape[-1] if len(shape) > 1 else 1, shape[0])

    @property
    def positions(self) -> int:
        return self.rows * self.columns

    @property
    def size(self) -> int:
        return self.positions * self.channels

    @property
    def pitch(self) -> int:
        """Slots from one position to the next."""
        return -(-self.channels // LANES) * LANES

    @property
    def slots(self) -> int:
        return self.positions * self.pitch

    def pack(self, values: np.ndarray, fill: float = 0, dtype: type = np.float32) -> np.ndarray:
        """[..., size] in NIR's order -> [..., slots]."""
        leading = values.shape[:-1]
        packed = aligned((*leading, self.positions, self.pitch), dtype)
        packed.fill(fill)
        by_channel = values.reshape(*leading, self.channels, self.positions)
        packed[..., : self.channels] = by_channel.swapaxes(-1, -2)
        return packed.reshape(*leading, self.slots)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """[..., slots] -> [..., size] in NIR's order."""
        leading = packed.shape[:-1]
        by_position = packed.reshape(*leading, self.positions, self.pitch)[..., : self.channels]
        return by_position.swapaxes(-1, -2).reshape(*leading, self.size)


def aligned(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


@dataclass(frozen=True)
class Window:
    """A convolution's or a pool's window along one axis."""

    inputs: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0  # before the first input

    @property
    def span(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    @property
    def slides(self) -> bool:
        """Whether its stride matters."""
        return self.outputs > 1

    def reach(self) -> np.ndarray:
        """[outputs, taps]: the input under each tap, which for padding lies outside."""
        return (
            np.arange(self.outputs)[:, None] * self.stride
            - self.padding
            + np.arange(self.taps) * self.dilation
        )

    def under(self, tap: int) -> slice:
        """The inputs that a tap passes over."""
        first = tap * self.dilation - self.padding
        return slice(max(first, first % self.stride), max(first + self.outputs * self.stride, 0), self.stride)

    def links(self) -> np.ndarray:
        """Every (input, output, tap) that is joined, as rows sorted in that order. Padding joins nothing."""
        output, tap = np.indices((self.outputs, self.taps)).reshape(2, -1)
        source = self.reach().ravel()
        links = np.stack([source, output, tap], axis=1)[(source >= 0) & (source < self.inputs)]
        return links[np.argsort(links[:, 0], kind="stable")]


def join(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All index pairs (i, j) with left[i] == right[j]. `right` is sorted."""
    first = np.searchsorted(right, left)
    matches = np.searchsorted(right, left, side="right") - first
    i = np.repeat(np.arange(len(left)), matches)
    return i, np.arange(len(i)) - np.repeat(np.cumsum(matches) - matches - first, matches)
