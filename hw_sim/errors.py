"""The error that users are meant to read."""


class InputError(ValueError):
    """A graph, an input or a target cannot be used. The message names the cause and the fix."""
