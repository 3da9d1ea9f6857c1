"""The settings of BDT-SMT and its variants."""

from typing import Literal

from nmcil.config.settings import Share
from nmcil.methods.er_settings import ReplaySettings


class BdtSmtSettings(ReplaySettings):
    plastic_model: bool = True
    plastic_frequency: Share = 1.0
    stable_frequency: Share = 0.9
    backward_momentum: Share = 0.99
    plastic_momentum: Share | None = None
    forward_transport: bool = True
    forward_momentum: Share = 0.99
    transported_share: Share = 1 / 3
    importance: Literal["si", "ewc", "mas"] = "si"
