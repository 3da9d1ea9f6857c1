"""The all-zero nodes that put Norse's depth-first walk in the right order."""

import nir
import numpy as np

from export.backends.nir.nodes import nir_node
from export.model import Conv, Dense, Shape


def zeros_between(source: Shape, target: Shape) -> nir.NIRNode:
    """A node that takes the source's shape, and gives zeros of the target's."""
    if len(source) == 1:
        return nir_node(Dense(np.zeros((target[0], source[0]), np.float32)), source)
    sides = list(zip(source[1:], target[1:], strict=True))
    taps = 1 + any(given < wanted and (wanted - given) % 2 for given, wanted in sides)
    stride, padding, dilation = zip(*(_axis(given, wanted, taps) for given, wanted in sides), strict=True)
    weight = np.zeros((target[0], source[0], taps, taps), np.float32)
    return nir_node(Conv(weight, None, stride, padding, dilation), source)


def _axis(given: int, wanted: int, taps: int) -> tuple[int, int, int]:
    """The stride, padding and dilation that take one side of the map to another."""
    if given > wanted:  # one window on the map, and the others on its padding
        return 2 * given, (wanted - 1) * given, 1
    # Padding adds an even length. For an odd gap, a kernel of 2 takes away 1; dilated, it takes away 2.
    gap = wanted - given
    return 1, gap // 2 + taps - 1, taps - gap % 2
