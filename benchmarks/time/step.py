"""One training step of `recurrent`, against the same network in snnTorch and a lighter one in SpikingJelly.

Each peer applies its input synapses and batch norm to all steps at once, as its manual advises, and is timed in
both precisions. SpikingJelly has no neuron with learnt constants of its own, so it learns one decay a layer.
"""

import argparse
import statistics
import time

import snntorch
import torch
from spikingjelly.activation_based import functional, neuron
from torch import nn

from benchmarks.measure import print_table, ratio
from nmcil.backbones.builder import Builder
from nmcil.backbones.recurrent import LAYERS, recurrent
from nmcil.config.settings import Settings
from nmcil.execution.extractor import Extractor

STEPS, BANDS, WIDTH, CLASSES = 100, 32, 128, 17


class SnnTorchLoop(nn.Module):
    def __init__(self):
        super().__init__()
        decays = torch.full((WIDTH,), 0.3), torch.full((WIDTH,), 0.7)
        self.neurons = snntorch.RSynaptic(
            *decays, linear_features=WIDTH, learn_alpha=True, learn_beta=True, reset_mechanism="zero"
        )

    def forward(self, currents):
        state, spikes = [torch.zeros_like(currents[0]) for _ in range(3)], []
        for current in currents:
            state = self.neurons(current, *state)
            spikes.append(state[0])
        return torch.stack(spikes)


class SpikingJellyLoop(nn.Module):
    def __init__(self):
        super().__init__()
        self.neurons = neuron.ParametricLIFNode(decay_input=False)
        self.feedback = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, currents):
        functional.reset_net(self)
        spikes = [torch.zeros_like(currents[0])]
        for current in currents:
            spikes.append(self.neurons(current + self.feedback(spikes[-1])))
        return torch.stack(spikes[1:])


class Peer(nn.Module):
    def __init__(self, loop):
        super().__init__()
        sizes = [BANDS] + [WIDTH] * (LAYERS - 1)
        self.inputs = nn.ModuleList(
            nn.Sequential(nn.Linear(size, WIDTH, bias=False), nn.BatchNorm1d(WIDTH)) for size in sizes
        )
        self.loops = nn.ModuleList(loop() for _ in sizes)

    def forward(self, frames):
        x = frames.transpose(0, 1)
        for synapses, loop in zip(self.inputs, self.loops, strict=True):
            x = loop(synapses(x.flatten(0, 1)).unflatten(0, x.shape[:2]))
        return x


def ours():
    return Extractor(recurrent(Builder((BANDS,), Settings(width=WIDTH))), STEPS)


NETWORKS = {
    "nmcil": ours,
    "snnTorch": lambda: Peer(SnnTorchLoop),
    "SpikingJelly": lambda: Peer(SpikingJellyLoop),
}


def timed_step(network, batch, bfloat16):
    """A function that takes one step of AdamW, and gives its milliseconds of processor time."""
    head, frames, labels = (
        nn.Linear(WIDTH, CLASSES),
        torch.randn(batch, STEPS, BANDS),
        torch.arange(batch) % CLASSES,
    )
    optimiser = torch.optim.AdamW([*network.parameters(), *head.parameters()], 1e-4, fused=True)

    def step():
        start = time.process_time()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = nn.functional.cross_entropy(head(network(frames).mean(0)), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return 1000 * (time.process_time() - start)

    step()
    return step


def row(batch, rounds):
    """Each contender in its faster precision."""
    steps = {
        (name, half): timed_step(make(), batch, half)
        for name, make in NETWORKS.items()
        for half in (False, True)
    }
    times = dict(
        zip(
            steps,
            zip(*([step() for step in steps.values()] for _ in range(rounds)), strict=True),
            strict=True,
        )
    )
    own, *peers = (min(times[name, False], times[name, True], key=statistics.median) for name in NETWORKS)
    cells = [
        f"{statistics.median(times[name, False]):.1f} / {statistics.median(times[name, True]):.1f}"
        for name in NETWORKS
    ]
    return batch, *cells, ratio(min(peers, key=statistics.median), own)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[32, 64])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    headings = ["Batch", *(f"{name}, ms in float32 / bfloat16" for name in NETWORKS), "Speed-up"]
    print_table(headings, (row(batch, options.rounds) for batch in options.batch))
