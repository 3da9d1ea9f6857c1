from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from nmcil.kernels.conv import SpikeConv
from nmcil.kernels.lif import FusedLif, moments
from nmcil.models.layer import Layer
from nmcil.models.layout import BACKBONES, backbone_layout
from nmcil.models.network import Extractor
from nmcil.models.neuron import Neuron, spikingjelly_lif


def fused(currents, neuron):
    bias = torch.zeros(currents.shape[-1])
    return FusedLif.apply(currents, None, bias, None, None, (neuron.decay, neuron.threshold), len(currents))


def plain(currents, neuron):
    return neuron(currents)


@pytest.mark.parametrize("fire", [plain, fused])
def test_a_trace_worked_out_by_hand(fire):
    # u: 0.5, 0.25 + 0.75 = 1 (fires on the tie), 0.9, 0.45 + 0.5, 0.475 + 2 (fires), -1
    currents = torch.tensor([0.5, 0.75, 0.9, 0.5, 2, -1]).view(6, 1, 1)
    assert fire(currents, Neuron()).flatten().tolist() == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("fire", [plain, fused])
@pytest.mark.parametrize("neuron", [Neuron(), Neuron(decay=0.75, threshold=0.5)])
def test_spikes_and_gradients_equal_spikingjellys(fire, neuron):
    torch.manual_seed(0)
    currents = (torch.randint(-16, 32, (6, 40, 37)) / 16).requires_grad_()  # a grid, for many exact ties
    weights = torch.randn_like(currents)
    ours, theirs = fire(currents, neuron), spikingjelly_lif(currents, neuron)
    assert torch.equal(ours, theirs)
    assert 0.1 < ours.mean() < 0.6
    torch.testing.assert_close(
        *(torch.autograd.grad(spikes, currents, weights)[0] for spikes in (ours, theirs))
    )


@given(
    st.integers(1, 7),
    st.integers(1, 7),
    st.integers(1, 20),
    st.sampled_from([1, 5, 8, 16, 24, 32, 70, 128]),
    st.sampled_from([1, 3]),
    st.integers(1, 3),
    st.sampled_from([0, 0.2, 1]),
)
def test_the_event_convolution_equals_torchs(height, width, inputs, outputs, kernel, stride, rate):
    torch.manual_seed(0)
    spikes = (torch.rand(3, height, width, inputs) < rate).float().requires_grad_()
    weight = (torch.randint(-8, 9, (outputs, inputs, kernel, kernel)) / 8).requires_grad_()
    ours = SpikeConv.apply(spikes, weight, stride)
    theirs = functional.conv2d(spikes.permute(0, 3, 1, 2), weight, None, stride, kernel // 2).permute(
        0, 2, 3, 1
    )
    assert torch.equal(ours, theirs)
    upstream = torch.randint(-8, 9, ours.shape) / 8
    for a, b in zip(
        *(torch.autograd.grad(out, (spikes, weight), upstream) for out in (ours, theirs)), strict=True
    ):
        assert torch.equal(a, b)


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(("batch_norm", "frames"), [(True, False), (True, True), (False, False)])
def test_the_fast_extractor_equals_the_plain_one(backbone, batch_norm, frames):
    torch.manual_seed(1)
    fast = Extractor(
        backbone_layout(backbone, 3, (2, 9, 10), batch_norm=batch_norm), Neuron(threshold=0.25), 3
    )
    slow = deepcopy(fast)
    slow.use_kernels = False
    samples = 2 * torch.randn(6, *[3] * frames, 2, 9, 10)
    for training in (True, False):
        features = [extractor.train(training)(samples) for extractor in (fast, slow)]
        assert features[0].any()
        torch.testing.assert_close(*features)
        upstream = torch.randn_like(features[0])
        gradients = (
            torch.autograd.grad(out, list(extractor.parameters()), upstream)
            for out, extractor in zip(features, (fast, slow), strict=True)
        )
        for a, b in zip(*gradients, strict=True):
            assert (a - b).norm() <= 1e-3 * b.norm() + 1e-5
        torch.testing.assert_close(fast.state_dict(), slow.state_dict())


@pytest.mark.parametrize("stored_steps", [1, 4])
def test_the_neuron_in_bfloat16_is_the_float32_one_with_its_gradient_rounded(stored_steps):
    torch.manual_seed(0)
    currents, upstream = torch.randn(stored_steps, 300, 37).bfloat16(), torch.randn(4, 300, 37).bfloat16()
    results = []
    for x in (currents.clone().requires_grad_(), currents.float().requires_grad_()):
        spikes = FusedLif.apply(x, None, torch.full((37,), 0.3), None, None, (0.5, 1), 4)
        assert spikes.dtype == x.dtype
        (gradient,) = torch.autograd.grad(spikes, x, upstream.to(x.dtype))
        results.append([spikes.float(), gradient.bfloat16(), *moments(x)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_layer_in_mixed_precision_equals_the_plain_one_up_to_rounding():
    torch.manual_seed(0)
    layer = Layer(6, 10, 3, 1, batch_norm=True)
    layer.weight.data = torch.randint(-8, 9, layer.weight.shape) / 8  # sums that bfloat16 holds exactly
    spikes = (torch.rand(3, 8, 7, 7, 6) < 0.3).float().requires_grad_()
    shortcut = (torch.rand(3, 8, 7, 7, 10) < 0.3).float().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer.fire_fused(spikes, Neuron(), 3, shortcut, sparse=True)
    whole = layer.fire(spikes, Neuron(), 3, shortcut)
    assert mixed.dtype == torch.bfloat16
    assert torch.equal(mixed.float(), whole)
    upstream, sources = torch.randn_like(whole), [spikes, shortcut, *layer.parameters()]
    for a, b in zip(*(torch.autograd.grad(out, sources, upstream) for out in (mixed, whole)), strict=True):
        assert (a - b).norm() <= 0.01 * b.norm()


def test_an_extractor_keeps_no_state_between_calls():
    torch.manual_seed(0)
    extractor = Extractor(backbone_layout("resnet8", 4, (1, 8, 8)), Neuron(), 4)
    samples = torch.randn(5, 1, 8, 8)
    extractor(samples)
    first = extractor.eval()(samples)
    assert first.any()
    assert torch.equal(extractor(samples[:2]), first[:, :2])


def test_resnet19_has_the_size_of_the_papers_extractor():
    with torch.device("meta"):
        extractor = Extractor(backbone_layout("resnet19", 64, (3, 32, 32)), Neuron(), 4)
    assert round(sum(parameter.numel() for parameter in extractor.parameters()) / 1e6, 2) == 12.50
    assert extractor.feature_count == 512


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_neuron_equals_the_cpus():
    torch.manual_seed(0)
    currents = (torch.randint(-16, 32, (6, 40, 37)) / 16).requires_grad_()
    on_cpu, on_gpu = Neuron()(currents), Neuron()(currents.cuda()).cpu()
    assert torch.equal(on_cpu, on_gpu)
    torch.testing.assert_close(
        *(torch.autograd.grad(spikes.sum(), currents)[0] for spikes in (on_cpu, on_gpu))
    )
