"""Removing channels, which takes their neurons and their synapses with them."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from nmcil.models.layer import Layer
from nmcil.models.network import Extractor, Network, linear


@dataclass
class ChannelGroup:
    """Channels that must go together: identity shortcuts tie the outputs of several layers."""

    producers: list[Layer]
    consumers: list[Layer] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.producers[0].weight)


def channel_groups(extractor: Extractor) -> list[ChannelGroup]:
    """All the extractor's groups. The last one is its features, which the classifier also consumes."""
    inner, trunk = [], [ChannelGroup([extractor.units[0].first])]
    for unit in extractor.units[1:]:
        trunk[-1].consumers.append(unit.first)
        if unit.second is None:
            trunk.append(ChannelGroup([unit.first]))
            continue
        inner.append(ChannelGroup([unit.first], [unit.second]))
        if unit.shortcut is None:
            trunk[-1].producers.append(unit.second)
        else:
            trunk[-1].consumers.append(unit.shortcut)
            trunk.append(ChannelGroup([unit.second, unit.shortcut]))
    return inner + trunk


def feature_columns(network: Network) -> list[Tensor]:
    """Each extractor's columns of the classifier."""
    counts = [extractor.feature_count for extractor in network.extractors]
    return list(torch.arange(sum(counts)).split(counts))


def channel_gradients(network: Network) -> list[list[Tensor]]:
    """By extractor and group, how the last loss would change, to first order, as each channel is turned up."""

    def by_input(weight: Tensor) -> Tensor:
        assert weight.grad is not None
        return (weight.detach() * weight.grad).transpose(0, 1).flatten(1).sum(1).cpu()

    effects = []
    for extractor, columns in zip(network.extractors, feature_columns(network), strict=True):
        groups = channel_groups(extractor)
        effects.append([sum((by_input(c.weight) for c in g.consumers), torch.zeros(g.size)) for g in groups])
        effects[-1][-1] += by_input(network.classifier.weight)[columns]
    return effects


def keep_channels(network: Network, kept: list[list[Tensor]]) -> None:
    """Cuts the network down, in place, to these channel indices by extractor and group."""
    columns = [own[groups[-1]] for own, groups in zip(feature_columns(network), kept, strict=True)]
    network.classifier = linear(network.classifier.weight[:, torch.cat(columns)], network.classifier.bias)
    for extractor, indices in zip(network.extractors, kept, strict=True):
        for group, channels in zip(channel_groups(extractor), indices, strict=True):
            for layer in group.producers:
                _keep_outputs(layer, channels)
            for layer in group.consumers:
                layer.weight = nn.Parameter(layer.weight.detach()[:, channels])
        stages = tuple(
            replace(
                stage,
                channels=len((unit.second or unit.first).weight),
                hidden=stage.hidden and len(unit.first.weight),
            )
            for stage, unit in zip(extractor.layout.stages, extractor.units, strict=True)
        )
        extractor.layout, extractor.feature_count = (
            replace(extractor.layout, stages=stages),
            stages[-1].channels,
        )


def _keep_outputs(layer: Layer, channels: Tensor) -> None:
    for module in layer.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(parameter.detach()[channels]))
    if norm := layer.norm:
        norm.running_mean, norm.running_var = norm.running_mean[channels], norm.running_var[channels]
        norm.num_features = len(channels)
