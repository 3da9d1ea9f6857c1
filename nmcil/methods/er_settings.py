"""The settings of experience replay, and of the methods that build on it."""

from nmcil.config.settings import Amount, Count, Settings


class ReplaySettings(Settings):
    replay_batch_size: Count = 32
    consistency_weight: Amount = 0.15
    replay_label_weight: Amount = 1.0
