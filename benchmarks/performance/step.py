"""One training step of ours beside SpikingJelly's and snnTorch's, on random 32x32 images with T = 4.

Our time follows the spikes, so every layer is first set to fire like a trained network's. The peers' work is
dense, and takes the same time at any rate. On a GPU, SpikingJelly fuses its neuron's steps into one kernel: by
itself in float32, and when asked to in bfloat16.
"""

import argparse
import statistics
from itertools import product

import torch
from spikingjelly.activation_based.precision import PrecisionConfig, prepare_model_for_precision
from torch import nn

from benchmarks.measure import in_new_process, interleaved, print_table, ratio
from benchmarks.performance.peers import PeerExtractor, SnnTorchNeuron, backbone_layout, spikingjelly_neuron
from nmcil.backbones.builder import Builder
from nmcil.config.registry import backbones
from nmcil.config.settings import Settings
from nmcil.execution.extractor import Extractor
from nmcil.execution.kernels.parts import own_threads
from nmcil.loop.optimiser import mixed_precision
from nmcil.methods.losses import tet_loss

STEPS = 4
TRAINED_RATE = 0.22  # of the ResNet that energy_claim.py trains on CIFAR-100
PEERS = {"SpikingJelly": spikingjelly_neuron, "snnTorch": SnnTorchNeuron}
FORMATS = {"": torch.contiguous_format, ", channels last": torch.channels_last}
FUSED = "SpikingJelly, channels last, fused"
NETWORKS = {  # backbone, width, and the batch size on each device
    "narrow": ("resnet8", 16, {"cpu": 64, "cuda": 128}),
    "wide": ("resnet19", 64, {"cpu": 8, "cuda": 64}),
}


@torch.no_grad()
def set_firing_rate(extractor, images, rate):
    """Moves each layer's batch norm until its neurons fire at `rate`."""
    quantile = statistics.NormalDist().inv_cdf
    for _ in range(4):
        for name, spikes in extractor.activity(images[:4]):
            if name in extractor.neurons:
                miss = quantile(rate) - quantile(spikes.float().mean().item())
                extractor.layers[name.replace("lif", "conv")].norm.bias += miss


@torch.no_grad()
def firing_rate(extractor, images):
    layers = [spikes for name, spikes in extractor.activity(images) if name in extractor.neurons]
    return sum(spikes.sum().item() for spikes in layers) / sum(spikes.numel() for spikes in layers)


def training_step(name, precision, layout, batch, device, rate=TRAINED_RATE):
    """A function that takes a step. Its learning rate is zero, which saves no work and keeps the firing rate."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    images, labels = torch.randn(batch, 3, 32, 32, device=device), torch.randint(10, (batch,), device=device)
    if name == "nmcil":
        graph = backbones.find(layout.backbone)(Builder(layout.input_shape, Settings(width=layout.width)))
        extractor = Extractor(graph, STEPS).to(device)
        if rate is not None:
            set_firing_rate(extractor, images, rate)
    else:
        peer = name.partition(",")[0]
        memory_format = FORMATS[name.removeprefix(peer).removesuffix(", fused")]
        extractor = PeerExtractor(layout, PEERS[peer], STEPS).to(device, memory_format=memory_format)
        images = images.to(memory_format=memory_format)
        if name == FUSED:
            prepare_model_for_precision(extractor, device, PrecisionConfig("bf16", neuron_storage="bf16"))
    network = nn.Sequential(extractor, nn.Linear(extractor.feature_count, 10)).to(device)
    optimizer = torch.optim.SGD(network.parameters(), 0.0, momentum=0.9)

    def step():
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = tet_loss(network(images).float(), labels, 1e-3)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()  # waits for a GPU

    if name == "nmcil":
        step = own_threads()(step)  # as in a run
    step.firing_rate = lambda: firing_rate(extractor, images)
    return step


def dense_convolutions(precision, layout, batch, device):
    """Forward and backward of the convolutions alone: the limit of any step that leaves them to torch."""
    dtype, calls = getattr(torch, precision), []
    extractor = PeerExtractor(layout, nn.Identity, STEPS).to(device, dtype, memory_format=torch.channels_last)
    hooks = [
        module.register_forward_hook(lambda conv, inputs, output: calls.append((conv, inputs[0], output)))
        for module in extractor.modules()
        if isinstance(module, nn.Conv2d)
    ]
    with torch.no_grad():
        extractor(torch.randn(batch, 3, 32, 32, device=device, dtype=dtype))
    for hook in hooks:
        hook.remove()

    def step():
        for index, (conv, x, gradient) in enumerate(calls):
            x = x.contiguous(memory_format=torch.channels_last).detach().requires_grad_(index > 0)
            conv(x).backward(gradient)
        return conv.weight.grad.sum().item()

    return step


def one_step(*arguments):
    training_step(*arguments)()


def peak_gb(name, precision, layout, batch, device):
    """Of one step: the GPU's tensors, or all of a new process."""
    arguments = name, precision, layout, batch, device
    if device == "cpu":
        return in_new_process(one_step, *arguments)[2]
    step = training_step(*arguments)
    step()  # the first tries out algorithms
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated() / 2**30


def compare(network, precision, options):
    (backbone, width, batches), device = NETWORKS[network], options.device
    shape = backbone_layout(backbone, width, (3, 32, 32)), options.batch or batches[device], device
    peers = [peer + suffix for peer, suffix in product(PEERS, FORMATS)]
    peers += [FUSED] * ((device, precision) == ("cuda", "bfloat16"))
    steps = {name: training_step(name, precision, *shape, options.rate) for name in ["nmcil", *peers]}
    steps["Dense convolutions alone"] = dense_convolutions(precision, *shape)
    rounds = options.rounds or (3 if (network, device) == ("wide", "cpu") else 11)
    seconds, rate = interleaved(steps, rounds), steps["nmcil"].firing_rate()
    del steps
    best = min(peers, key=lambda name: statistics.median(seconds[name]))
    memory = {name: f"{peak_gb(name, precision, *shape):.2f}" for name in ("nmcil", best) if options.memory}
    where = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{backbone}, width {width}, batch {shape[1]}, {precision}, {rate:.1%} firing, {where}\n")
    rows = [
        [name, f"{1000 * statistics.median(times):.1f}", ratio(seconds[best], times), memory.get(name, "-")]
        for name, times in seconds.items()
    ]
    print_table(["Step", "ms", "Speed over the fastest peer", "Peak GB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--network", action="append", choices=NETWORKS, help="by default, both")
    parser.add_argument(
        "--precision", action="append", choices=["float32", "bfloat16"], help="by default, those in hardware"
    )
    parser.add_argument("--rate", type=float, default=TRAINED_RATE, help="the share of steps with a spike")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    native = ["float32", *["bfloat16"] * mixed_precision(Settings(), torch.device(options.device))]
    for network, precision in product(options.network or NETWORKS, options.precision or native):
        compare(network, precision, options)
