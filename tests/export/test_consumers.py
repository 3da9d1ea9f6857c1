"""Every kind of network computes the same in all five consumers."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.networks import (
    BACKBONES,
    backbones,
    event_format,
    image_format,
    on_grid,
    random_network,
    raw_samples,
    save_run,
)

import nmcil
from export.backends import OnnxFile
from export.model import Neuron
from export.model.storing import serialise_graph
from export.model.trace import Batch
from export.passes import lower
from export.passes.rounding import round_weights
from nmcil import InputError
from nmcil.backbones.resnet import block
from nmcil.execution.extractor import Extractor
from nmcil.measuring.trained import Trained

FIVE = ["snnTorch", "Norse", "SpikingJelly", "hw_sim", "onnxruntime"]


def verified(run, format, **options):
    result = nmcil.verify(nmcil.export(run, format, **options)["files"][0]["path"])
    assert result["run"] == str(run.path)
    assert result["passed"], result
    return result["consumers"]


def assert_identical_in_all_five(run, **options):
    consumers = verified(run, "nir", **options) | verified(run, "onnx", **options)
    assert {name: consumer["identical"] for name, consumer in consumers.items()} == dict.fromkeys(FIVE, True)
    assert all(consumers[name]["spikes"] > 0 for name in FIVE[:4])


@pytest.mark.parametrize("extractors", [1, 3])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_grid_of_256ths_matches_bit_for_bit(tmp_path, backbone, extractors):
    form = image_format(step=1 / 256)
    network = on_grid(random_network(backbones(backbone, form, extractors, width=2), form))
    assert_identical_in_all_five(save_run(tmp_path / "run", network, form))


channels, strides = st.integers(1, 5), st.integers(1, 3)


stages = st.lists(st.tuples(st.booleans(), channels, strides), max_size=3)


def uneven(stages, net):
    """Channels and strides as pruning might leave them."""
    x = net.neurons(net.conv(net.input, 3))
    for residual, width, stride in stages:
        x = block(net, x, width, stride) if residual else net.neurons(net.conv(x, width, stride=stride))
    return net.output(net.pool(x, "avg"))


@settings(max_examples=12)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 11), st.integers(1, 11)),
    extractors=st.lists(st.tuples(stages, st.booleans()), min_size=1, max_size=3),
    steps=st.integers(1, 5),
    events=st.booleans(),
)
def test_pruned_networks_of_8_bits_match_bit_for_bit(tmp_path_factory, shape, extractors, steps, events):
    form = event_format(shape, steps) if events else image_format(shape)
    builders = [backbones(partial(uneven, each), form, batch_norm=norm)[0] for each, norm in extractors]
    network = random_network(builders, form, steps=steps)
    for layer in network.layers:
        layer.weight.data *= torch.rand_like(layer.weight) < 0.7
    assert_identical_in_all_five(save_run(tmp_path_factory.mktemp("run"), network, form), bits=8)


@pytest.mark.parametrize(
    ("backbone", "form", "neuron"),
    [
        ("resnet8", image_format((3, 9, 14)), Neuron(decay=0.9, threshold=0.7)),
        ("convnet", event_format(), Neuron(decay=0.25, threshold=1.5)),
        ("mlp", image_format((7,)), Neuron(threshold=0.3)),
        ("mlp", event_format(), Neuron()),
    ],
)
def test_other_inputs_and_neurons_agree(tmp_path, backbone, form, neuron):
    run = save_run(tmp_path / "run", random_network(backbones(backbone, form, 2), form, neuron), form)
    consumers = [*verified(run, "nir").values(), *verified(run, "onnx").values()]
    consumers += verified(run, "onnx", streaming=True).values()
    assert max(consumer["largest_error"] for consumer in consumers) < 1e-5


def test_ties_fire_everywhere_with_a_decay_that_float32_rounds(tmp_path):
    form = event_format()
    network = random_network(backbones("convnet", form, width=8), form, Neuron(decay=0.9))
    assert_identical_in_all_five(save_run(tmp_path / "run", network, form, samples=64), bits=4)


@pytest.mark.parametrize("streaming", [False, True])
def test_relu_goes_to_onnx_alone(tmp_path, streaming):
    form = image_format()
    run = save_run(
        tmp_path / "run", random_network(backbones("resnet8", form), form, Neuron("relu"), 1), form
    )
    assert verified(run, "onnx", streaming=streaming)["onnxruntime"]["largest_error"] < 1e-4
    with pytest.raises(InputError, match="'e1_relu1' is a relu neuron"):
        nmcil.export(run, "nir")


def test_dense_and_convolutional_extractors_work_together(tmp_path):
    form = image_format()
    network = random_network(backbones("mlp", form) + backbones("convnet", form), form)
    assert_identical_in_all_five(save_run(tmp_path / "run", network, form), bits=8)


def test_the_reference_is_the_networks_own_forward_pass(run):
    x = run.input.preprocess(run.test_samples().x)
    expected = run.network()(torch.from_numpy(x)).detach().transpose(0, 1)
    np.testing.assert_allclose(Trained(run).trace(Batch(x, 4)).outputs, expected, atol=1e-5)


def test_weights_past_the_limit_of_protobuf_go_to_a_side_file(run, monkeypatch):
    monkeypatch.setattr("export.backends.onnx.file.MAX_EMBEDDED_BYTES", 1000)
    assert verified(run, "onnx")["onnxruntime"]["status"] == "passed"
    side = run.path / "exports/task-1.onnx.data"
    assert side.stat().st_size == 4 * sum(p.numel() for p in run.network().parameters() if p.ndim > 1)
    assert side.stat().st_mode == side.with_suffix("").stat().st_mode
    side.unlink()
    with pytest.raises(InputError, match="damaged"):
        OnnxFile(side.with_suffix("")).digests()


@pytest.mark.parametrize("bits", [2, 4, 8, 16])
def test_rounded_weights_are_integers_times_a_power_of_two_and_stay_so(bits):
    form = image_format((1, 9, 9))
    network = random_network(backbones("resnet8", form, 2), form)
    once = round_weights(lower(network.graph()), bits)
    weights = {name: node.weight for name, node in once.synapses.items()}
    shares = np.hstack([weights.pop(f"e{number}_classifier") for number in (1, 2)])
    for weight in [shares, *weights.values()]:
        step = 2.0 ** np.ceil(np.log2(np.abs(weight).max() / (2 ** (bits - 1) - 1)))
        assert np.array_equal(weight / step, np.round(weight / step))
    for node in once.synapses.values():
        assert np.abs(node.weight / node.step).max() < 2 ** (bits - 1) and not (node.weight % node.step).any()
    np.testing.assert_equal(serialise_graph(round_weights(once, bits)), serialise_graph(once))
    if bits == 16:
        x = torch.from_numpy(form.preprocess(raw_samples(form)))
        assert (Extractor(once, 4)(x) - network(x)).abs().mean() < 0.1 * network(x).abs().mean()


@pytest.mark.parametrize(
    ("neuron", "steps", "exact"), [(Neuron(), 4, True), (Neuron(), 30, False), (Neuron(decay=0.9), 4, False)]
)
def test_exactness_is_promised_only_where_float32_has_room(tmp_path, neuron, steps, exact):
    form = image_format()
    run = save_run(tmp_path / "run", random_network(backbones("convnet", form), form, neuron, steps), form)
    assert nmcil.export(run, "onnx", bits=8)["files"][0]["exact"] is exact
