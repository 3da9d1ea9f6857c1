"""NIR graphs built by hand, for the simulator's tests and benchmarks."""

import itertools
from math import prod

import nir
import numpy as np

DT = 1e-4
JUST_UNDER_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def full(shape, value):
    return np.full(shape, value, np.float32)


def lif(shape):
    """u = u / 2 + x, firing at u >= 1, as exports write it."""
    zero = full(shape, 0)
    return nir.LIF(full(shape, 2 * DT), full(shape, 1), zero, full(shape, JUST_UNDER_HALF), zero)


def chain(shape, *nodes):
    """The nodes in a row, called n0, n1 and so on, with nothing checked."""
    named = {"input": nir.Input(np.array(shape)), **{f"n{i}": node for i, node in enumerate(nodes)}}
    named["output"] = nir.Output(None)
    names = list(named)
    return nir.NIRGraph(named, list(itertools.pairwise(names)), type_check=False)


class Builder:
    """Adds nodes with random weights on a grid, so that float32 sums are exact in any order."""

    def __init__(self, shape, seed=0, grid=256, zeros=0.0, biases=True):
        self.rng, self.grid, self.zeros, self.biases = np.random.default_rng(seed), grid, zeros, biases
        self.nodes, self.edges, self.shapes = (
            {"input": nir.Input(np.array(shape))},
            [],
            {"input": tuple(shape)},
        )

    def add(self, node, shape, *sources):
        name = f"{len(self.nodes):03}_{type(node).__name__.lower()}"
        self.nodes[name], self.shapes[name] = node, tuple(shape)
        self.edges += [(source, name) for source in sources]
        return name

    def weights(self, *shape, gain=2.5):
        values = self.rng.standard_normal(shape, np.float32) * np.float32(gain / prod(shape[1:]) ** 0.5)
        if self.zeros:
            values *= self.rng.random(shape) >= self.zeros
        return np.round(values * self.grid) / self.grid if self.grid else values

    def bias(self, size):
        return self.weights(size, gain=0.25 * self.biases)

    def conv(self, source, channels, kernel=3, stride=1, padding=1, dilation=1, groups=1, weight=None):
        inputs, *sides = self.shapes[source]
        kernel, stride, padding, dilation = (
            np.broadcast_to(v, 2) for v in (kernel, stride, padding, dilation)
        )
        weight = self.weights(channels, inputs // groups, *kernel) if weight is None else weight
        bias = self.bias(channels) * weight.any()
        node = nir.Conv2d(tuple(sides), weight, stride.copy(), padding.copy(), dilation.copy(), groups, bias)
        sides = (sides + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        return self.add(node, (channels, *sides.tolist()), source)

    def affine(self, source, size):
        return self.add(
            nir.Affine(self.weights(size, *self.shapes[source]), self.bias(size)), (size,), source
        )

    def lif(self, *sources):
        return self.add(lif(self.shapes[sources[0]]), self.shapes[sources[0]], *sources)

    def pool(self, source, kind=nir.SumPool2d, kernel=2, stride=2, padding=0):
        channels, *sides = self.shapes[source]
        sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        return self.add(
            kind(*(np.array([v, v]) for v in (kernel, stride, padding))), (channels, *sides), source
        )

    def flatten(self, *sources):
        shape = self.shapes[sources[0]]
        return self.add(nir.Flatten(np.array(shape), -len(shape), -1), (prod(shape),), *sources)

    def link(self, source, target):
        """An all-zero convolution, which only tells an importer what to run first."""
        channels, side, _ = self.shapes[next(a for a, b in self.edges if b == target)]
        gap = side - self.shapes[source][1]
        weight = full((channels, self.shapes[source][0], 1 + gap % 2, 1 + gap % 2), 0)
        self.edges.append(
            (self.conv(source, channels, 1 + gap % 2, padding=(gap + 1) // 2, weight=weight), target)
        )

    def block(self, source, channels, stride, links=False):
        first = self.conv(source, channels, stride=stride)
        shortcut = source
        if stride > 1 or channels != self.shapes[source][0]:
            shortcut = self.conv(source, channels, kernel=1, stride=stride, padding=0)
            if links:
                self.link(shortcut, first)
        return self.lif(self.conv(self.lif(first), channels), shortcut)

    def finish(self, source):
        nodes = self.nodes | {"output": nir.Output(np.array(self.shapes[source]))}
        return nir.NIRGraph(nodes, [*self.edges, (source, "output")], type_check=False)


def resnet(width, blocks=(1, 1, 1), shape=(3, 32, 32), extractors=1, classes=10, links=True, **settings):
    """A residual network in the form of an export. ResNet-19 has width 128 and blocks (3, 3, 2)."""
    net, shares = Builder(shape, **settings), []
    for _ in range(extractors):
        stem = net.conv("input", width)
        if shares and links:
            net.link(shares[-1], stem)
        last = net.lif(stem)
        for stage, count in enumerate(blocks):
            for index in range(count):
                last = net.block(last, width * 2**stage, 2 if stage and not index else 1, links)
        channels, side, _ = net.shapes[last]
        averaging = np.tile(net.weights(classes, channels, 1, 1) / side**2, (1, 1, side, side))
        shares.append(net.conv(last, classes, side, padding=0, weight=averaging))
    return net.finish(net.flatten(*shares))


def mlp(sizes, **settings):
    net, last = Builder(sizes[:1], **settings), "input"
    for size in sizes[1:]:
        last = net.lif(net.affine(last, size))
    return net.finish(last)


def random_graph(seed, pools=(nir.SumPool2d, nir.AvgPool2d), largest=11):
    """Odd sizes, strides, padding, dilation, groups, zero weights, pools and shortcuts."""
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(1, 5)), *rng.integers(5, largest, 2).tolist())
    net, last = (
        Builder(shape, seed, grid=16, zeros=rng.choice([0, 0.3, 0.8]), biases=rng.random() < 0.5),
        "input",
    )
    for _ in range(rng.integers(1, 4)):
        channels, *sides = net.shapes[last]
        kind, outputs = rng.integers(5), int(rng.integers(1, 12))
        if kind == 0:
            last = net.block(last, channels, 1)
        elif kind == 1:
            last = net.block(last, outputs, 2, links=sides[0] == sides[1])
        elif kind == 2 and min(sides) > 2:
            pool = {
                "kind": pools[rng.integers(len(pools))],
                "stride": rng.integers(1, 3),
                "padding": rng.integers(2),
            }
            if rng.random() < 0.5:
                last = net.lif(net.conv(net.pool(last, **pool), outputs))
            else:
                last = net.lif(net.pool(net.conv(last, outputs), **pool))
        else:
            dilation, padding = rng.integers(1, 3, 2), rng.integers(0, 3, 2)
            kernel = np.minimum(rng.integers(1, 5, 2), (sides + 2 * padding - 1) // dilation + 1)
            groups = 2 if channels % 2 == 0 and rng.random() < 0.5 else 1
            last = net.conv(last, outputs * groups, kernel, rng.integers(1, 4, 2), padding, dilation, groups)
            last = net.lif(last)
    last = net.affine(net.flatten(last), int(rng.integers(1, 20)))
    return net.finish(net.lif(last) if rng.random() < 0.7 else last)


def random_events(graph, samples, steps, rate=0.3, most=1, seed=0):
    rng, shape = np.random.default_rng(seed), (samples, steps, *graph.nodes["input"].input_type["input"])
    return ((rng.random(shape) < rate) * rng.integers(1, most + 1, shape)).astype(np.uint8)


def random_images(graph, samples, seed=0):
    shape = (samples, *graph.nodes["input"].input_type["input"])
    return (np.round(np.random.default_rng(seed).standard_normal(shape) * 256) / 256).astype(np.float32)
