"""Experience replay (Riemer et al., ICLR 2019): every batch is joined by one from a reservoir."""

import torch
from torch import Tensor

from nmcil.methods.er_settings import ReplaySettings
from nmcil.methods.learner import Learner, LearnerState, stored
from nmcil.methods.losses import rate_loss
from nmcil.methods.reservoir import Reservoir


class ExperienceReplay(Learner):
    settings_class = ReplaySettings
    settings: ReplaySettings
    batches_with_replay = True

    def learn(self) -> LearnerState:
        settings, session = self.settings, self.session
        network, memory = self.fixed_network(), Reservoir.of(self)

        def loss(inputs: Tensor, labels: Tensor, arriving: int) -> Tensor:
            return self.loss(session.meter.scored(network(inputs), labels), labels, arriving)

        optimiser = session.optimiser(network)
        for epoch in session.epochs("training", [network, memory, optimiser]):
            for progress, batch in epoch.batches(len(self.y), settings.batch_size):
                inputs, rows = session.my_inputs(self.x, batch)
                replayed, slots = session.my_inputs(memory.x, memory.draw(settings.replay_batch_size))
                labels = torch.cat([self.y[rows], memory.y[slots]])
                optimiser.step(progress, loss, torch.cat([inputs, replayed]), labels, len(rows))
                memory.offer(self.x[batch], self.y[batch])
        return LearnerState(self.deployable(network), stored(working=network, memory=memory))

    def loss(self, logits: Tensor, labels: Tensor, arriving: int) -> Tensor:
        """The first `arriving` samples are the task's, and the others are replayed."""
        return rate_loss(logits, labels)
