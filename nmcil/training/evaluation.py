"""Measuring a network on the samples that a run holds."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from hw_sim.errors import InputError
from nmcil.data import Samples
from nmcil.data.samples import effective_count, join
from nmcil.execution.extractor import Extractor
from nmcil.execution.network import Network
from nmcil.loop.optimiser import silent_network
from nmcil.loop.session import Session
from nmcil.metrics import known_threshold


class HeldOut:
    """Samples that are never trained on, task by task.

    An extractor object is never changed once a method has handed it out, so its features are kept as long as
    it lives, up to `cache_mb`.
    """

    def __init__(self, parts: list[Samples]) -> None:
        self.parts = parts
        self._features: WeakKeyDictionary[Extractor, dict[int, Tensor]] = WeakKeyDictionary()

    def labels(self) -> Tensor:
        return torch.cat([torch.as_tensor(part.y) for part in self.parts])

    @torch.no_grad()
    def logits(self, network: Network, session: Session) -> Tensor:
        """Time-mean logits [samples, classes], on the CPU."""
        logits = []
        for index, part in enumerate(self.parts):
            if len(part):
                features = [
                    self._mean_features(extractor, index, session) for extractor in network.extractors
                ]
                logits.append(network.classifier(torch.cat(features, dim=1)).cpu())
        return torch.cat(logits)

    def features(self, network: Network, session: Session) -> list[list[Tensor]]:
        """Time-mean features by extractor and part."""
        parts = range(len(self.parts))
        return [[self._mean_features(each, index, session) for index in parts] for each in network.extractors]

    def remember(self, network: Network, features: list[list[Tensor]]) -> None:
        device = network.classifier.weight.device
        for extractor, parts in zip(network.extractors, features, strict=False):
            self._features[extractor] = {index: part.to(device) for index, part in enumerate(parts)}

    def known_threshold(self, network: Network, session: Session) -> float | None:
        return known_threshold(self.logits(network, session).amax(1).tolist() if len(self.labels()) else [])

    def accuracy(self, network: Network, session: Session) -> float | None:
        labels = self.labels()
        return _mean(100.0 * (self.logits(network, session).argmax(1) == labels)) if len(labels) else None

    def measure(self, network: Network, session: Session, known: int) -> dict[str, Any]:
        """Accuracy in all and by task, and the papers' comparison of the `known` classes with the new ones."""
        if not len(labels := self.labels()):
            raise InputError(
                "No test sample would be left to measure the network on. Keep a class that has some."
            )
        logits, classes = self.logits(network, session), range(network.classifier.out_features)
        if (logits == network.classifier.bias.cpu()).all():
            raise silent_network(session.task)
        correct = 100.0 * (logits.argmax(1) == labels)
        true_logits, old = logits.gather(1, labels[:, None]), labels < known
        return {
            "accuracy": _mean(correct),
            "accuracy_by_task": [_mean(part) for part in correct.split([len(part) for part in self.parts])],
            "old_accuracy": _mean(correct[old]),
            "new_accuracy": _mean(correct[~old]),
            "class_accuracy": [_mean(correct[labels == label]) for label in classes],
            "class_samples": labels.bincount(minlength=len(classes)).tolist(),
            **self._independent(),
            "old_logit": _mean(true_logits[old]),
            "new_logit": _mean(true_logits[~old]),
        }

    def _independent(self) -> dict[str, float]:
        """What the samples are worth for an interval, if some are related."""
        groups = join([replace(part, x=part.y) for part in self.parts]).groups
        count = len(self.labels()) if groups is None else effective_count(groups)
        return {"independent_samples": count} if count < len(self.labels()) else {}

    def _mean_features(self, extractor: Extractor, index: int, session: Session) -> Tensor:
        kept = self._features.setdefault(extractor, {})
        if index in kept:
            return kept[index]
        if not len(raw := session.tensors(self.parts[index])[0]):
            return raw.new_zeros(0, extractor.feature_count, dtype=torch.float32)
        features = session.mean_features([extractor], raw, "Measuring")
        size = sum(tensor.nbytes for parts in self._features.values() for tensor in parts.values())
        if size + features.nbytes <= session.settings.cache_mb << 20:
            kept[index] = features
        return features


def _mean(values: Tensor) -> float | None:
    return values.double().mean().item() if len(values) else None
