"""The full Loihi model beside SANA-FE: the same networks, cores and input, under SANA-FE's step rules.

    python -m benchmarks.performance.sanafe_peer

SANA-FE runs one sample with its quickest timing model, and the time to build its network is left out. We run
many, and our time includes checking, mapping and routing. The speeds are synaptic operations a second. We get
NUMBA_NUM_THREADS threads, and SANA-FE that many or one, whichever is quicker.
"""

import argparse
import statistics

import numba
from support.chips import list_projections, load_into_sanafe, our_mapping
from support.dense import set_firing_rate
from support.graphs import DT, Builder, mlp, random_events

import hw_sim
from benchmarks.measure import interleaved, print_table, ratio

STEPS, SAMPLES, RATE = 32, 512, 0.1


def convolutional(side, channels, stride, residual=False):
    """The layers or blocks after the first have the stride."""
    net = Builder((2, side, side), grid=64)
    last = net.lif(net.conv("input", channels[0]))
    for count in channels[1:]:
        last = net.block(last, count, stride) if residual else net.lif(net.conv(last, count, stride=stride))
    return net.finish(net.lif(net.affine(net.flatten(last), 10)))


def compare(graph, rounds):
    loihi, threads = hw_sim.load_target("loihi"), numba.config.NUMBA_NUM_THREADS
    events = random_events(graph, SAMPLES, STEPS, RATE)
    set_firing_rate(graph, events[:2], RATE)

    def ours(inputs):
        return hw_sim.profile(graph, [inputs], dt=DT, targets=[loihi], step_rules="sanafe")

    one = ours(events[:1])
    estimate = one.targets["loihi"]
    chip_steps = round(one.per_sample["neuron_updates"] / sum(layer["neurons"] for layer in one.layers))
    # A chip cannot be rewound, so its input is the same sample again and again.
    runs = 1 + 2 * (rounds + 1)
    repeated = events[0, [step % chip_steps % STEPS for step in range(runs * chip_steps)]]
    repeated[[step % chip_steps >= STEPS for step in range(len(repeated))]] = 0
    chip = load_into_sanafe(graph, list_projections(graph), *our_mapping(graph, loihi), repeated > 0)
    results = {count: [] for count in (1, threads)}

    def theirs(count):
        results[count].append(chip.sim(chip_steps, timing_model="simple", processing_threads=count))

    theirs(1)
    first = results[1][0]
    work = {count: lambda count=count: theirs(count) for count in results}
    seconds = interleaved({"hw_sim": lambda: ours(events)} | work, rounds)
    operations = ours(events).per_sample["synaptic_ops"] * SAMPLES
    our_pace = [time / operations for time in seconds["hw_sim"]]
    paces = (
        [t / r["spikes"] for t, r in zip(seconds[n], results[n][-rounds:], strict=True)] for n in results
    )
    their_pace = min(paces, key=statistics.median)
    return [
        estimate["cores"],
        f"{sum(n for event, n in estimate['events'].items() if 'synapse' in event):,.0f} / {first['spikes']:,}",
        f"{estimate['events']['packet']:,.0f} / {first['packets_sent']:,}",
        f"{estimate['energy_j'] / first['energy']['total']:.6f}",
        f"{estimate['latency_s'] / first['sim_time']:.6f}",
        f"{1e-6 / statistics.median(our_pace):,.0f} / {1e-6 / statistics.median(their_pace):.1f}",
        ratio(their_pace, our_pace),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    graphs = {
        "convolutional, 32-64 channels, stride 2": convolutional(16, (32, 64), 2),
        "convolutional, 64-128 channels, stride 1": convolutional(8, (64, 128), 1),
        "convolutional, 128-256 channels, stride 2": convolutional(8, (128, 256), 2),
        "residual, 32-32 channels": convolutional(16, (32, 32), 2, residual=True),
        "dense": mlp([784, 512, 256, 10], grid=32),
    }
    rows = [[name, *compare(graph, rounds)] for name, graph in graphs.items()]
    print(f"\nThreads: {numba.config.NUMBA_NUM_THREADS}. Pairs and ratios are hw_sim / SANA-FE.\n")
    headings = ["Network", "Cores", "Operations", "Packets", "Energy", "Time", "Million operations/s"]
    print_table([*headings, "Times as fast"], rows)
