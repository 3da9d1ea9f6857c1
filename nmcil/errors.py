"""The ways in which a command can stop, beside plain bad input."""

from hw_sim.errors import InputError, Message


class Interrupted(Message, KeyboardInterrupt):
    """Ctrl-C, with a message that says how to go on."""


class UnreachableBudget(InputError):
    """No network was found within the budget. The message says how close one came, and what limits it."""


class OutOfMemory(InputError):
    """A task needs more memory than there is. Its checkpoint is kept."""
