"""Ridge regression, from sums that can be added to in any order."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from nmcil.execution.kernels.parts import torch_threads
from nmcil.store.files import Tensors

PENALTIES = torch.logspace(-3, 2, 21, dtype=torch.float64)
VARIANCE_FLOOR = 0.1  # of the mean variance, so that standardising cannot blow up a feature that seldom fires
LARGEST_GROUP = 1024
MOST_LEVERAGE = 0.9999
MOST_FREEDOM = 0.98  # of the samples. Nearer to interpolation, the residual is lost in the sums' rounding.


@dataclass(frozen=True)
class Solution:
    """outputs = features @ weight.T + bias. The other fields give each sample's leverage."""

    weight: Tensor
    bias: Tensor
    penalty: float
    mean: Tensor
    whitening: Tensor
    total_weight: float

    def outputs(self, features: Tensor) -> Tensor:
        return features.double() @ self.weight.T + self.bias

    def held_out(
        self, features: Tensor, targets: Tensor, weights: Tensor, groups: Sequence[Tensor] = ()
    ) -> Tensor:
        """Each sample's outputs, had it been left out of the sums. `groups` list rows that are left out together."""
        residuals, shares = targets - self.outputs(features), weights / self.total_weight
        white = (features.double() - self.mean) @ self.whitening
        leverage = (shares * (1 + white.square().sum(1))).clamp(max=MOST_LEVERAGE)
        outputs = targets - residuals / (1 - leverage[:, None])
        for rows in groups:
            influence = MOST_LEVERAGE * (1 + white[rows] @ white[rows].T) * shares[rows]
            remainder = torch.eye(len(rows), device=influence.device) - influence
            outputs[rows] = targets[rows] - torch.linalg.solve(remainder, residuals[rows])
        return outputs


class RidgeSums:
    """Weighted sums over samples x with a 1 appended: `gram` of x x^T, and `by_class` of x times each target."""

    def __init__(self, features: int, device: torch.device) -> None:
        self.gram = torch.zeros(features + 1, features + 1, dtype=torch.float64, device=device)
        self.by_class = self.gram.new_zeros(0, features + 1)
        self.samples = 0

    @classmethod
    def restored(cls, state: Tensors) -> "RidgeSums":
        sums = cls(state["by_class"].shape[1] - 1, state["gram"].device)
        sums.gram[sums._upper()] = state["gram"].double()
        sums.gram += sums.gram.triu(1).T
        sums.by_class, sums.samples = state["by_class"].double(), int(state["samples"])
        return sums

    def state(self) -> Tensors:
        """The Gram matrix is symmetric, and half of it in float32 is a quarter of the size."""
        return {
            "gram": self.gram[self._upper()].float(),
            "by_class": self.by_class,
            "samples": torch.tensor(self.samples),
        }

    @torch_threads()
    def add(self, features: Tensor, targets: Tensor, weights: Tensor) -> None:
        """`targets` [samples, classes] may bring new classes. Negative weights take samples out again."""
        rows = functional.pad(features.double(), (0, 1), value=1)
        weighted = rows * weights[:, None]
        self.gram.addmm_(weighted.T, rows)
        missing = targets.shape[1] - len(self.by_class)
        self.by_class = functional.pad(self.by_class, (0, 0, 0, missing)) + targets.double().T @ weighted
        self.samples += int(weights.sign().sum())

    @torch_threads()
    def solve(self, penalty: float | None = None, least_penalty: float = 0) -> Solution:
        """Minimises the weighted mean squared error plus penalty * |W|^2, for W on standardised features.

        Without a penalty, generalised cross-validation (Golub, Heath and Wahba, 1979) chooses one for one-hot
        targets, from `least_penalty` up.
        """
        total = float(self.gram[-1, -1])
        mean, shares = self.gram[-1, :-1] / total, self.by_class[:, -1] / total
        covariance = self.gram[:-1, :-1] / total - mean.outer(mean)
        variance = covariance.diagonal().clamp(min=0)
        scale = (variance + VARIANCE_FLOOR * variance.mean() + 1e-12).sqrt()
        # Neurons that never fire give rows of zeros, on which eigh fails in float32 unless the spectrum is shifted.
        shifted = (covariance / scale.outer(scale)).float() + torch.eye(len(scale), device=scale.device)
        spectrum, axes = torch.linalg.eigh(shifted)
        spectrum, axes = (spectrum.double() - 1).clamp(min=0), axes.double() / scale[:, None]
        cross = (self.by_class[:, :-1] / total - shares.outer(mean)) @ axes
        if penalty is None:
            target_variance = float((shares * (1 - shares)).sum())
            penalty = max(
                self._cross_validated(spectrum, cross.square().sum(0), target_variance), least_penalty
            )
        weight = (cross / (spectrum + penalty)) @ axes.T
        return Solution(
            weight, shares - weight @ mean, penalty, mean, axes / (spectrum + penalty).sqrt(), total
        )

    def _cross_validated(self, spectrum: Tensor, explained: Tensor, target_variance: float) -> float:
        penalties = PENALTIES.to(spectrum.device)[:, None]
        shrunk = spectrum + penalties
        residuals = target_variance - (explained * (shrunk + penalties) / shrunk.square()).sum(1)
        freedom = (1 + (spectrum / shrunk).sum(1)) / self.samples
        scores = torch.where(freedom < MOST_FREEDOM, residuals / (1 - freedom).square(), torch.inf)
        return float(penalties[scores.argmin() if scores.isfinite().any() else -1])

    def _upper(self) -> Tensor:
        return torch.ones_like(self.gram, dtype=torch.bool).triu_()


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """A label of -1 is no class: all its targets are 0."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).double()


def related_rows(groups: Tensor, labels: Tensor) -> list[Tensor]:
    """The rows of each group of several. One that is most of its class, as one long recording is, comes in parts."""
    order, class_sizes, parts = groups.argsort(stable=True), labels.bincount().tolist(), []
    for rows in order.split(groups.unique(return_counts=True)[1].tolist()):
        if len(rows) > 1:
            is_most = 2 * len(rows) > class_sizes[int(labels[rows[0]])]
            parts += rows.tensor_split(max(3 if is_most else 1, -(-len(rows) // LARGEST_GROUP)))
    return [rows for rows in parts if len(rows) > 1]
