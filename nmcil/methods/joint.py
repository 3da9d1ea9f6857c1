"""Joint training: after each task, a new network on all the samples so far. The upper bound."""

import torch

from nmcil.methods.finetune import Finetune
from nmcil.methods.learner import LearnerState


class Joint(Finetune):
    def learn(self) -> LearnerState:
        self.require_exemplars()
        if self.before and (earlier := self.before.exemplars()):
            self.x, self.y = torch.cat([earlier[0], self.x]), torch.cat([earlier[1], self.y])
        self.before = None
        network = self.fixed_network()
        self.descend(network)
        return LearnerState(self.deployable(network), {"memory.x": self.x, "memory.y": self.y})
