"""DER++ (Buzzega et al., NeurIPS 2020): replay of labels, and of the logits that a sample had on arrival."""

import torch
from torch import Tensor

from nmcil.methods.er_settings import ReplaySettings
from nmcil.methods.learner import Learner, LearnerState, stored
from nmcil.methods.losses import rate_loss
from nmcil.methods.reservoir import Reservoir


class DarkReplay(Learner):
    settings_class = ReplaySettings
    settings: ReplaySettings

    def learn(self) -> LearnerState:
        settings, session = self.settings, self.session
        network, memory = self.fixed_network(), Reservoir.of(self)
        # NaN marks an output that did not exist when the sample was stored.
        past_logits = torch.full((settings.memory, self.outputs), torch.nan, device=self.y.device)
        kept = self.before.state.get("memory.logits") if self.before else None
        if kept is not None and len(kept) <= settings.memory:
            past_logits[: len(kept), : kept.shape[1]] = kept
        memory.register_buffer("logits", past_logits)
        arriving: list[Tensor] = []

        def loss(inputs: Tensor, labels: Tensor) -> Tensor:
            logits = session.meter.scored(network(inputs), labels)
            arriving.append(logits.detach().mean(0))
            total = rate_loss(logits, labels)
            if len(memory):
                replayed, slots = session.my_inputs(memory.x, memory.draw(settings.replay_batch_size))
                drift = (network(replayed).mean(0) - past_logits[slots])[~past_logits[slots].isnan()]
                total = total + settings.consistency_weight * (drift.square().mean() if len(drift) else 0)
                replayed, slots = session.my_inputs(memory.x, memory.draw(settings.replay_batch_size))
                total = total + settings.replay_label_weight * rate_loss(network(replayed), memory.y[slots])
            return total

        optimiser = session.optimiser(network)
        for epoch in session.epochs("training", [network, memory, optimiser]):
            for progress, batch in epoch.batches(len(self.y), settings.batch_size):
                inputs, rows = session.my_inputs(self.x, batch)
                optimiser.step(progress, loss, inputs, self.y[rows])
                taken, sources = memory.offer(self.x[batch], self.y[batch])
                past_logits[taken] = self.processes.whole(arriving.pop(), len(batch))[sources]
        return LearnerState(self.deployable(network), stored(working=network, memory=memory))
