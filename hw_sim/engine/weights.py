"""A node's weights, turned so that those of neighbouring outputs lie side by side."""

import numpy as np

from hw_sim.engine.kernels import kernel
from hw_sim.engine.lanes import bit_count, equal, load_apart, splat, store, unsigned, where
from hw_sim.graph.geometry import LANES
from hw_sim.graph.nodes import Node


def arrange(node: Node, target: np.ndarray, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Write each weight to `target`, at the sum of its row and its place. A zero becomes -0.0.

    `rows` is [input channels, row taps, column taps], and `places` has one for every LANES outputs.
    It returns how many weights of each row are not zero, padded to the input's pitch.
    """
    weight = np.ascontiguousarray(node.kernel(), np.float32)
    if len(weight) % LANES:
        weight = np.concatenate([weight, np.zeros((-len(weight) % LANES, *rows.shape), np.float32)])
    per_tap = np.zeros((node.input_grid.pitch, *rows.shape[1:]), np.int32)
    _transpose(weight.ravel(), target.ravel(), rows.ravel(), places, per_tap.ravel())
    return per_tap


@kernel
def _transpose(
    weight: np.ndarray, target: np.ndarray, rows: np.ndarray, places: np.ndarray, counts: np.ndarray
) -> None:
    for block, place in enumerate(places):
        for row in range(len(rows)):
            values = load_apart(weight, block * LANES * len(rows) + row, len(rows))
            zeros = equal(values, 0)
            store(target, rows[unsigned(row)] + place, where(zeros, splat(-0.0), values))
            counts[unsigned(row)] += LANES - bit_count(np.int64(zeros))
