"""Calibrating a classifier on its held-out outputs [samples, classes], which run from about 0 to 1."""

import torch
from torch import Tensor
from torch.nn import functional

LOGIT_SCALES = 2 ** torch.arange(0, 5.1, 0.25)
SHARPNESS = 6  # turns outputs from 0 to 1 into soft votes


def best_logit_scale(outputs: Tensor, labels: Tensor) -> float:
    """The factor with which the outputs' softmax fits the labels best."""
    smoothing = 1 / (1 + len(labels))
    losses = [
        functional.cross_entropy(scale * outputs, labels, label_smoothing=smoothing)
        for scale in LOGIT_SCALES.tolist()
    ]
    return float(LOGIT_SCALES[int(torch.stack(losses).argmin())])


def even_offsets(outputs: Tensor, labels: Tensor) -> Tensor:
    """Offsets [classes] under which each class wins its share of held-out outputs, by Sinkhorn's iteration.

    A class of few samples is fitted as well as any, but its output shrinks more on samples that it has not seen.
    """
    weights, logits = 1 / labels.bincount()[labels].double(), SHARPNESS * outputs
    offsets = logits.new_zeros(logits.shape[1])
    for _ in range(60):
        offsets -= (weights @ (logits + offsets).softmax(1)).log()
    return (offsets - offsets.mean()) / SHARPNESS
