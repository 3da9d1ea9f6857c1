"""Joint training: after each task, a new network on all the samples so far. The upper bound."""

from nmcil.methods.finetune import Finetune
from nmcil.methods.learner import LearnerState


class Joint(Finetune):
    def learn(self) -> LearnerState:
        self.add_exemplars()
        self.before = None
        network = self.fixed_network()
        self.descend(network)
        return LearnerState(self.deployable(network), {"memory.x": self.x, "memory.y": self.y})
