"""One NIR node: its parameters checked, its shapes worked out."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from math import prod

import nir
import numpy as np

from hw_sim.errors import InputError
from hw_sim.graph.extensions import MaxPool2d, Neuron
from hw_sim.graph.geometry import Grid, Window
from hw_sim.graph.limits import MAX_EVENTS, MAX_NODE_LINKS, MAX_NODE_VALUES, MAX_NODE_WEIGHTS, check_limit

Shape = tuple[int, ...]

CONVOLUTIONS = (nir.Conv1d, nir.Conv2d)
MATRICES = (nir.Affine, nir.Linear)
POOLS = (nir.SumPool2d, nir.AvgPool2d, MaxPool2d)
SPIKING = (nir.IF, nir.LIF, nir.CubaLIF, nir.Threshold)
NEURONS = (*SPIKING, nir.I, nir.LI, nir.CubaLI, Neuron)
WIRES = (nir.Input, nir.Output, nir.Flatten, nir.ir.graph.Identity)
ELEMENTWISE = (*NEURONS, nir.Scale, nir.Delay)
_CLAMP = "snnTorch writes such a one for a learnt beta or alpha from 1 up, so clamp those to 0.999 and export again"
_NEURON_TYPES = {"lif": "LIF", "relu": "ReLU", "integrator": "LI", "quantiser": "Quantiser"}


@dataclass(eq=False)
class Node:
    """A node of a flat network. What its sources send is summed."""

    name: str
    op: nir.NIRNode
    input_shape: Shape
    shape: Shape = ()
    windows: tuple[Window, ...] = ()  # along rows and columns, for convolutions and pools
    sources: list["Node"] = field(default_factory=list, repr=False)
    late_sources: list["Node"] = field(default_factory=list, repr=False)  # arrive one step later
    input_grid: Grid = Grid(1, 1, 1)  # noqa: RUF009
    grid: Grid = Grid(1, 1, 1)  # noqa: RUF009
    all_weights: int = 0  # zeros too, with groups written out
    ranges: dict[str, tuple[float, float]] = field(
        default_factory=dict, repr=False
    )  # of each checked parameter

    def __post_init__(self) -> None:
        if isinstance(self.op, CONVOLUTIONS):
            self._fit_convolution()
        elif isinstance(self.op, POOLS):
            self._fit_pool()
        elif isinstance(self.op, MATRICES):
            self._fit_matrix()
        elif isinstance(self.op, Neuron):
            self._fit_neuron(self.op)
        elif isinstance(self.op, ELEMENTWISE):
            self._fit_elementwise()
        elif isinstance(self.op, WIRES):
            self._fit_wire()
        else:
            raise self.error("is not a node type of NIR 1.0.8. Export the network without it")
        check_limit(f"the size of node {self.name!r}", self.size, MAX_NODE_VALUES)

    @property
    def type(self) -> str:
        return _NEURON_TYPES.get(getattr(self.op, "kind", ""), type(self.op).__name__)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def neurons(self) -> int:
        return self.size if isinstance(self.op, NEURONS) else 0

    @property
    def spiking(self) -> bool:
        return self.max_spikes > 0

    @cached_property
    def max_spikes(self) -> int:
        """The most spikes that one of its neurons sends in a step."""
        if isinstance(self.op, Neuron):
            return int(self.op.max_spikes) if self.op.kind == "lif" else 0
        return int(isinstance(self.op, SPIKING))

    @property
    def weight(self) -> np.ndarray | None:
        weight = getattr(self.op, "scale", getattr(self.op, "weight", None))
        return None if weight is None else np.asarray(weight)

    @cached_property
    def weights(self) -> int:
        """How many of its weights are not zero."""
        if self.weight is None:
            return 0
        distinct = _unrepeated(self.weight)
        return int(np.count_nonzero(distinct != 0)) * (self.weight.size // distinct.size)

    @property
    def depthwise(self) -> bool:
        """Whether it is a convolution in which each of several channels reads only its own."""
        if not isinstance(self.op, CONVOLUTIONS):
            return False
        return 1 < int(self.op.groups) == self.grid.channels == self.input_grid.channels

    @cached_property
    def silent(self) -> bool:
        """Whether it sends zero whatever it is given."""
        factors = (self.ranges[name] for name in ("weight", "scale", "bias") if name in self.ranges)
        return self.weight is not None and all(each == (0, 0) for each in factors)

    def values(self, parameter: str) -> np.ndarray:
        """An elementwise parameter as float32 [size]."""
        values = np.asarray(getattr(self.op, parameter), np.float32)
        if values.size not in (1, self.size):
            values = np.broadcast_to(values, self.shape)
        return np.broadcast_to(values.reshape(-1), self.size)

    def constants(self, parameter: str) -> np.ndarray:
        """The same, but a single value if all are equal."""
        lowest, highest = self.ranges[parameter]
        return np.array([lowest], np.float32) if lowest == highest else self.values(parameter)

    def kernel(self) -> np.ndarray:
        """The weights as [output channels, input channels, row taps, column taps], groups written out.

        A matrix is a kernel that covers the whole of its input's grid.
        """
        weight = np.asarray(self.op.weight)
        if isinstance(self.op, MATRICES):
            groups, taps = prod(weight.shape[:-2]), self.input_grid[:2]
        else:
            groups, taps = int(self.op.groups), (self.windows[0].taps, self.windows[1].taps)
        if groups > 1:
            blocks = weight.reshape(groups, self.grid.channels // groups, -1)
            weight = np.zeros((groups, blocks.shape[1], groups, blocks.shape[2]), np.float32)
            weight[np.arange(groups), :, np.arange(groups)] = blocks
        return weight.reshape(self.grid.channels, self.input_grid.channels, *taps)

    def error(self, fault: str) -> InputError:
        return InputError(f"Node {self.name!r} ({self.type}) {fault}.")

    def expect(self, shape: Shape) -> None:
        """Refuse an input of another shape. Leading axes of length one, a batch of one, do not matter."""
        if _squeezed(shape) != _squeezed(self.input_shape):
            raise self.error(
                f"has mismatched shapes: it needs {shape} and is given {self.input_shape}. "
                "Correct the node or its edges"
            )

    def _array(self, parameter: str) -> np.ndarray:
        values = np.asarray(getattr(self.op, parameter))
        if values.dtype.kind not in "biuf" or not values.size:
            raise self.error(f"has no numbers in its {parameter}. Export the network again")
        largest, distinct = float(np.finfo(np.float32).max), _unrepeated(values)
        lowest, highest = self.ranges[parameter] = float(distinct.min()), float(distinct.max())
        if not (-largest <= lowest and highest <= largest):
            raise self.error(f"has NaN or infinite values in its {parameter}. Check how it was trained")
        return values

    def _per_axis(self, parameter: str, axes: int, least: int) -> list[int]:
        values = np.asarray(getattr(self.op, parameter)).flat[:4].tolist()
        are_whole = (isinstance(value, int | float) and least <= value and value % 1 == 0 for value in values)
        if len(values) not in (1, axes) or not all(are_whole):
            raise self.error(f"needs whole numbers from {least} as its {parameter}, not {values}")
        return [int(value) for value in values] * (axes // len(values))

    def _count_weights(self, count: int) -> None:
        check_limit(f"the number of weights in {self.name!r}", count, MAX_NODE_WEIGHTS)
        self.all_weights = count

    def _check_bias(self, outputs: int) -> None:
        if getattr(self.op, "bias", None) is not None and self._array("bias").size != outputs:
            raise self.error(f"has mismatched shapes: {outputs} outputs and {np.size(self.op.bias)} biases")

    def _slide(self, channels: int, taps: list[int], dilations: list[int]) -> None:
        axes, op = len(taps), self.op
        named = op.padding if isinstance(op.padding, str) else None
        paddings = [0] * axes if named else self._per_axis("padding", axes, 0)
        windows = []
        for inputs, tap, stride, dilation, padding in zip(
            self.input_shape[-axes:],
            taps,
            self._per_axis("stride", axes, 1),
            dilations,
            paddings,
            strict=True,
        ):
            span = dilation * (tap - 1)
            if named == "same" and stride > 1:
                raise self.error("has 'same' padding with a stride, which is ambiguous. Give it in numbers")
            total = span if named == "same" else 2 * padding
            outputs = (inputs + total - span - 1) // stride + 1
            if outputs < 1:
                raise self.error(
                    f"has mismatched shapes: its window is larger than its input {self.input_shape}"
                )
            check_limit(
                f"the reach of node {self.name!r}", max(outputs * tap, stride, dilation), MAX_NODE_VALUES
            )
            windows.append(Window(inputs, outputs, tap, stride, dilation, total // 2))
        self.shape = (channels, *(window.outputs for window in windows))
        self.windows = rows, columns = (Window(1, 1), *windows)[-2:]
        links = rows.outputs * min(rows.taps, rows.inputs) * columns.inputs
        check_limit(f"the reach of node {self.name!r}", links, MAX_NODE_LINKS)

    def _map_shape(self, axes: int) -> Shape:
        """The input's shape as channels and `axes` spatial axes."""
        shape = ((1,) * axes + self.input_shape)[-axes - 1 :]
        if len(self.input_shape) <= axes or prod(shape) != prod(self.input_shape):
            raise self.error(
                f"has mismatched shapes: it needs {axes + 1} axes and is given {self.input_shape}"
            )
        return shape

    def _fit_convolution(self) -> None:
        axes = 1 if isinstance(self.op, nir.Conv1d) else 2
        weight, (groups,) = self._array("weight"), self._per_axis("groups", 1, 1)
        if weight.ndim != axes + 2 or len(weight) % groups:
            raise self.error(f"has mismatched shapes: a weight of {weight.shape} in {groups} group(s)")
        self._count_weights(weight.size * groups)
        spatial = self._map_shape(axes)[1:]
        if self.op.input_shape is not None:
            spatial = tuple(self._per_axis("input_shape", axes, 1))
        self.expect((weight.shape[1] * groups, *spatial))
        self._check_bias(len(weight))
        self._slide(len(weight), list(weight.shape[2:]), self._per_axis("dilation", axes, 1))

    def _fit_pool(self) -> None:
        self._slide(self._map_shape(2)[0], self._per_axis("kernel_size", 2, 1), [1, 1])
        if isinstance(self.op, MaxPool2d) and any(window.padding >= window.taps for window in self.windows):
            raise self.error("has windows that hold only padding. Use less of it")

    def _fit_matrix(self) -> None:
        weight = self._array("weight")
        *groups, outputs, inputs = weight.shape
        self._count_weights(weight.size * prod(groups))
        self.expect((*groups, inputs))
        self.shape = (*groups, outputs)
        self._check_bias(self.size)

    def _fit_neuron(self, op: Neuron) -> None:
        self.shape = declared_shape(self.name, op) or self.input_shape
        self.expect(self.shape)
        for name in [
            "decay",
            "synaptic_decay",
            "threshold",
            "max_spikes",
            *([] if op.floor is None else ["floor"]),
        ]:
            if self._array(name).shape not in ((), () if name in ("max_spikes", "floor") else self.shape):
                raise self.error(f"has mismatched shapes: its {name} is {np.shape(getattr(op, name))}")
        resets = ("zero", "subtract", "delayed") if np.all(op.decay) else ("zero", "subtract")
        demands = {
            "kind": (op.kind in _NEURON_TYPES, "lif, relu, integrator or quantiser"),
            "ceiling": (op.ceiling > 0 if op.ceiling is not None else op.kind != "quantiser", "above 0"),
            "reset": (op.reset in resets, "zero or subtract, or delayed with a decay above 0"),
            "decay": (0 <= np.min(op.decay) <= np.max(op.decay) <= 1, "from 0 to 1"),
            "synaptic_decay": (
                0 <= np.min(op.synaptic_decay) <= np.max(op.synaptic_decay) <= 1,
                "from 0 to 1",
            ),
            "threshold": (np.float32(np.min(op.threshold)) > 0, "above 0"),
            "max_spikes": (1 <= op.max_spikes <= MAX_EVENTS and op.max_spikes % 1 == 0, "a count from 1"),
        }
        for name, (met, demand) in demands.items():
            if not met:
                raise self.error(f"has the {name} {getattr(op, name)!r}. It must be {demand}")

    def _fit_elementwise(self) -> None:
        self.shape = self.input_shape
        for parameter in (item.name for item in fields(self.op) if not item.kw_only):
            values = self._array(parameter)
            if values.size > 1 and not repeats_to(values.shape, self.input_shape):
                self.expect(values.shape)
                self.shape = values.shape
            least = self.ranges[parameter][0]
            if parameter.startswith("tau") and least <= 0:
                raise self.error(
                    f"has a {parameter} of {least:g}. A time constant must be positive. {_CLAMP}"
                )
            if parameter == "delay" and least < 0:
                raise self.error(f"has a delay of {least:g}. A delay cannot be negative")

    def _fit_wire(self) -> None:
        self.shape = declared_shape(self.name, self.op) or self.input_shape
        self.expect(self.shape)
        if isinstance(self.op, nir.Flatten):
            shape, axes = self.shape, len(self.shape)
            (first,), (last,) = self._per_axis("start_dim", 1, -axes), self._per_axis("end_dim", 1, -axes)
            if max(first, last) >= axes or first % axes > last % axes:
                raise self.error(f"cannot flatten axes {first} to {last} of {shape}. NIR has no batch axis")
            first, last = first % axes, last % axes + 1
            self.shape = (*shape[:first], prod(shape[first:last]), *shape[last:])


def declared_shape(name: str, op: nir.NIRNode) -> Shape | None:
    """The input shape that a node states, if it states one."""
    stated = op.input_type.get("input") if isinstance(op.input_type, dict) else op.input_type
    if stated is None:
        return None
    sizes = np.asarray(stated).reshape(-1)
    if sizes.dtype.kind not in "iuf" or len(sizes) > 16 or not np.all((sizes >= 1) & (sizes % 1 == 0)):
        raise InputError(
            f"Node {name!r} has the shape {sizes[:16].tolist()}. Sizes must be whole numbers from 1."
        )
    return tuple(int(size) for size in sizes) or (1,)


def repeats_to(shape: Shape, whole: Shape) -> bool:
    """Whether it is `whole` with some axes of length one, such as one value for each channel."""
    return len(shape) == len(whole) and all(own in (1, size) for own, size in zip(shape, whole, strict=True))


def _unrepeated(values: np.ndarray) -> np.ndarray:
    """Without the axes that broadcasting has only repeated."""
    return values[tuple(slice(None if stride else 1) for stride in values.strides)]


def _squeezed(shape: Shape) -> Shape:
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape
