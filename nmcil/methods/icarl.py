"""iCaRL (Rebuffi et al., CVPR 2017): sigmoid distillation, herded exemplars, and the nearest mean of them."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional

from nmcil.config.settings import Settings
from nmcil.execution.network import Network, linear
from nmcil.methods.exemplars import check_memory, choose_exemplars, class_quota, members_by_class
from nmcil.methods.learner import Learner, LearnerState, stored


class Icarl(Learner):
    @classmethod
    def check(cls, settings: Settings, classes: int) -> None:
        check_memory(settings, classes)

    def learn(self) -> LearnerState:
        settings, session, task = self.settings, self.session, self.task
        quota = class_quota(settings, task.classes)
        first_new = self.add_exemplars()
        network = self.fixed_network()
        teacher = deepcopy(network).eval()
        distilled = task.known if task.new_classes else 0

        def loss(inputs: Tensor, labels: Tensor) -> Tensor:
            targets = functional.one_hot(labels, task.classes).float()
            if distilled:
                with torch.no_grad():
                    targets[:, :distilled] = teacher(inputs).mean(0)[:, :distilled].sigmoid()
            logits = session.meter.scored(network(inputs)[..., : task.classes], labels)
            return functional.binary_cross_entropy_with_logits(logits.mean(0), targets)

        optimiser = session.optimiser(network)
        for epoch in session.epochs("training", [network, optimiser]):
            for progress, batch in epoch.batches(len(self.y), settings.batch_size):
                inputs, batch = session.my_inputs(self.x, batch)
                optimiser.step(progress, loss, inputs, self.y[batch])

        deployed = self.deployable(network)

        def features(indices: Tensor) -> Tensor:
            return session.mean_features(deployed.extractors, self.x[indices])

        kept = choose_exemplars(self.y, first_new, quota, features)
        state = stored(working=network) | {"memory.x": self.x[kept], "memory.y": self.y[kept]}
        return LearnerState(
            Network(deployed.extractors, linear(class_means(features(kept), self.y[kept]))).eval(), state
        )


def class_means(features: Tensor, labels: Tensor) -> Tensor:
    """Unit-length means of unit-length features. The nearest has the largest dot product: a linear classifier."""
    features = functional.normalize(features, dim=1)
    return functional.normalize(
        torch.stack([features[rows].mean(0) for rows in members_by_class(labels)]), dim=1
    )
