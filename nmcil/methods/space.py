"""Fitting the space in which prototypes lie to a backbone."""

import math

import numpy as np
import scipy.linalg
import torch

from export.model import Graph
from export.model.format import InputFormat
from export.model.prototypes import ONE, Space, Table, classifier_shares, similarity, unit
from nmcil.data.samples import is_whole
from nmcil.execution.extractor import Extractor

DIMENSIONS = 16, 64  # the fewest and the most
PROJECTION_SHARE, PROJECTION_BYTES = 0.1, (4096, 48_000)  # of the network's weights, within these limits
SHRINKAGE = 0.3  # added to each variance, as a share of their mean
FEATURE_BITS = 8  # for features that are no counts of spikes
STRANGERS = 0.95  # the share of other classes' samples that a class's lowest threshold keeps out
SHARE = 0.3
BACKGROUND_ROWS, OTHER_ROWS = 16, 32
VALUES_A_BATCH = 2**20


@torch.no_grad()
def feature_totals(graph: Graph, form: InputFormat, steps: int, raw: np.ndarray) -> np.ndarray:
    """What a lowered graph's classifier reads for raw samples, summed over the steps: [samples, features]."""
    modules = [Extractor(graph.finish(source), steps).eval() for source, _ in classifier_shares(graph)]
    size = int(np.clip(VALUES_A_BATCH // math.prod(raw.shape[1:]), 16, 256))
    batches = (torch.from_numpy(form.preprocess(raw[at : at + size])) for at in range(0, len(raw), size))
    totals = [np.hstack([module(batch).sum(0).double() for module in modules]) for batch in batches]
    return np.vstack([np.zeros((0, sum(module.feature_count for module in modules))), *totals])


def dimensions_for(graph: Graph) -> int:
    """As many blocks of eight as there is flash for."""
    features = sum(graph.size(source) for source, _ in classifier_shares(graph))
    weights = sum(node.weight.size for node in graph.synapses.values())
    room = np.clip(PROJECTION_SHARE * weights, *PROJECTION_BYTES)
    return min(features, int(np.clip(room // features // 8 * 8, *DIMENSIONS)))


def fit_space(totals: np.ndarray, labels: np.ndarray, steps: int, dimensions: int = DIMENSIONS[1]) -> Space:
    """The features' main directions, scaled so that a class is about round. Each class weighs the same."""
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    features, size = totals / steps, totals.shape[1]
    means = np.stack([features[labels == label].mean(0) for label in range(len(counts))])
    deviations = (features - means[labels]) / np.sqrt(counts[labels, None] * len(counts))
    within, centred = deviations.T @ deviations, means - means.mean(0)
    total = within + centred.T @ centred / len(centred)
    _, main = scipy.linalg.eigh(total, subset_by_index=(max(size - dimensions, 0), size - 1))
    variances, axes = np.linalg.eigh(main.T @ within @ main)
    spread = np.sqrt(variances.clip(min=0) + (SHRINKAGE * variances.mean() or 1))
    exponent = 0 if is_whole(totals) else math.ceil(math.log2(np.abs(features).max())) - FEATURE_BITS
    space = rounded_space(axes / spread @ axes.T @ main.T, means.mean(0), exponent)
    return with_thresholds(space, space.points(totals, steps), labels)


def rounded_space(projection: np.ndarray, mean: np.ndarray, exponent: int = 0) -> Space:
    """From a projection [dimensions, features] in floats, and the features of one step that become its centre."""
    whole = np.rint(projection * 127 / np.abs(projection).max()).astype(int)
    centre = np.rint(whole @ np.ldexp(mean, -exponent)).astype(int)
    nothing, half = np.zeros((0, len(whole)), int), ONE // 2
    return Space(
        projection=whole,
        centre=centre,
        exponent=exponent,
        background=nothing,
        typical=half,
        floor=half,
        share=0,
    )


def with_thresholds(space: Space, points: np.ndarray, labels: np.ndarray) -> Space:
    """With the constants that suit these classes, each of which stands for a stranger to the others."""
    table = Table.empty(space.dimensions).added(points, labels)
    counts, others = table.counts, labels[:, None] != np.arange(len(table.counts))
    # The squared length of a sum of n unit vectors is n, plus the similarities of their n (n - 1) pairs.
    pairs = (np.square(table.sums / ONE).sum(1) - counts)[counts > 1] / (counts * (counts - 1))[counts > 1]
    typical = ONE * np.median(pairs) if len(pairs) else space.typical
    strangers = similarity(points, table.directions)[others]
    floor = max(np.quantile(strangers, STRANGERS), typical / 2)
    constants = {"typical": typical, "floor": floor, "share": SHARE * ONE}
    return space.model_copy(update={name: int(np.clip(value, 0, ONE)) for name, value in constants.items()})


def with_background(space: Space, points: np.ndarray, rows: int = BACKGROUND_ROWS) -> Space:
    """With at most so many more rows of nothing, which cover these points."""
    if not len(points):
        return space
    chosen = [points[0]]
    while len(chosen) < rows and (nearest := similarity(points, np.stack(chosen)).max(1)).min() < 0.98 * ONE:
        chosen.append(points[nearest.argmin()])
    directions = np.stack(chosen)
    for _ in range(3):  # rounds of k-means, from the points that lie farthest apart
        clusters = Table.empty(space.dimensions).added(points, similarity(points, directions).argmax(1))
        directions = unit(clusters.sums[clusters.counts > 0])
    return space.model_copy(update={"background": np.vstack([space.background, directions])})


def with_others(space: Space, points: np.ndarray, table: Table) -> Space:
    """With the user's own other things as background. Each half of them then tells how high thresholds must be."""
    nearest, scores = similarity(points, table.directions), []
    for half in (slice(0, None, 2), slice(1, None, 2))[: 2 * (len(points) > 1)]:
        rest = with_background(space, np.delete(points, half, axis=0), OTHER_ROWS)
        passes = nearest[half].max(1) > similarity(points[half], rest.background).max(1)
        scores += np.where(passes, nearest[half].max(1), 0).tolist()
    floor = max(space.floor, int(np.quantile(scores or [0], STRANGERS)))
    return with_background(space, points, OTHER_ROWS).model_copy(update={"floor": floor})
