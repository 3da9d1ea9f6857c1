"""Running a specification in xylosim, the maker's own simulator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from export.backends.xylo.specification import Specification
from export.model.trace import Trace

HIDDEN = "hidden"


def in_xylosim(given: Specification) -> Callable[[np.ndarray], Trace]:
    """From counts [samples, steps, inputs] to the outputs' voltages and the hidden spikes."""
    from xylosim.v2 import XyloLayer, XyloSynapse

    def synapses(weights: np.ndarray) -> list[list[Any]]:
        rows = np.atleast_3d(weights)
        return [[XyloSynapse(*at, row[tuple(at)]) for at in np.argwhere(row)] for row in rows]

    # A layer only points at its synapses, so they must outlive its run.
    entering, recurrent, leaving = (synapses(given[f"weights_{name}"]) for name in ("in", "rec", "out"))
    hidden, outputs = len(recurrent), len(given["threshold_out"])
    sizes = {"bias": hidden, "bias_out": outputs}
    biases = {key: given.get(key, np.zeros(size, int)).tolist() for key, size in sizes.items()}

    def run(counts: np.ndarray) -> Trace:
        voltages, spikes = [], []
        for sample in counts:
            layer = XyloLayer(
                synapses_in=entering,
                synapses_rec=recurrent,
                synapses_out=[[]] * (hidden - len(leaving)) + leaving,
                aliases=[[]] * hidden,
                has_bias=any(biases["bias"] + biases["bias_out"]),
                weight_shift_inp=int(given.get("weight_shift_in", 0)),
                weight_shift_rec=int(given.get("weight_shift_rec", 0)),
                weight_shift_out=0,
                dash_syns=given["dash_syn"][:, None].tolist(),
                dash_syns_out=given["dash_syn_out"][:, None].tolist(),
                name="nmcil",
                **biases,
                **{
                    key: given[key].tolist()
                    for key in ("threshold", "threshold_out", "dash_mem", "dash_mem_out")
                },
            )
            layer.evolve(sample.tolist())
            voltages.append(np.transpose(layer.rec_v_mem_out))
            spikes.append(np.array(layer.rec_recurrent_spikes, np.uint8))
        return Trace(np.array(voltages, np.float32), {HIDDEN: np.stack(spikes)})

    return run
