"""Experience replay (Riemer et al., ICLR 2019): every batch is joined by one from a reservoir."""

import torch
from torch import Tensor

from nmcil.methods.learner import Knowledge, Learner, stored
from nmcil.methods.losses import rate_loss
from nmcil.methods.reservoir import Reservoir


class ExperienceReplay(Learner):
    def learn(self) -> Knowledge:
        settings, session = self.settings, self.session
        network, memory = self.fixed_network(), Reservoir.of(self)

        def loss(inputs: Tensor, labels: Tensor) -> Tensor:
            return rate_loss(network(inputs), labels)

        descent = session.descent(network)
        for epoch in session.epochs("training", [network, memory, descent.optimizer]):
            for progress, batch in epoch.batches(len(self.y), settings.batch_size):
                inputs, rows = session.my_inputs(self.x, batch)
                replayed, slots = session.my_inputs(memory.x, memory.draw(settings.replay_batch_size))
                labels = torch.cat([self.y[rows], memory.y[slots]])
                descent.step(progress, loss, torch.cat([inputs, replayed]), labels)
                memory.offer(self.x[batch], self.y[batch])
        return Knowledge(self.deployable(network), stored(working=network, memory=memory))
