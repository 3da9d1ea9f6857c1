"""ALADE-SNN (Ni et al., AAAI 2025): one new extractor a task, with the old ones frozen. DER is a setting."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from nmcil.config.settings import Settings
from nmcil.execution.extractor import Extractor
from nmcil.execution.network import Network
from nmcil.loop.frozen import FrozenFeatures
from nmcil.methods.alade_settings import AladeSettings
from nmcil.methods.alignment import new_head, train_classifier
from nmcil.methods.exemplars import balanced_subset, check_memory, choose_exemplars, class_quota
from nmcil.methods.learner import Learner, LearnerState
from nmcil.methods.losses import auxiliary_labels, distillation_loss, stage1_loss
from nmcil.methods.rescaling import bias_corrected, split_for_bic, weight_aligned


class Alade(Learner):
    settings_class = AladeSettings
    settings: AladeSettings

    @classmethod
    def check(cls, settings: Settings, classes: int) -> None:
        check_memory(settings, classes)

    def learn(self) -> LearnerState:
        settings, session = self.settings, self.session
        quota = class_quota(settings, self.task.classes)
        first_new = self.add_exemplars()
        old = self.before.network.extractors if self.before else []
        # More samples of known classes need no new extractor: the newest stands in, and stage 2 does the work.
        only_updates = not (self.task.new_classes or settings.domain_shift)
        old = old[:-1] if only_updates else old
        frozen = FrozenFeatures(old, self.x, session)

        if self.before and only_updates:
            extractor = self.before.network.extractors[-1]
            head, notes = self.train_balanced(extractor, frozen)
        else:
            extractor = deepcopy(old[-1]).train().requires_grad_() if old else self.new_extractor()
            head, notes = self.train_both_stages(extractor, frozen)

        def features(indices: Tensor) -> Tensor:
            return self.plain_features(extractor, frozen, indices)

        kept = choose_exemplars(self.y, first_new, quota, features if settings.herding else None)
        network = Network([*old, extractor], head).eval()
        return LearnerState(network, {"memory.x": self.x[kept], "memory.y": self.y[kept]}, notes)

    def train_both_stages(
        self, extractor: Extractor, frozen: FrozenFeatures
    ) -> tuple[nn.Linear, dict[str, Any]]:
        """The classifier, and notes on how it was rebalanced."""
        known, stage2 = self.task.known, self.settings.stage2 and frozen.extractors
        # WA and BiC weigh new classes against old ones, and a domain shift brings none.
        rebalancing = self.settings.rebalancing if self.task.new_classes else "retrain"
        rows, held_out = torch.arange(len(self.y)), torch.arange(0)
        if stage2 and rebalancing == "bic":
            rows, held_out = split_for_bic(self.y, known)
        head = self.train_extractor(extractor, frozen, rows.to(self.y.device))
        extractor.eval().requires_grad_(False).zero_grad()
        if stage2 and rebalancing == "retrain":
            return self.train_balanced(extractor, frozen)
        if stage2 and rebalancing == "wa":
            head = weight_aligned(head, known)
        elif len(held_out):
            head = bias_corrected(
                head, known, self.plain_features(extractor, frozen, held_out), self.y[held_out]
            )
        return head, {}

    def plain_features(self, extractor: Extractor, frozen: FrozenFeatures, indices: Tensor) -> Tensor:
        parts = [frozen.plain(indices)] if frozen.extractors else []
        return torch.cat([*parts, self.session.infer(extractor, self.x[indices])], dim=-1).mean(0)

    def train_extractor(self, extractor: Extractor, frozen: FrozenFeatures, rows: Tensor) -> nn.Linear:
        """Stage 1: L = L_TET + L_aux + L_kd (Eq. 3), on these rows of the task's samples and the exemplars."""
        settings, known, device = self.settings, self.task.known, self.processes.device
        old_features = sum(old.feature_count for old in frozen.extractors)
        heads = [new_head(old_features + extractor.feature_count, self.task.classes, device)]
        if self.before and settings.auxiliary_head and self.task.new_classes:
            heads.append(new_head(extractor.feature_count, len(self.task.new_classes) + 1, device))
        head, *auxiliary = heads

        def loss(inputs: Tensor, labels: Tensor, old: Tensor | None) -> Tensor:
            new = extractor(inputs)
            logits = head(new if old is None else torch.cat([old, new], dim=-1))
            total = stage1_loss(self.session.meter.scored(logits, labels), labels, settings)
            if auxiliary:
                total = total + stage1_loss(auxiliary[0](new), auxiliary_labels(labels, known), settings)
            if self.before and settings.distillation:
                total = total + distillation_loss(logits, self.before.network.classifier(old).detach())
            return total

        def suppress_old_to_new() -> None:
            if settings.oton_suppression:
                head.weight.detach()[known:, :old_features] = 0

        optimiser = self.session.optimiser(extractor, *heads)
        warmup_epochs = round(settings.warmup * settings.epochs)
        for epoch in self.session.epochs("stage 1", [extractor, *heads, optimiser]):
            if settings.schedule == "milestones" and 0 < epoch.number == warmup_epochs:
                for each in heads:  # DER starts its heads afresh when the warm-up ends
                    each.load_state_dict(new_head(each.in_features, each.out_features, device).state_dict())
            suppress_old_to_new()
            for progress, batch in epoch.batches(len(rows), settings.batch_size):
                inputs, batch = self.session.my_inputs(self.x, rows[batch])
                old = frozen.for_training(epoch.number, batch, inputs) if self.before else None
                optimiser.step(progress, loss, inputs, self.y[batch], old)
                suppress_old_to_new()
        return head

    def train_balanced(
        self, extractor: Extractor, frozen: FrozenFeatures
    ) -> tuple[nn.Linear, dict[str, Any]]:
        """Stage 2: all extractors frozen, a fresh classifier, and as many samples of each class."""
        subset = balanced_subset(self.y, self.task.known).to(self.y.device)
        newest = FrozenFeatures([extractor], self.x[subset], self.session)

        def features(epoch: int, batch: Tensor) -> Tensor:
            inputs = None if newest.views else self.inputs.augmented(newest.raw[batch])
            parts = [frozen.for_training(epoch, subset[batch], inputs)] if frozen.extractors else []
            return torch.cat([*parts, newest.for_training(epoch, batch, inputs)], dim=-1).mean(0)

        width = sum(each.feature_count for each in [*frozen.extractors, extractor])
        head = new_head(width, self.task.classes, self.processes.device)
        return head, train_classifier(head, features, self.y[subset], self.task.known, self.session)
