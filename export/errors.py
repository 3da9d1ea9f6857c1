"""Bad input as one kind of error, whichever package found it."""

from collections.abc import Iterator
from contextlib import contextmanager

import hw_sim
import nmcil


class SimulatorInputError(hw_sim.InputError, nmcil.InputError):
    """The simulator's refusal, for callers who catch either package's error."""


@contextmanager
def one_kind_of_error() -> Iterator[None]:
    try:
        yield
    except hw_sim.InputError as error:
        raise SimulatorInputError(error.cause, error.advice).with_traceback(error.__traceback__) from None
