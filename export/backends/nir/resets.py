"""A reset that a NIR file may have lost."""

import nir
import numpy as np

from export.model.metadata import DT
from hw_sim.graph.extensions import RESETTING
from hw_sim.graph.flat import FlatGraph


def lost_reset(network: FlatGraph) -> str | None:
    """A warning, if the graph looks like snnTorch's or Sinabs'. Both write a reset to zero whatever theirs is."""
    writers = {_likely_writer(node.op) for node in network.nodes if isinstance(node.op, RESETTING)}
    if len(writers) != 1 or None in writers:
        return None
    return (
        f"This graph may be from {writers.pop()}, whose neurons reset by subtraction unless told otherwise. NIR "
        "cannot say so, and they are read as resetting to zero. If yours subtract, these results are another "
        "network's: pass --reset subtract (in Python, reset='subtract')."
    )


def _likely_writer(op: nir.NIRNode) -> str | None:
    if np.any(op.v_reset) or np.any(getattr(op, "v_leak", 0)):
        return None
    if isinstance(op, nir.IF):
        return "Sinabs" if np.all(op.r == 1) else None
    tau = op.tau if isinstance(op, nir.LIF) else op.tau_mem
    return "snnTorch" if np.allclose(op.r, tau / DT) else None
