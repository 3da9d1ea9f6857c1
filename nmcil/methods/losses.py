"""Losses on per-step logits [steps, batch, classes]."""

import torch
from torch import Tensor
from torch.nn import functional

from nmcil.methods.alade_settings import AladeSettings

TET_LEVEL = 1.0  # phi, the value that TET's regulariser draws logits to
DISTILLATION_TEMPERATURE = 2.0


def tet_loss(logits: Tensor, labels: Tensor, regulariser: float, smoothing: float = 0) -> Tensor:
    """(1 - lambda) * mean_t CE(O_t, y) + lambda * mean (O_t - phi)^2 (ALADE-SNN, Eq. 2)."""
    entropy = functional.cross_entropy(
        logits.flatten(0, 1), labels.repeat(len(logits)), label_smoothing=smoothing
    )
    return torch.lerp(entropy, (logits - TET_LEVEL).square().mean(), regulariser)


def rate_loss(logits: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
    """Cross-entropy of the time-mean logits."""
    return functional.cross_entropy(logits.mean(0), labels, label_smoothing=smoothing)


def stage1_loss(logits: Tensor, labels: Tensor, settings: AladeSettings) -> Tensor:
    if settings.tet_loss:
        return tet_loss(logits.float(), labels, settings.tet_regulariser, settings.label_smoothing)
    return rate_loss(logits.float(), labels, settings.label_smoothing)


def auxiliary_labels(labels: Tensor, known: int) -> Tensor:
    """0 for any old class, and 1 to n for the new ones."""
    return (labels - known + 1).clamp(min=0)


def distillation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """KL(teacher || student) of the softened time-mean logits, over the teacher's classes, without a T^2."""
    softened = (
        (logits.float().mean(0)[:, : teacher.shape[-1]] / DISTILLATION_TEMPERATURE).log_softmax(1)
        for logits in (student, teacher)
    )
    return functional.kl_div(next(softened), next(softened), reduction="batchmean", log_target=True)
