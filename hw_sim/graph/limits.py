"""The largest graphs that we take. Twenty full-width ResNet-19 extractors stay well inside."""

from hw_sim.errors import InputError

MAX_NODES = 20_000
MAX_EDGES = 200_000
MAX_NESTING = 16
MAX_NODE_VALUES = 2**26  # going into or out of one node in one step
MAX_NODE_WEIGHTS = 2**29
MAX_NODE_LINKS = 2**28  # of a window: a row of outputs with a row of inputs, for each column
MAX_VALUES = 2**30  # out of all nodes in one step
MAX_WEIGHTS = 2**31
MAX_NEURONS = 2**28
MAX_BYTES = 2**33  # of all the arrays in a file, unpacked
MAX_OTHER_BYTES = 2**26  # of what is no parameter: text, edges and metadata
MAX_DELAY_STEPS = 2**16
MAX_EVENTS = 2**24  # of one neuron or input in one step: float32 counts exactly up to here


def check_limit(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise InputError(
            f"The graph is too large: {what} is {amount:,}, and the limit is {limit:,}. "
            "Split it, or use a smaller one."
        )
