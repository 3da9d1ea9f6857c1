"""The fixed part of learning on the device: a whitening of the features, and the trained classes within it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.linalg

from export.backends.c.compiler import build_layer
from export.backends.c.program import LIMIT, Map, Program, Space
from export.backends.c.terms import dense_terms
from export.model import INPUT, OUTPUT, Dense, Graph, Sum

DIMENSIONS = 16, 64  # the fewest and the most
WHITENING_SHARE, WHITENING_BYTES = 0.1, (4096, 48_000)  # of the network's weights, within these limits
MOST_FEATURES = 8192
SHRINKAGE = 0.3  # added to each variance, as a share of their mean
POINT_BITS = 11  # that the trained classes take of the 15 in a coordinate
FEATURE_TOTALS, POINT = "feature totals", "whitened point"  # the names of two maps


@dataclass(frozen=True, eq=False)
class Classes:
    """How the trained classes lie among the time-mean features."""

    means: np.ndarray  # [classes, features]
    covariance: np.ndarray | None  # within a class, averaged over the classes

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray) -> Self:
        """From samples [count, features], with at least one for each label up to the largest."""
        counts = np.bincount(labels)
        means = np.stack(
            [features[labels == label].mean(0, dtype=np.float64) for label in range(len(counts))]
        )
        deviations = (features - means[labels]) / np.sqrt(counts[labels, None] * len(counts))
        return cls(means, deviations.T @ deviations)

    @classmethod
    def stand_in(cls, graph: Graph) -> Self | None:
        """Of the right size, for a program that is only priced."""
        features = sum(graph.size(source) for source, _ in classifier_shares(graph))
        return cls(np.eye(graph.size(OUTPUT), features), None) if features else None


@dataclass(frozen=True, eq=False)
class Whitening:
    """point = weights @ (the features' totals) >> shift, in whole numbers."""

    weights: np.ndarray  # [dimensions, features]
    shift: int
    prototypes: np.ndarray  # [classes, dimensions]: the trained classes' mean points
    margin_shift: int  # from squared distances to logits


def classifier_shares(graph: Graph) -> list[tuple[str, Dense]]:
    """The nodes that hold the features, each with its share of the classifier. Empty for any other ending."""
    last = graph.last
    names = graph.sources[last] if isinstance(graph.nodes[last], Sum) else (last,)
    shares = [
        (graph.sources[name][0], node) for name in names if isinstance(node := graph.nodes[name], Dense)
    ]
    usable = len(shares) == len(names) and all(source != INPUT for source, _ in shares)
    return shares if usable and sum(graph.size(source) for source, _ in shares) <= MOST_FEATURES else []


def with_learning(program: Program, graph: Graph, classes: Classes | None) -> Program:
    """`classes` are over the features of `classifier_shares`, one share after another."""
    return with_whitening(program, graph, fit_whitening(program, graph, classes) if classes else None)


def fit_whitening(program: Program, graph: Graph, classes: Classes) -> Whitening | None:
    """None where the features are too large for 32 bits."""
    features, totals = _features(program, graph)
    units = np.concatenate([np.full(each.size, 2.0**each.exponent / program.steps) for each in features])
    weights = _whitening(classes, _dimensions(graph, totals.size)) * units
    # Fewer bits, where that is what keeps the sums within bounds
    reach = np.abs(weights).sum(1).max() * max(-totals.low, totals.high, 1)
    weights = np.trunc(weights * min(127 / np.abs(weights).max(), LIMIT / reach)).astype(np.float32)
    if not weights.any() or max(-totals.low, totals.high) > LIMIT:
        return None
    points = classes.means / units @ weights.T
    shift = max(math.ceil(math.log2(np.abs(points).max() + 1)) - POINT_BITS, 0)
    prototypes = np.round(points / 2**shift).astype(np.int64)
    logit_unit = 2.0**program.output.exponent / program.steps
    logits = _logits(classifier_shares(graph), classes.means) / logit_unit
    return Whitening(weights, shift, prototypes, _margin_shift(prototypes, logits))


def with_whitening(program: Program, graph: Graph, whitening: Whitening | None) -> Program:
    """Without one, the program stays one that does not learn."""
    if whitening is None:
        return program
    features, totals = _features(program, graph)
    weights, shift = whitening.weights, whitening.shift
    point = Map(POINT, 1, 1, len(weights), 0, 0, 0)
    layer, _ = build_layer(point, dense_terms("whitening", weights, totals), np.zeros(len(weights)), None, 1)
    layer = replace(
        layer,
        neuron=replace(layer.neuron, shift=shift, lowest=-(2**15), highest=2**15 - 1),
        output=replace(layer.output, exponent=shift, low=-(2**15), high=2**15 - 1),
    )
    return replace(program, space=Space(features, layer, whitening.prototypes, whitening.margin_shift))


def _features(program: Program, graph: Graph) -> tuple[list[Map], Map]:
    """The maps that the classifier reads, and one of all their totals over the steps."""
    maps = {layer.name: layer.output for layer in program.layers}
    features = [maps[source] for source, _ in classifier_shares(graph)]
    low = min(-1, *(each.low for each in features))  # below zero, since totals are always wide
    high = max(each.high for each in features)
    count = sum(each.size for each in features)
    return features, Map(FEATURE_TOTALS, 1, 1, count, 0, low * program.steps, high * program.steps)


def _dimensions(graph: Graph, features: int) -> int:
    """As many blocks of eight as there is flash for."""
    weights = sum(node.weight.size for node in graph.synapses.values())
    room = np.clip(WHITENING_SHARE * weights, *WHITENING_BYTES)
    return min(features, int(np.clip(room // features // 8 * 8, *DIMENSIONS)))


def _whitening(classes: Classes, dimensions: int) -> np.ndarray:
    """[dimensions, features]: the features' main directions, scaled so that a class is about round."""
    count = classes.means.shape[1]
    if classes.covariance is None:
        return np.eye(dimensions, count)
    centred = classes.means - classes.means.mean(0)
    total = classes.covariance + centred.T @ centred / len(centred)
    _, main = scipy.linalg.eigh(total, subset_by_index=(count - dimensions, count - 1))
    variances, axes = np.linalg.eigh(main.T @ classes.covariance @ main)
    spread = np.sqrt(variances.clip(min=0) + (SHRINKAGE * variances.mean() or 1))
    return axes / spread @ axes.T @ main.T


def _logits(shares: list[tuple[str, Dense]], features: np.ndarray) -> np.ndarray:
    weight = np.concatenate([share.weight for _, share in shares], axis=1)
    return features @ weight.T + sum(share.bias for _, share in shares if share.bias is not None)


def _margin_shift(prototypes: np.ndarray, logits: np.ndarray) -> int:
    """Makes a learnt class lead by about as much as the trained ones lead their runners-up."""
    if len(prototypes) < 2:
        return POINT_BITS
    squares = np.square(prototypes).sum(1)
    distances = np.partition(squares[:, None] + squares - 2.0 * prototypes @ prototypes.T, 1)[:, 1]
    leads = np.diff(np.sort(logits)[:, -2:])
    return max(round(math.log2(max(np.median(distances), 1) / max(np.median(leads), 1))), 0)
