"""The same networks written plainly on SpikingJelly and on snnTorch, with each one's usual fast settings."""

import snntorch
import torch
from spikingjelly.activation_based import functional, neuron, surrogate
from torch import nn

from nmcil.models.neuron import TriangleSpike


def spikingjelly_neuron():
    return neuron.LIFNode(
        tau=2.0, decay_input=False, surrogate_function=surrogate.PiecewiseQuadratic(1.0), step_mode="m"
    )


class SnnTorchNeuron(nn.Module):
    def __init__(self):
        super().__init__()
        self.leaky = snntorch.Leaky(0.5, spike_grad=TriangleSpike.apply, reset_mechanism="zero")

    def forward(self, currents):
        membrane, spikes = torch.zeros_like(currents[0]), []
        for current in currents:
            spike, membrane = self.leaky(current, membrane)
            spikes.append(spike)
        return torch.stack(spikes)


class ConvNorm(nn.Sequential):
    """Time is folded into the batch, as both peers advise for layers without state."""

    def __init__(self, inputs, outputs, kernel, stride):
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
        )

    def forward(self, x):
        return super().forward(x.flatten(0, 1)).unflatten(0, x.shape[:2])


class Block(nn.Module):
    def __init__(self, inputs, stage, make_neuron):
        super().__init__()
        self.main = nn.Sequential(
            ConvNorm(inputs, stage.hidden, 3, stage.stride),
            make_neuron(),
            ConvNorm(stage.hidden, stage.channels, 3, 1),
        )
        self.shortcut = (
            ConvNorm(inputs, stage.channels, 1, stage.stride) if stage.projection else nn.Identity()
        )
        self.neuron = make_neuron()

    def forward(self, x):
        return self.neuron(self.main(x) + self.shortcut(x))


class PeerExtractor(nn.Module):
    """A ResNet of this layout. Like ours, it computes the first convolution once for a static image."""

    def __init__(self, layout, make_neuron, steps):
        super().__init__()
        stem, *blocks = layout.stages
        self.steps = steps
        self.stem = ConvNorm(layout.input_shape[0], stem.channels, 3, stem.stride)
        self.rest = nn.Sequential(
            make_neuron(),
            *(
                Block(before.channels, stage, make_neuron)
                for before, stage in zip(layout.stages, blocks, strict=False)
            ),
        )

    def forward(self, images):
        currents = self.stem(images[None])
        features = self.rest(currents.expand(self.steps, *currents.shape[1:])).mean((3, 4))
        functional.reset_net(self)
        return features
