"""A backbone and a method from outside the package. docs/architecture.md has their code."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support.snippets import python_blocks, run_script
from support.tiny import TINY, stripes, train_tiny

import nmcil
from export.model import Dense, Neuron, Pool
from export.model.storing import deserialise_graph
from nmcil.config.identity import mark_of
from nmcil.config.registry import Registry, methods
from nmcil.config.resolve import merge_settings, resolve_settings
from nmcil.config.settings import Settings

SETTINGS = TINY | {"width": 8, "epochs": 8, "learning_rate": 0.01, "fit_effort": 0.05, "quiet": True}


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """A package on the path, with entry points."""
    backbone, method = python_blocks("docs/architecture.md")[:2]
    assert max(backbone.count("\n"), method.count("\n")) < 40
    (tmp_path / "their_package.py").write_text(backbone + method)
    (about := tmp_path / "their_package-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: their-package\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[nmcil.backbones]\nlenet = their_package:lenet\n[nmcil.methods]\nrehearse = their_package:Rehearse\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("their_package", None)


def test_they_train_learn_fit_export_verify_and_profile(theirs):
    from their_package import Rehearse, lenet

    nmcil.train(data=stripes(size=8), out="run", **SETTINGS | {"backbone": lenet, "method": Rehearse})
    assert nmcil.learn("run", stripes([4, 5], size=8), quiet=True)["last_accuracy"] >= 90
    assert {pool.kind for pool in nmcil.Run("run").network().graph().of(Pool).values()} == {"max"}

    before = nmcil.profile("run")["targets"]["loihi"]["energy_j"]
    assert nmcil.fit("run", target="loihi", energy=f"{0.7 * before}J", out="lean", quiet=True)["passed"]
    assert nmcil.profile("lean")["targets"]["loihi"]["energy_j"] <= 0.7 * before
    for format, consumers in {"nir": 4, "onnx": 1}.items():
        verdicts = nmcil.verify(nmcil.export("lean", format, bits=8)["files"][0]["path"])["consumers"]
        assert [verdict["identical"] for verdict in verdicts.values()] == [True] * consumers


def test_entry_points_are_found_by_name_and_never_loaded_to_open_a_run(theirs, tmp_path):
    nmcil.train(data=stripes(size=8), out="run", **SETTINGS | {"backbone": "lenet", "method": "rehearse"})
    opening = (
        "import sys, nmcil; print(nmcil.evaluate('run')['accuracy'] > 80, 'their_package' in sys.modules)"
    )
    assert run_script(opening, tmp_path).split() == ["True", "False"]

    (tmp_path / "their_package-1.dist-info/entry_points.txt").unlink()
    with pytest.raises(nmcil.InputError, match="'rehearse' is not part of nmcil"):
        nmcil.learn("run", stripes([4, 5], size=8))


SCALED = """
import pydantic
import nmcil
from nmcil.methods.finetune import Finetune

class ScaledSettings(nmcil.Settings):
    gain: float = pydantic.Field(default=1, gt=0)
    steps: tuple[int, ...] = pydantic.Field(default=(1, 2), frozen=True)

class Scaled(Finetune):
    settings_class = ScaledSettings

    def learn(self):
        print(self.settings.gain, self.settings.steps)
        return super().learn()
"""


@pytest.fixture
def scaled(theirs, tmp_path):
    """A plug-in with settings of its own, and a file that sets one."""
    (tmp_path / "their_package.py").write_text(SCALED)
    (tmp_path / "their_package-1.dist-info/entry_points.txt").write_text(
        "[nmcil.methods]\nscaled = their_package:Scaled\n"
    )
    (tmp_path / "mine.toml").write_text('method = "scaled"\ngain = 2\n')


def test_a_plug_ins_settings_are_stored_and_the_run_opens_without_it(scaled, tmp_path, capsys):
    run = nmcil.train("mine.toml", data=stripes(), out="run", quiet=True, tasks=1, **TINY)
    nmcil.learn(run, stripes([4]), quiet=True, **merge_settings({}, ["gain=3"]))
    nmcil.learn(run, stripes([5]), quiet=True)
    assert capsys.readouterr().out.splitlines() == ["2.0 (1, 2)", "3.0 (1, 2)", "2.0 (1, 2)"]
    with pytest.raises(nmcil.InputError, match="`learn` cannot change it"):
        nmcil.learn(run, stripes([6]), steps=[3])
    with pytest.raises(nmcil.InputError, match=r"started with gain = 2\.0, not 4\.0"):
        nmcil.train("mine.toml", data=stripes(), out="run", resume=True, tasks=1, gain=4, **TINY)

    (tmp_path / "their_package-1.dist-info/entry_points.txt").unlink()
    del sys.modules["their_package"]
    run = nmcil.learn("run", stripes([6]), method="er", quiet=True)
    nmcil.export(run, "nir")
    nmcil.predict(run, stripes()["x_test"])
    assert (run.settings.gain, run.settings.steps) == (2, [1, 2])
    assert "their_package" not in sys.modules


def test_a_plug_ins_settings_are_checked(scaled):
    with pytest.raises(nmcil.InputError, match="gain cannot be -1"):
        resolve_settings("mine.toml", {"gain": -1})
    with pytest.raises(nmcil.InputError, match="Did you mean 'gain'"):
        resolve_settings("mine.toml", {"gian": 3})
    with pytest.raises(nmcil.InputError, match="Unknown setting 'gain'"):
        resolve_settings(None, {"gain": 3})
    assert resolve_settings("mine.toml", {"method": "er"}).method == "er"


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("device: str = ''", "named device"),
        ("Rate: int = 1", "named Rate"),
        ("rate: int", "rate has no default"),
    ],
)
def test_a_setting_that_cannot_be_used_is_refused(field, message):
    exec(SCALED.replace("    gain:", f"    {field}\n    gain:"), script := {"__name__": "mine"})
    with pytest.raises(nmcil.InputError, match=message):
        resolve_settings(None, {"method": script["Scaled"]})


def test_a_class_with_settings_keeps_its_name_once_used_and_in_another_process(tmp_path):
    exec(SCALED, script := {"__name__": "__main__"})
    settings = resolve_settings(None, {"method": script["Scaled"], "gain": 5})
    assert settings.gain == 5
    naming = "from nmcil.config.registry import methods; print(methods.name_of(Scaled))"
    assert run_script(SCALED + naming, tmp_path).strip() == settings.method
    assert settings.method.endswith(mark_of(script["Scaled"]))


def test_a_backbone_that_returns_no_graph_is_told_so(tmp_path):
    with pytest.raises(nmcil.InputError, match=r"return `net.output"):
        nmcil.train(data=stripes(), out=tmp_path, backbone=lambda net: net.conv(net.input, 2))


def test_the_network_takes_what_preprocess_gives(tmp_path):
    run = train_tiny(tmp_path / "run", tasks=1)
    samples = run.test_samples()
    logits = run.network()(run.input.preprocess(samples.x))
    assert logits.shape == (2, len(samples), 4)
    right = logits.mean(0).argmax(1).numpy() == samples.y
    assert 100 * right.mean() == pytest.approx(run.metrics["last_accuracy"])
    with pytest.raises(nmcil.InputError, match=r"takes samples \[batch, 1, 6, 6\]"):
        run.network()(run.input.preprocess(samples.x[0]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net.neurons(x, reset="soft"), "reset must be .*, not 'soft'"),
        (lambda net, x: net.neurons(x, kind="LIF"), "kind must be"),
        (lambda net, x: net.neurons(x, decay=1.5), "decay must be"),
        (lambda net, x: net.neurons(x, synaptic_decay=-0.5), "synaptic_decay must be"),
        (lambda net, x: net.neurons(x, threshold=0), "threshold must be"),
        (lambda net, x: net.neurons(x, threshold=np.ones(2)), "threshold has the shape"),
        (lambda net, x: net.neurons(x, max_spikes=2.5), "max_spikes must be"),
        (lambda net, x: net.neurons(x, max_spikes=300), "max_spikes must be"),
        (lambda net, x: net.neurons(x, floor=float("nan")), "floor must be"),
        (lambda net, x: net.neurons(x, reset="delayed", decay=0), "needs a decay above 0"),
        (lambda net, x: net.neurons(x, treshold=2), "Did you mean 'threshold'"),
        (lambda net, x: net.neurons(x, kind="relu", decay=0.9), "relu has no decay"),
        (lambda net, x: net.neurons(x, kind="integrator", threshold=2), "integrator has no threshold"),
        (lambda net, x: net.conv(x, 4, kernel=(3, 3, 3)), "kernel must be"),
        (lambda net, x: net.conv(x, 4, padding="same"), "padding must be"),
        (lambda net, x: net.conv(x, 4, stride=0), "stride must be"),
        (lambda net, x: net.conv(x, 4, norm="false"), "True or False"),
        (lambda net, x: net.conv(x, 4, name="a.b"), "cannot be called"),
        (lambda net, x: net.conv(net.dense(x, 4), 4), "before the dense layers"),
        (lambda net, x: net.dense(x, 0), "size must be"),
        (lambda net, x: net.pool(x, "avg", stride=2), "takes no stride"),
        (lambda net, x: net.pool(x, "max", 2, stride=0), "stride must be"),
        (lambda net, x: net.pool(x, "mean", 2), "kind must be"),
        (lambda net, x: net.sum([x, x]), "no node"),
        (lambda net, x: net.output("lif9"), "no node"),
        (lambda net, x: net.add("dense", Dense(np.ones((3, 32)), np.ones(1)), x), "each of its 3 channels"),
    ],
)
def test_a_builder_refuses_what_it_would_not_compute(build, message):
    net = nmcil.Builder((2, 4, 4), Settings())
    with pytest.raises(nmcil.InputError, match=message):
        build(net, net.input)


def test_a_builder_takes_numpys_numbers(tmp_path):
    def backbone(net):
        x = net.conv(net.input, np.int64(4), np.int64(3), [2, 1])
        return net.output(net.neurons(x, decay=np.float32(0.75), max_spikes=np.int64(2)))

    graph = train_tiny(tmp_path / "run", backbone=backbone, tasks=1).network().graph()
    assert graph.shapes["e1_lif1"] == (4, 3, 6)
    assert graph.neurons["e1_lif1"] == Neuron(decay=0.75, max_spikes=2)


def test_a_stored_neuron_that_was_never_checked_opens_as_it_was_trained():
    neuron = {"name": "lif1", "type": "Neuron", "sources": ["input"], "reset": "soft", "decay": 1.5}
    graph = deserialise_graph([{"shape": [3]}, neuron], {})
    assert graph.neurons["lif1"] == Neuron(decay=1.5, reset="zero")


SWEEP = """
from nmcil.methods.finetune import Finetune

def method(strength):
    class Mine(Finetune):
        def learn(self):
            print("strength", strength)
            return super().learn()

    return Mine
"""


def test_a_run_goes_on_with_its_own_of_two_methods_of_one_name(tmp_path, capsys):
    exec(SWEEP, script := {"__name__": "sweep"})
    first, second = (train_tiny(tmp_path / f"{n}", method=script["method"](n), tasks=1) for n in (1, 2))
    nmcil.learn(first, stripes([4]), quiet=True)
    assert capsys.readouterr().out.split()[1::2] == ["1", "2", "1"]

    methods.given.pop(second.settings.method)  # as in a later process
    with pytest.raises(nmcil.InputError, match="Pass the one that you mean as method="):
        nmcil.learn(second, stripes([4]), quiet=True)
    nmcil.learn(second, stripes([4]), method=script["method"](2), quiet=True)
    assert capsys.readouterr().out.split() == ["strength", "2"]


def test_a_run_is_not_resumed_with_another_backbone_of_the_same_name(tmp_path):
    def backbone(size):
        return lambda net: net.output(net.neurons(net.dense(net.input, size)))

    train_tiny(tmp_path / "run", backbone=backbone(8), tasks=1)
    assert train_tiny(tmp_path / "run", backbone=backbone(8), tasks=1, resume=True).tasks == 1
    with pytest.raises(nmcil.InputError, match="was started with backbone"):
        train_tiny(tmp_path / "run", backbone=backbone(9), tasks=1, resume=True)


def test_a_run_that_stored_a_name_without_its_mark_is_resumed(tmp_path, monkeypatch):
    exec(SWEEP, script := {"__name__": "earlier"})
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as earlier:
        earlier.setattr("nmcil.config.registry.mark_of", lambda choice: "")
        earlier.setattr(methods, "given", {})
        run = train_tiny(None, method=script["method"](1), tasks=1)
    assert train_tiny(None, method=script["method"](1), tasks=1, resume=True).path == run.path
    assert nmcil.learn(run, stripes([4]), quiet=True).tasks == 2


NAMESAKES = """
import argparse, functools, numpy, torch
from nmcil.config.registry import methods

def helper():
    return {helper}

class Mine(torch.nn.Module):
    attribute = {attribute}

    def learn(self, default={default}):
        return helper(), GLOBAL, OPTIONS.rate, ARRAY, TENSOR, self in {{"a", "b", "c"}}, {constant}

GLOBAL, OPTIONS = {variable}, argparse.Namespace(rate={option})
ARRAY, TENSOR = numpy.full(5000, {array}), torch.full((2,), {tensor})
names = [methods.name_of(choice) for choice in (Mine, functools.partial(Mine.learn, 3))]
"""
PLACES = ("helper", "attribute", "default", "constant", "variable", "option", "array", "tensor")


def test_a_name_follows_the_code_and_its_values_and_not_the_process(tmp_path):
    def names(**changes):
        exec(NAMESAKES.format(**dict.fromkeys(PLACES, 1) | changes), script := {"__name__": "__main__"})
        return script["names"]

    assert len({names()[0], *(names(**{place: 2})[0] for place in PLACES)}) == 1 + len(PLACES)
    assert names()[1] != names(constant=2)[1]
    moved = "# a comment\n" + NAMESAKES.format(**dict.fromkeys(PLACES, 1)) + "print(*names)"
    assert run_script(moved, tmp_path).split() == names()


def test_a_name_that_was_stored_without_a_mark_is_found_only_if_it_is_unique():
    registry, one, other = Registry("method", {}), lambda: 1, lambda: 2
    stored = registry.name_of(one).partition("#")[0]
    assert registry.find(stored) is one
    registry.name_of(other)
    with pytest.raises(nmcil.InputError, match="Pass the one that you mean"):
        registry.find(stored)


@pytest.mark.parametrize("name", ["my --resume.nir", "a --out b (--dt)", "--overwrite", "x --set seed=1"])
def test_a_message_names_arguments_and_leaves_the_users_names_alone(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text("")
    with pytest.raises(nmcil.InputError) as raised:
        train_tiny(name)
    assert str(raised.value).startswith(name)
    assert "`out`" in str(raised.value)
    assert "--out" in raised.value.args[0].removeprefix(name)
