"""A chain of dense layers as Xylo's integers: the arguments of Rockpool's `from_specification`.

The layers become blocks of the chip's one recurrent matrix, in which each hop takes a step. Without biases or
loops that only delays the answer. A sample is followed by `trailing_steps` of silence, in which the answer
arrives and the neurons leak back to rest, since nothing resets them before the next sample.
"""

import numpy as np

from export.backends.backend import Obstacle
from export.backends.chain import Link
from export.model import Dense
from hw_sim.devices.xylo import HIGHEST, MOST_HIDDEN_SPIKES

Specification = dict[str, np.ndarray]
OUTPUT_GAIN, OUTPUT_DECAY = 2, 1 / 2  # of outputs whose current and voltage both halve in each step
TIME_CONSTANTS, MAX_TRAILING_STEPS = 2, 1000  # of silence: for each filter on the way, and in all
_DASHES = {1 - 2.0**-dash: dash for dash in range(16)}  # a leak is a right shift by its dash


def unsuited(link: Link) -> list[Obstacle]:
    """What Xylo cannot compute of a layer, whatever its size."""
    neuron, name = link.neuron, link.neuron_name
    reasons = [
        (link.name, "is a convolution", not isinstance(link.synapses, Dense)),
        (link.pool_name, "is a pool", link.pool is not None),
    ]
    if neuron:
        decays = {neuron.decay, neuron.synaptic_decay}
        reasons += [
            (name, "does not filter its input, as Xylo's neurons do", not neuron.synaptic_decay),
            (name, "decays by another factor than 1/2, 3/4, 7/8 and so on", not decays <= _DASHES.keys()),
            (name, "resets to zero", neuron.reset == "zero"),
            (name, "subtracts its threshold only after the next leak", neuron.reset == "delayed"),
            (name, "has a floor under its membrane", neuron.floor is not None),
            (
                name,
                f"has a max_spikes other than {MOST_HIDDEN_SPIKES}",
                neuron.max_spikes != MOST_HIDDEN_SPIKES,
            ),
        ]
        if neuron.synaptic_decay:
            reasons.append(
                (name, "has a threshold that 16 bits cannot hold", not 1 <= _threshold(link) <= HIGHEST)
            )
    return [Obstacle(node, reason) for node, reason, applies in reasons if applies]


def trailing_steps(links: list[Link]) -> int:
    neurons = [link.neuron for link in links if link.neuron]
    decays = [OUTPUT_DECAY] * 2 + [decay for each in neurons for decay in (each.synaptic_decay, each.decay)]
    return min(
        len(neurons) + round(sum(TIME_CONSTANTS / (1 - decay) for decay in decays)), MAX_TRAILING_STEPS
    )


def logit_scale(links: list[Link]) -> float:
    """What 1 in an output's voltage adds to its logit's sum over the steps."""
    return links[-1].step / OUTPUT_GAIN


def _threshold(link: Link) -> int:
    """The chip's current leaks once before it is used, so it is ours times `synaptic_decay`."""
    assert link.neuron
    return round(link.neuron.threshold * link.neuron.synaptic_decay / link.step)


def specify(links: list[Link]) -> Specification:
    """The weights are not shifted left, which leaves the sums the most room."""
    entering, *between, leaving = (link.weights.T for link in links)
    sizes = [len(link.synapses.weight) for link in links[:-1]]
    ends, outputs = np.cumsum([0, *sizes]), leaving.shape[1]
    recurrent = np.zeros((ends[-1], ends[-1]), np.int8)
    for start, middle, end, block in zip(ends, ends[1:], ends[2:], between, strict=False):
        recurrent[start:middle, middle:end] = block
    neurons = [link.neuron for link in links if link.neuron]
    return {
        "weights_in": entering[:, :, None],
        "weights_rec": recurrent[:, :, None],
        "weights_out": leaving,
        "dash_syn": np.repeat([_DASHES[neuron.synaptic_decay] for neuron in neurons], sizes),
        "dash_mem": np.repeat([_DASHES[neuron.decay] for neuron in neurons], sizes),
        "threshold": np.repeat([_threshold(link) for link in links[:-1]], sizes),
        "dash_syn_out": np.full(outputs, 1),
        "dash_mem_out": np.full(outputs, 1),
        "threshold_out": np.full(outputs, HIGHEST),  # the outputs are read by their voltage, and never fire
    }
