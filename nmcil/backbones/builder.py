"""What a backbone builds its graph with."""

import itertools
import math
import re
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from export.model import INPUT, Conv, Dense, Graph, Neuron, Node, Norm, Pool, Shape, Sum
from export.model.checks import check_ranges, is_whole
from export.model.nodes import Pair
from hw_sim.errors import InputError, unknown
from nmcil.config.settings import Settings

_NEURON_SETTINGS = [field.name for field in fields(Neuron)]
_USED_BY = {"relu": ["kind"], "integrator": ["kind", "decay", "synaptic_decay", "floor"]}


class Builder:
    """Each method adds nodes after the node `x`, and gives the name of the last. Start from `input`.

    Weights are drawn from torch's generator. Whatever is not given comes from the run's `settings`.
    `samples` are a few preprocessed ones of the first task, to calibrate on.
    """

    input = INPUT

    def __init__(self, input_shape: Shape, settings: Settings, samples: Tensor | None = None) -> None:
        self.settings, self._graph = settings, Graph(input_shape)
        self.samples = torch.empty(0, *input_shape) if samples is None else samples

    def shape(self, x: str) -> Shape:
        """Of one sample in one step, channels first."""
        if not (isinstance(x, str) and x in self._graph.nodes):
            raise InputError(f"There is no node {x!r}. Give `net.input`, or what a method of `net` returned.")
        return self._graph.shapes[x]

    def conv(
        self,
        x: str,
        channels: int,
        kernel: int | Pair = 3,
        stride: int | Pair = 1,
        padding: int | Pair | None = None,
        *,
        norm: bool | None = None,
        bias: bool = True,
        name: str = "conv",
    ) -> str:
        """A convolution, by default padded by kernel // 2. Batch norm, if it follows, stands in for the bias."""
        if len(self.shape(x)) != 3:
            raise InputError(
                f"{self.settings.backbone} needs images, and these are vectors. Use the backbone mlp."
                if len(self.shape(INPUT)) != 3
                else f"A convolution takes a map, and '{x}' is a vector. Put it before the dense layers."
            )
        rows, columns = _pair("kernel", kernel, 1)
        padding = (rows // 2, columns // 2) if padding is None else padding
        sliding = _pair("stride", stride, 1), _pair("padding", padding, 0)
        shape = _count("channels", channels), self.shape(x)[0], rows, columns
        return self._synapses(name, x, shape, norm, bias, lambda w, b: Conv(w, b, *sliding))

    def dense(self, x: str, size: int, *, norm: bool | None = None, bias: bool = True) -> str:
        shape = _count("size", size), math.prod(self.shape(x))
        return self._synapses("dense", x, shape, norm, bias, Dense)

    def neurons(self, x: str, **changes: Any) -> str:
        """The run's neuron, with any of its settings changed, as in `max_spikes=3`."""
        kind = str(changes.get("kind"))
        for name in changes:
            if name not in _NEURON_SETTINGS:
                raise unknown("setting of a neuron", name, _NEURON_SETTINGS)
            if name not in _USED_BY.get(kind, _NEURON_SETTINGS):
                raise InputError(f"A neuron of the kind {kind} has no {name}. Leave it out.")
        changes = {
            name: each.item() if isinstance(each, np.generic) else each for name, each in changes.items()
        }
        neuron = replace(self.settings.neuron_node(), **changes)
        return self.add(str(neuron.kind), neuron, x)

    def pool(
        self,
        x: str,
        kind: Literal["sum", "avg", "max"],
        kernel: int | Pair | None = None,
        stride: int | Pair | None = None,
        padding: int | Pair = 0,
    ) -> str:
        """Without a kernel, over the whole map. The stride is by default the kernel."""
        window = None if kernel is None else _pair("kernel", kernel, 1)
        strides = (window or (1, 1)) if stride is None else _pair("stride", stride, 1)
        return self.add("pool", Pool(kind, window, strides, _pair("padding", padding, 0)), x)

    def sum(self, *xs: str) -> str:
        return self.add("sum", Sum(), *xs)

    def output(self, x: str) -> Graph:
        """The finished graph. Its features are the values of `x`."""
        self.shape(x)  # refuses what is not a node
        return self._graph.finish(x)

    def add(self, role: str, node: Node, *sources: str) -> str:
        """Names a node by its role and by the layer of neurons that it leads to, as in conv2."""
        if not re.fullmatch(r"[\w -]*", str(role)):
            raise InputError(f"A layer cannot be called {role!r}. Use letters, digits and underscores.")
        for source in sources:
            self.shape(source)  # refuses what is not a node
        if isinstance(node, Neuron):
            try:
                check_ranges(node)
            except ValueError as error:
                raise InputError(f"A layer of neurons cannot be added: {error}.") from None
        name = f"{role}{len(self._graph.neurons) + 1}"
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        return self._graph.add(next(free for free in names if free not in self._graph.nodes), node, *sources)

    def _synapses(
        self, role: str, x: str, shape: Shape, norm: bool | None, bias: bool, make: Callable[..., Node]
    ) -> str:
        if norm not in (None, True, False) or bias not in (None, True, False):
            raise InputError(f"A layer's norm and bias are True or False, not {norm!r} and {bias!r}.")
        zeros, ones = np.zeros(shape[0], np.float32), np.ones(shape[0], np.float32)
        if not (self.settings.batch_norm if norm is None else norm):
            weight = nn.init.xavier_uniform_(torch.empty(shape)).numpy()
            return self.add(role, make(weight, zeros if bias else None), x)
        name = self.add(role, make(nn.init.kaiming_uniform_(torch.empty(shape), a=5**0.5).numpy(), None), x)
        return self._graph.add(f"{name}.norm", Norm(ones, zeros, zeros, ones, np.array(0)), name)


def _count(name: str, value: int) -> int:
    if not is_whole(value, 1):
        raise InputError(f"A layer's {name} must be a whole number from 1, not {value!r}.")
    return int(value)


def _pair(name: str, value: int | Pair, least: int) -> Pair:
    """One number stands for both the rows and the columns."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(is_whole(each, least) for each in pair):
        raise InputError(f"A layer's {name} must be one or two whole numbers from {least}, not {value!r}.")
    return int(pair[0]), int(pair[1])
