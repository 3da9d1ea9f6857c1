"""Telling the user of a reset that a NIR file may have lost."""

import logging

import nir
import numpy as np

from export.metadata import DT, Header
from hw_sim.graph.extensions import RESETTING, subtracts
from hw_sim.graph.network import Network


def warn_of_lost_reset(network: Network, header: Header | None) -> None:
    """snnTorch and Sinabs subtract by default, and write a reset to zero either way."""
    neurons = [node.op for node in network.nodes if isinstance(node.op, RESETTING)]
    if header or any(map(subtracts, neurons)):
        return
    writers = {_likely_writer(op) for op in neurons}
    if len(writers) == 1 and (writer := writers.pop()):
        logging.getLogger("nmcil").warning(
            "This graph may be from %s, whose neurons reset by subtraction unless told otherwise. NIR cannot say "
            "so, and they are read as resetting to zero. If yours subtract, these results are another "
            "network's: pass --reset subtract (in Python, reset='subtract').",
            writer,
        )


def _likely_writer(op: nir.NIRNode) -> str | None:
    if np.any(op.v_reset) or np.any(getattr(op, "v_leak", 0)):
        return None
    if isinstance(op, nir.IF):
        return "Sinabs" if np.all(op.r == 1) else None
    tau = op.tau if isinstance(op, nir.LIF) else op.tau_mem
    return "snnTorch" if np.allclose(op.r, tau / DT) else None
