"""What `export` does before it writes for a chip, whose arithmetic is not the run's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from export.backends.bundle import Bundle
from hw_sim.errors import InputError
from nmcil.measuring.answering import own_threshold
from nmcil.measuring.pricing import on_chip, tuning
from nmcil.measuring.samples import choose_samples, logits_of
from nmcil.measuring.trained import Trained

MOST_LOST = 5  # points of accuracy, beyond two standard errors


@dataclass(frozen=True)
class Trial:
    known_threshold: float | None  # in the chip's own logits
    tuning: dict[str, Any]  # for `write`
    accuracy: float  # on the test samples, back to back


def try_on_chip(trained: Trained, backend: type[Bundle]) -> Trial:
    """Refuses a network that would stall the chip, or do much worse there than it did as trained.

    Where a chip takes neurons that are not its own, a loss is to be expected of those, and is only stated.
    """
    tested = choose_samples(trained, trained.run)
    chosen = tuning(backend, trained)
    folder = backend.holding(trained, **chosen)
    stream = on_chip(folder, tested)
    if stream.broken:
        raise InputError(stream.broken[0].remark)
    logits = logits_of(trained, tested), stream.logits
    before, after = (100.0 * (each.argmax(1) == tested.labels) for each in logits)
    lost = (before - after).mean() - 2 * (before - after).std() / np.sqrt(len(tested))
    if lost > MOST_LOST and (trained.run.settings.chip or not backend.takes_other_neurons):
        raise InputError(
            f"On {backend.chip.title()}, with samples back to back, the accuracy would fall from "
            f"{before.mean():.1f}% to {after.mean():.1f}%. {backend.approximations(trained)[0]}. "
            f"Train it again with the preset {backend.chip} and that preset's neuron. If you did, raise epochs."
        )
    return Trial(own_threshold(folder, trained.run), chosen, float(after.mean()))
