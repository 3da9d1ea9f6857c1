"""A linear probe: new classes get outputs on the frozen features, and the old outputs stay exactly as they are.

A new output is a ridge regression onto the largest old logit, plus a margin on the new class's samples. So it
wins only where a sample is like those, whatever the scale of the old logits.
"""

import torch
from torch import Tensor

from nmcil.config.settings import Settings
from nmcil.execution.network import Network, linear
from nmcil.methods.exemplars import check_memory, choose_exemplars, class_quota
from nmcil.methods.finetune import Finetune
from nmcil.methods.learner import LearnerState
from nmcil.methods.ridge_sums import RidgeSums, one_hot, related_rows

PENALTY = 0.1
MARGIN = 6  # times the usual lead of an old class over its runner-up
SPARED = 0.99  # the share of held-out old samples that a new class must leave alone


class Probe(Finetune):
    @classmethod
    def check(cls, settings: Settings, classes: int) -> None:
        check_memory(settings, classes)

    def learn(self) -> LearnerState:
        first_new = self.add_exemplars()
        x, y = self.x, self.y
        if self.before is None:  # there are no features yet
            network = super().learn().network
        elif self.task.new_classes:
            groups = torch.cat([torch.arange(first_new, device=y.device), first_new + self.groups()])
            network = self.extended(self.before.network, x, y, groups)
        else:
            network = self.before.network
        kept = choose_exemplars(y, first_new, class_quota(self.settings, self.task.classes), None)
        return LearnerState(network, {"memory.x": x[kept], "memory.y": y[kept]})

    @torch.no_grad()
    def extended(self, network: Network, x: Tensor, y: Tensor, groups: Tensor) -> Network:
        head, known = network.classifier, self.task.known
        features, is_old = self.session.mean_features(network.extractors, x, "Reading features"), y < known
        logits = head(features).double()
        best, members = logits.amax(1, keepdim=True), one_hot(y - known, len(self.task.new_classes))
        lead = float((best[:, 0] - logits.topk(min(known, 2)).values[:, -1])[is_old].median()) or 1
        targets, weights = best + MARGIN * lead * members, 1 / y.bincount()[y].double()
        sums = RidgeSums(features.shape[1], features.device)
        sums.add(features, targets, weights)
        solution = sums.solve(PENALTY)

        # The border lies halfway between the old samples and the new, but never far among the old.
        leads = solution.held_out(features, targets, weights, related_rows(groups, y)) - best
        old_edge = leads[is_old].quantile(SPARED, dim=0)
        new_middle = (members * leads).sum(0) / members.sum(0)
        bias = solution.bias - torch.maximum(old_edge, (old_edge + new_middle) / 2)
        weight = torch.cat([head.weight, solution.weight.float()])
        return Network(network.extractors, linear(weight, torch.cat([head.bias, bias.float()]))).eval()
