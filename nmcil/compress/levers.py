"""The ways to make a network cheaper.

A lever gets a copy of the network and the share of its cost to keep. It returns the cut network, or None where
it has nothing left to cut. `load` prices any network by the target's own model.
"""

import math
from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor

from nmcil.compress.channels import channel_gradients, channel_groups, feature_columns, keep_channels
from nmcil.compress.tutor import Tutor
from nmcil.models.network import Network, linear

Load = Callable[[Network], float]
Lever = Callable[[Network, float, Tutor, Load], Network | None]

IMPORTANCE_BATCHES = 16  # of 8 views: small, since the gradients of a large batch cancel
REGRESSION_VIEWS = 1024


def fewer_extractors(network: Network, keep: float, tutor: Tutor, load: Load) -> Network | None:
    """Drops the extractors whose logits the others' features can best stand in for, by least squares."""
    if len(network.extractors) == 1:
        return None
    features = tutor.features(network, tutor.lessons[:REGRESSION_VIEWS])
    logits, columns = network.classifier(features).detach(), feature_columns(network)
    loads = [load(_alone(network, index)) for index in range(len(columns))]

    def refit(indices: list[int]) -> tuple[float, Tensor]:
        return _regress(features[:, torch.cat([columns[index] for index in indices])], logits)

    kept = list(range(len(columns)))
    while len(kept) == len(columns) or (len(kept) > 1 and sum(loads[i] for i in kept) > keep * sum(loads)):
        error = refit(kept)[0]
        kept.remove(min(kept, key=lambda i: (refit([k for k in kept if k != i])[0] - error) / loads[i]))
    solution = refit(kept)[1]
    return Network([network.extractors[index] for index in kept], linear(solution[:-1].T, solution[-1]))


def fewer_steps(network: Network, keep: float, tutor: Tutor, load: Load) -> Network | None:
    """Only for a static input: the steps of event data are its frames."""
    if network.time_steps == 1 or tutor.inputs.form.kind == "events":
        return None
    steps = max(1, math.floor(network.time_steps * keep))
    for extractor in network.extractors:
        extractor.time_steps = steps
    return network


def fewer_channels(network: Network, keep: float, tutor: Tutor, load: Load) -> Network | None:
    """Removes the channels that matter least for what they cost, and at most half of any layer."""
    importance, prices = _channel_importance(network, tutor), _channel_prices(network, tutor, load)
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
    keep_channels(network, [[mask.nonzero()[:, 0] for mask in groups] for groups in masks])
    return network


def sparser_weights(network: Network, keep: float, tutor: Tutor, load: Load) -> Network | None:
    """Zeroes the smallest weights of every layer that receives spikes."""
    for extractor in network.extractors:
        for layer in extractor.layers[tutor.inputs.form.kind == "analog" :]:
            weight, sizes = layer.weight.detach(), layer.folded()[0].detach().abs()
            if count := int(keep * int(weight.count_nonzero())):
                weight.mul_(sizes >= sizes.flatten().topk(count).values[-1])
    return network


def less_firing(network: Network, keep: float, tutor: Tutor, load: Load) -> Network | None:
    """Lowers the hidden neurons' biases. The penalty in recovery then holds the lower rate."""
    for extractor in network.extractors:
        layers = [layer for unit in extractor.units for layer in (unit.first, unit.second) if layer]
        for layer in layers[:-1]:
            bias = layer.norm.bias if layer.norm else layer.bias
            assert bias is not None
            bias.detach().add_(0.5 * math.log(keep) * extractor.neuron.threshold)
    return network


LEVERS: dict[str, Lever] = {
    "fewer steps": fewer_steps,
    "fewer extractors": fewer_extractors,
    "fewer channels": fewer_channels,
    "sparser weights": sparser_weights,
    "less firing": less_firing,
}
EASABLE = LEVERS.keys() - {"fewer steps"}  # a gentler pull gives another network


def _alone(network: Network, index: int) -> Network:
    head = network.classifier
    return Network(
        [network.extractors[index]], linear(head.weight[:, feature_columns(network)[index]], head.bias)
    )


def _regress(features: Tensor, logits: Tensor) -> tuple[float, Tensor]:
    """Ridge regression: the mean squared error, and the weights [features + 1, classes] with the bias last."""
    design = torch.cat([features, features.new_ones(len(features), 1)], dim=1).double()
    gram = design.T @ design
    gram.diagonal().add_(1e-3 * gram.diagonal().mean())
    solution = torch.linalg.solve(gram, design.T @ logits.double())
    return (design @ solution - logits).square().mean().item(), solution.float()


def _channel_importance(network: Network, tutor: Tutor) -> list[list[Tensor]]:
    """The squared first-order change of the loss if a channel fell silent (Molchanov et al., CVPR 2019)."""
    network.eval().requires_grad_()
    batches = []
    for _ in range(IMPORTANCE_BATCHES):
        batch = tutor.draw()[:8]
        network.zero_grad()
        tutor.loss(network(tutor.view(batch)).mean(0), batch).backward()
        batches.append(channel_gradients(network))
    return [
        [torch.stack(effects).square().sum(0) for effects in zip(*groups, strict=True)]
        for groups in zip(*batches, strict=True)
    ]


def _channel_prices(network: Network, tutor: Tutor, load: Load) -> list[list[float]]:
    """What a channel of each group costs, from pricing its extractor with half of that group gone."""
    prices: list[list[float]] = []
    for index, extractor in enumerate(network.extractors):
        sizes, whole = [group.size for group in channel_groups(extractor)], load(_alone(network, index))
        prices.append([])
        for halved, size in enumerate(sizes):
            trial = deepcopy(_alone(network, index))
            keep_channels(trial, [[torch.arange(0, n, 2 if g == halved else 1) for g, n in enumerate(sizes)]])
            tutor.settle(trial)
            prices[-1].append(max(whole - load(trial), 0.01 * whole) / max(1, size // 2))
    return prices
