"""Fine-tuning: each task's samples alone. The lower bound, since nothing holds the old classes."""

from torch import Tensor

from nmcil.methods.learner import Knowledge, Learner, stored
from nmcil.methods.losses import rate_loss
from nmcil.models.network import Network


class Finetune(Learner):
    def learn(self) -> Knowledge:
        network = self.fixed_network()
        self.descend(network)
        return Knowledge(self.deployable(network), stored(working=network))

    def descend(self, network: Network) -> None:
        def loss(inputs: Tensor, labels: Tensor) -> Tensor:
            return rate_loss(network(inputs), labels)

        descent = self.session.descent(network)
        for epoch in self.session.epochs("training", [network, descent.optimizer]):
            for progress, batch in epoch.batches(len(self.y), self.settings.batch_size):
                inputs, batch = self.session.my_inputs(self.x, batch)
                descent.step(progress, loss, inputs, self.y[batch])
