"""A network on its way through the search, with what its method knows about each weight."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from nmcil.compress.channels import keep_channels
from nmcil.execution.network import Network, linear
from nmcil.methods.learner import LearnerState
from nmcil.store.files import with_prefix_removed

IMPORTANCE = "model.importance."


@dataclass(frozen=True)
class Candidate:
    """`importance` is a network of the same shape, whose parameters are BDT-SMT's importances. Cuts take both."""

    network: Network
    importance: Network | None = None

    @classmethod
    def of(cls, learnt: LearnerState) -> Self:
        if not (values := with_prefix_removed(learnt.state, IMPORTANCE)):
            return cls(learnt.network)
        importance = deepcopy(learnt.network)
        for name, parameter in importance.named_parameters():
            parameter.detach().copy_(values[name][: len(parameter)])  # less the classes yet to come
        return cls(learnt.network, importance)

    def with_channels(self, kept: list[list[Tensor]]) -> "Candidate":
        return Candidate(
            keep_channels(self.network, kept), self.importance and keep_channels(self.importance, kept)
        )

    def with_extractors(self, kept: Sequence[int], classifier: nn.Linear) -> "Candidate":
        return Candidate(
            Network(keep_extractors(self.network, kept).extractors, classifier),
            self.importance and keep_extractors(self.importance, kept),
        )


def keep_extractors(network: Network, extractors: Sequence[int]) -> Network:
    """These extractors, shared with the network, and their columns of its classifier."""
    head, columns = network.classifier, network.feature_columns()
    weight = head.weight[:, torch.cat([columns[index] for index in extractors])]
    return Network([network.extractors[index] for index in extractors], linear(weight, head.bias))
