"""Integer weights with a power-of-two scale, which float32 holds and adds exactly."""

import math

from torch import Tensor


def weight_step(weight: Tensor, bits: int) -> float:
    """The smallest power of two at which every weight fits a signed integer of `bits` bits."""
    largest = float(weight.detach().abs().max())
    return 2.0 ** math.ceil(math.log2(largest / (2 ** (bits - 1) - 1))) if largest else 1.0


def round_to_bits(weight: Tensor, bits: int) -> Tensor:
    """The weights rounded to whole steps. Gradients pass straight through."""
    step = weight_step(weight, bits)
    return (weight.detach() / step).round() * step + (weight - weight.detach())
