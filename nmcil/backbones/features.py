"""What stands between a frozen backbone and a closed-form classifier."""

import torch
from torch import Tensor

from export.model import INPUT, OUTPUT, Dense, Graph, Neuron, Pool, Sum
from export.model.rounding import round_to_bits, round_to_step, weight_step
from nmcil.execution.extractor import Extractor

RANDOM_BITS = 5
SPREAD = 3  # the deviations of a random neuron's input that its spikes span
OFFSET = 0.5  # and how many of them its mean input is above zero


def stage_names(graph: Graph) -> list[str]:
    """A pretrained backbone's last neurons of each stage."""
    return [name for name in graph.neurons if name.startswith("stage")]


@torch.no_grad()
def with_feature_layer(
    backbone: Graph, steps: int, samples: Tensor, random_features: int, max_spikes: int
) -> Graph:
    """The backbone, pooled if it ends in a map of stages, and then through `random_features` random neurons.

    Those take input from the last two stages, each feature standardised on these preprocessed samples. In a
    wider, random space, classes are easier for a linear classifier to separate.
    """
    graph, stages = Graph(backbone.shapes[INPUT]), stage_names(backbone)[-2:]
    last = graph.include(backbone, "", INPUT)
    sources = [graph.add(f"{name}_mean", Pool("sum"), name) for name in stages] or [last]
    if not random_features:
        return graph.finish(sources[-1])

    module, wanted = Extractor(backbone, steps).to(samples.device).eval(), stages or [OUTPUT]
    batches = [
        {n: v.flatten(2, -2).sum(2) if stages else v for n, v in module.activity(batch) if n in wanted}
        for batch in samples.split(16)
    ]
    inputs = [torch.cat([batch[name].mean(0) for batch in batches]).cpu() for name in wanted]
    weights = [
        torch.randn(random_features, x.shape[1])
        / (x.var(0, correction=0) + 0.1 * x.var(0, correction=0).mean() + 1e-9).sqrt()
        for x in inputs
    ]

    def currents(weights: list[Tensor]) -> Tensor:
        return torch.cat(inputs, 1) @ torch.cat(weights, 1).T

    deviation = max_spikes / SPREAD
    gain = deviation / (float(currents(weights).var(0, correction=0).mean().sqrt()) or 1)
    weights = [round_to_bits(gain * weight, RANDOM_BITS) for weight in weights]
    bias = round_to_step(
        0.5 + OFFSET * deviation - currents(weights).mean(0), max(2**-8, weight_step(weights[0], RANDOM_BITS))
    )
    layers = [Dense(weight.numpy(), None if index else bias.numpy()) for index, weight in enumerate(weights)]
    drives = [
        graph.add(f"random{index}", *pair) for index, pair in enumerate(zip(layers, sources, strict=True), 1)
    ]
    total = graph.add("random_sum", Sum(), *drives) if len(drives) > 1 else drives[0]
    return graph.finish(graph.add("random_lif", Neuron(max_spikes=max_spikes), total))
