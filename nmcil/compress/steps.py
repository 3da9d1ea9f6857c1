"""The ways to make a network cheaper.

A step gets a copy of the network and the share of its cost to keep. It returns the cut one, or None where
it has nothing left to cut. `load` prices any network by the target's own model.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from export.model import INPUT
from nmcil.compress.channels import channel_gradients, channel_groups, keep_channels, keep_extractors
from nmcil.compress.distiller import Distiller
from nmcil.execution.network import Network, linear
from nmcil.methods.ridge_sums import RidgeSums

Load = Callable[[Network], float]
Step = Callable[[Network, float, Distiller, Load], Network | None]

IMPORTANCE_BATCHES = 16  # of 8 views: small, since the gradients of a large batch cancel
REGRESSION_VIEWS, REGRESSION_PENALTY = 1024, 1e-3


def fewer_extractors(network: Network, keep: float, distiller: Distiller, load: Load) -> Network | None:
    """Drops the extractors whose logits the others' features can best stand in for, by least squares."""
    if len(network.extractors) == 1:
        return None
    features = distiller.features(network, distiller.training_views[:REGRESSION_VIEWS])
    logits, columns = network.classifier(features).detach(), network.feature_columns()
    loads = [load(keep_extractors(network, [index])) for index in range(len(columns))]

    def refit(indices: list[int]) -> tuple[float, nn.Linear]:
        x, y = features[:, torch.cat([columns[index] for index in indices])], logits
        if not distiller.has_bias:  # samples that are symmetric about zero leave none
            x, y = torch.cat([x, -x]), torch.cat([y, -y])
        sums = RidgeSums(x.shape[1], x.device)
        sums.add(x, y, x.new_ones(len(x)).double())
        solution = sums.solve(REGRESSION_PENALTY)
        head = linear(solution.weight.float(), solution.bias.float() * distiller.has_bias)
        return (solution.outputs(x) - y).square().mean().item(), head

    kept = list(range(len(columns)))
    while len(kept) == len(columns) or (len(kept) > 1 and sum(loads[i] for i in kept) > keep * sum(loads)):
        error = refit(kept)[0]
        kept.remove(min(kept, key=lambda i: (refit([k for k in kept if k != i])[0] - error) / loads[i]))
    return Network([network.extractors[index] for index in kept], refit(kept)[1])


def fewer_steps(network: Network, keep: float, distiller: Distiller, load: Load) -> Network | None:
    """Only for a static input: otherwise the steps are the frames."""
    if network.time_steps == 1 or distiller.inputs.form.frames:
        return None
    steps = max(1, math.floor(network.time_steps * keep))
    for extractor in network.extractors:
        extractor.time_steps = steps
    return network


def fewer_channels(network: Network, keep: float, distiller: Distiller, load: Load) -> Network | None:
    """Removes the channels that matter least for what they cost, and at most half of any layer."""
    importance, prices = _channel_importance(network, distiller), _channel_prices(network, distiller, load)
    masks = [[torch.ones(len(group), dtype=torch.bool) for group in groups] for groups in importance]
    candidates = [
        (float(scores[channel]) / price, price, mask, int(channel))
        for by_group in zip(importance, prices, masks, strict=True)
        for scores, price, mask in zip(*by_group, strict=True)
        for channel in scores.argsort()[: len(scores) // 2]
    ]
    if not candidates:
        return None
    # A synapse is priced at both its ends, so the savings compound rather than add up.
    to_save = -math.log(keep) * load(network)
    for _, price, mask, channel in sorted(candidates, key=lambda candidate: candidate[0]):
        mask[channel], to_save = False, to_save - price
        if to_save <= 0:
            break
    return keep_channels(network, [[mask.nonzero()[:, 0] for mask in groups] for groups in masks])


def sparser_weights(network: Network, keep: float, distiller: Distiller, load: Load) -> Network | None:
    """Zeroes the smallest weights of every layer that receives spikes."""
    takes_analog = distiller.inputs.form.kind == "analog" and not network.trunk
    for extractor in network.extractors:
        for name, layer in extractor.synapses.items():
            if takes_analog and extractor.sources[name] == (INPUT,):
                continue
            weight, sizes = layer.weight.detach(), layer.folded()[0].detach().abs()
            if count := int(keep * int(weight.count_nonzero())):
                weight.mul_(sizes >= sizes.flatten().topk(count).values[-1])
    return network


def less_firing(network: Network, keep: float, distiller: Distiller, load: Load) -> Network | None:
    """Lowers the hidden neurons' biases. The penalty in recovery then holds the lower rate."""
    for extractor in network.extractors:
        for name, neuron in list(extractor.neurons.items())[:-1]:
            while name != INPUT and name not in extractor.layers:  # back to the synapses that drive them
                name = extractor.sources[name][0]
            layer = extractor.synapses.get(name)
            if layer and (bias := layer.norm.bias if layer.norm else layer.bias) is not None:
                bias.detach().add_(0.5 * math.log(keep) * float(np.mean(neuron.threshold)))
    return network


STEPS: dict[str, Step] = {
    "fewer steps": fewer_steps,
    "fewer extractors": fewer_extractors,
    "fewer channels": fewer_channels,
    "sparser weights": sparser_weights,
    "less firing": less_firing,
}
GRADUAL_STEPS = STEPS.keys() - {"fewer steps"}  # those that can be tried again with a smaller cut


def _channel_importance(network: Network, distiller: Distiller) -> list[list[Tensor]]:
    """The squared first-order change of the loss if a channel fell silent (Molchanov et al., CVPR 2019)."""
    network.eval().requires_grad_()
    batches = []
    for _ in range(IMPORTANCE_BATCHES):
        batch = distiller.draw(8)
        network.zero_grad()
        distiller.loss(network(distiller.view(batch)).mean(0), batch).backward()
        batches.append(channel_gradients(network))
    return [
        [torch.stack(effects).square().sum(0) for effects in zip(*groups, strict=True)]
        for groups in zip(*batches, strict=True)
    ]


def _channel_prices(network: Network, distiller: Distiller, load: Load) -> list[list[float]]:
    """What a channel of each group costs, from pricing its extractor with half of that group gone."""
    prices: list[list[float]] = []
    for index, extractor in enumerate(network.extractors):
        sizes, whole = (
            [group.size for group in channel_groups(extractor)],
            load(keep_extractors(network, [index])),
        )
        prices.append([])
        for halved, size in enumerate(sizes):
            kept = [torch.arange(0, n, 2 if g == halved else 1) for g, n in enumerate(sizes)]
            trial = keep_channels(keep_extractors(network, [index]), [kept])
            distiller.recalibrate(trial)
            prices[-1].append(max(whole - load(trial), 0.01 * whole) / max(1, size // 2))
    return prices
