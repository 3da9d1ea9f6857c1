import warnings

import pytest
import torch
from support.tiny import stripes, train_tiny

import nmcil
from export.model import Neuron
from nmcil.config.registry import METHODS
from nmcil.execution import neuron as neurons
from nmcil.loop.optimiser import Optimiser

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@needs_gpu
@pytest.mark.parametrize(
    "settings",
    [*({"method": name} for name in METHODS), {"rebalancing": "wa"}, {"rebalancing": "bic"}],
    ids=str,
)
def test_a_run_moves_between_gpu_and_cpu(tmp_path, settings):
    run = train_tiny(tmp_path, device="cuda", augment=True, shift=1, **settings)
    run = nmcil.learn(run, stripes([4, 5]), device="cpu", quiet=True)
    assert len(nmcil.learn(run, stripes([6, 7]), device="cuda", quiet=True).class_names()) == 8


@needs_gpu
def test_what_a_gpu_learnt_and_measured_is_what_the_cpu_computes(tmp_path):
    run = train_tiny(tmp_path, device="cuda", epochs=20, stage2_epochs=20)
    test = run.test_samples()
    logits = run.network()(torch.from_numpy(run.input.preprocess(test.x))).mean(0)
    assert 100 * (logits.argmax(1).numpy() == test.y).mean() == pytest.approx(run.metrics["last_accuracy"])
    assert run.metrics["last_accuracy"] > 80


@needs_gpu
def test_fit_runs_on_a_gpu(tmp_path):
    run = train_tiny(tmp_path / "run", device="cuda", epochs=10)
    result = nmcil.fit(run, target="loihi", max_drop=50, effort=0.05, out=tmp_path / "lean", device="cuda")
    assert nmcil.Run(result["run"]).network().weight_count() < run.network().weight_count()


@needs_gpu
@pytest.mark.parametrize("method", ["alade", "bdt-smt", "er-ace"])
def test_a_training_step_never_waits_for_the_gpu(tmp_path, monkeypatch, method):
    step, end_epoch = Optimiser.step, Optimiser.end_epoch

    def step_then_forbid_waiting(self, *arguments):
        step(self, *arguments)
        if self.epoch_steps == 2 and self.inner.state and watched.pop():
            torch.cuda.set_sync_debug_mode("error")

    def allow_waiting_then_end(self):
        torch.cuda.set_sync_debug_mode("default")
        end_epoch(self)

    watched = [True, False] * 2  # each task's second epoch: the first fills the caches
    monkeypatch.setattr(Optimiser, "step", step_then_forbid_waiting)
    monkeypatch.setattr(Optimiser, "end_epoch", allow_waiting_then_end)
    try:
        train_tiny(
            tmp_path, method=method, device="cuda", augment=True, shift=1, batch_size=4, frozen_views=1
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not watched


@needs_gpu
@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("neuron", [Neuron(), Neuron(decay=1, reset="subtract", max_spikes=3, floor=-1)])
def test_the_gpu_neuron_equals_the_cpus(neuron, static):
    torch.manual_seed(0)
    currents = (torch.randint(-16, 32, (1 if static else 6, 40, 37)) / 16).requires_grad_()
    on_cpu, on_gpu = (neurons.fire(neuron, currents.to(d).expand(6, -1, -1)).cpu() for d in ("cpu", "cuda"))
    assert neurons.has_fused_kernel(torch.device("cuda", 0))
    assert torch.equal(on_cpu, on_gpu)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), currents)[0] for each in (on_cpu, on_gpu)))


def test_a_fused_kernel_that_cannot_be_built_gives_way_to_plain_torch(monkeypatch):
    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(neurons, "spikingjelly_lif", no_compiler)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert not neurons.has_fused_kernel.__wrapped__(torch.device("cpu"))
    assert "C compiler" in str(caught[0].message)
