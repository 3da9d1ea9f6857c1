"""hw_sim beside NeuroBench, SpikingJelly's counter and a dense torch pass that counts nothing.

    python -m benchmarks.performance.simulator [--plot FILE.png] [--scaling] [--narrow]

Everyone gets NUMBA_NUM_THREADS threads (by default, all cores). The networks have random weights, with
thresholds set for the stated firing rate. The peers run a channels-last torch network with time folded into
the batch and the first layer computed once; the last column is SpikingJelly's own import of the same graph.
Its counter gives synaptic operations alone. Our times include checking and arranging the graph.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import nir
import numba
from support.graphs import DT, random_images, resnet

import hw_sim
from benchmarks.measure import in_new_process, interleaved, print_table, ratio

STEPS = 4
NETWORKS = {  # width, blocks, samples, the peers' batch size
    "resnet8, width 16": (16, (1, 1, 1), 192, 16),
    "resnet8, width 64": (64, (1, 1, 1), 32, 4),
    "resnet19, width 128": (128, (3, 3, 2), 6, 2),
}
PEERS = ("Dense pass", "NeuroBench", "SpikingJelly's counter", "The same on its own NIR import")
RATES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


def contenders(width, blocks, samples, batch, rate):
    import torch
    from neurobench.benchmarks import Benchmark
    from neurobench.metrics.workload import SynapticOperations
    from neurobench.models import TorchModel
    from spikingjelly.activation_based import nir_exchange, op_counter
    from support.dense import DenseNetwork, set_firing_rate

    torch.set_num_threads(numba.config.NUMBA_NUM_THREADS)
    graph = resnet(width, blocks, links=False, grid=None)
    images = random_images(graph, samples)
    set_firing_rate(graph, images[:2], rate, STEPS)
    batches = torch.tensor(images).split(batch)
    plain, hooked = (DenseNetwork(graph, STEPS).to(memory_format=torch.channels_last) for _ in range(2))

    @torch.no_grad()
    def dense():
        for inputs in batches:
            plain(inputs)

    def neurobench():
        loader = torch.utils.data.DataLoader([(image, 0) for image in torch.tensor(images)], batch)
        Benchmark(TorchModel(hooked), loader, [], [], [[], [SynapticOperations]]).run(quiet=True)

    def spikingjelly():
        with op_counter.DispatchCounterMode([op_counter.SynOpCounter()], strict=False):
            dense()

    imported = nir_exchange.import_from_nir(nir.NIRGraph(graph.nodes, graph.edges), dt=DT, step_mode="m")

    @torch.no_grad()
    def spikingjelly_from_nir():
        with op_counter.DispatchCounterMode([op_counter.SynOpCounter()], strict=False):
            for inputs in batches:
                imported(inputs.expand(STEPS, *inputs.shape))

    def ours():
        return hw_sim.profile(graph, [images], dt=DT, steps=STEPS)

    peers = dense, neurobench, spikingjelly, spikingjelly_from_nir
    return {"hw_sim": ours} | dict(zip(PEERS, peers, strict=True))


def against_peers(rounds, networks):
    rows = []
    for name, settings in networks:
        work = contenders(*settings, rate=0.1)
        seconds, result = interleaved(work, rounds), work["hw_sim"]()
        ours = seconds.pop("hw_sim")
        speed = result.per_sample["synaptic_ops"] * result.samples / statistics.median(ours)
        rows.append([name, result.samples, f"{speed / 1e9:.1f}", *(ratio(s, ours) for s in seconds.values())])
    print("How many times as fast hw_sim is at 10% firing: the median of the rounds, and their range.\n")
    print_table(["Network", "Samples", "Billion operations/s", *PEERS], rows)


def against_firing_rate(rounds, plot):
    name, (width, blocks, samples, batch) = list(NETWORKS.items())[1]
    rows, milliseconds = [], {"hw_sim": [], "Dense pass": []}
    for rate in RATES:
        work = contenders(width, blocks, samples, batch, rate)
        seconds = interleaved({key: work[key] for key in milliseconds}, rounds)
        for key, times in milliseconds.items():
            times.append(1000 * statistics.median(seconds[key]) / samples)
        latest = (f"{times[-1]:.1f}" for times in milliseconds.values())
        rows.append([f"{rate:.0%}", *latest, ratio(seconds["Dense pass"], seconds["hw_sim"])])
    print(f"{name}, against the firing rate.\n")
    print_table(["Firing rate", "hw_sim, ms a sample", "Dense pass, ms", "Times as fast"], rows)
    if plot:
        draw(name, milliseconds, plot)


def draw(name, milliseconds, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, times in zip(
        ("hw_sim, with counts", "dense torch, without"), milliseconds.values(), strict=True
    ):
        axes.plot([100 * rate for rate in RATES], times, marker="o", label=label)
    axes.set(xlabel="Firing rate (%)", ylabel="Milliseconds a sample", title=f"{name}, {STEPS} steps")
    axes.set(xlim=0, ylim=0)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)


def write_resnet(path, width, blocks, extractors):
    graph = resnet(width, blocks, extractors=extractors, classes=10 * extractors, grid=None)
    nir.write(path, graph, compression="lzf")


def profile_file(path, samples, batch):
    graph = hw_sim.read_graph(path)
    batches = (random_images(graph, batch, seed) for seed in range(samples // batch))
    result = hw_sim.profile(graph, batches, dt=DT, steps=STEPS, targets=["loihi", "cmos45"])
    return sum(layer["weights"] for layer in result.layers)


def scaling():
    cases = [
        ("resnet8, width 16", (16, (1, 1, 1), 1), (1000, 10_000), 100),
        ("resnet19, width 128, ten extractors", (128, (3, 3, 2), 10), (4,), 4),
    ]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "network.nir"
        for name, shape, sample_counts, batch in cases:
            in_new_process(write_resnet, path, *shape)
            for samples in sample_counts:
                weights, seconds, peak = in_new_process(profile_file, path, samples, batch)
                rows.append([name, f"{weights:,}", f"{samples:,}", f"{seconds:.1f}", f"{peak:.2f}"])
    print("Reading a file and profiling it on loihi and cmos45, in a new process.\n")
    print_table(["Network", "Weights", "Samples", "Seconds", "Peak memory, GB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="where to save the plot of time against firing rate")
    parser.add_argument(
        "--scaling", action="store_true", help="measure more samples and a huge network instead"
    )
    parser.add_argument("--narrow", action="store_true", help="compare on the narrowest network alone")
    arguments = parser.parse_args()
    print(f"Threads: {numba.config.NUMBA_NUM_THREADS}\n")
    if arguments.scaling:
        scaling()
    elif arguments.narrow:
        against_peers(arguments.rounds, list(NETWORKS.items())[:1])
    else:
        against_peers(arguments.rounds, NETWORKS.items())
        against_firing_rate(arguments.rounds, arguments.plot)
