"""The methods and commands on backbones with a memory, for classes that only their order in time tells apart."""

import numpy as np
import pytest
import torch
from support.snippets import python_blocks
from support.theirs import NAMES, theirs
from support.tiny import learnt

import nmcil
from export.backends import NirFile
from export.model import Neuron
from export.model.front_end import FrontEnd
from nmcil.config.resolve import resolve_settings
from nmcil.data import Data, Samples
from nmcil.data.sound import sound_format
from nmcil.execution.extractor import Extractor

ORDERS = [(0, 1, 2), (2, 1, 0), (1, 0, 2), (2, 0, 1)]
SETTINGS = {
    "width": 24,
    "tasks": 2,
    "epochs": 4,
    "batch_size": 16,
    "learning_rate": 0.02,
    "memory": 60,
    "validation_per_class": 4,
    "stage2_epochs": 10,
    "augment": False,
    "backward_momentum": 0.5,
    "random_features": 0,
    "quiet": True,
}


def melodies():
    """Frames of sound in which three bands light up, two steps each, in the order of the class."""
    random, labels = np.random.default_rng(0), np.arange(240) % len(ORDERS)
    x = random.integers(16, size=(len(labels), 8, 4), dtype=np.uint8)
    x[:, :6] += 64 * np.eye(4, dtype=np.uint8)[np.repeat(ORDERS, 2, axis=1)[labels]]
    train, test = Samples(x[40:], labels[40:]), Samples(x[:40], labels[:40])
    return Data(train, test, list("abcd"), sound_format(FrontEnd(bands=4), 8), "melodies", "")


@pytest.mark.parametrize(
    ("backbone", "method"),
    [
        *(("recurrent", name) for name in ("alade", "bdt-smt", "icarl", "derpp", "finetune")),
        *(("delayed", name) for name in ("alade", "bdt-smt", "prototypes")),
    ],
)
def test_each_kind_of_method_learns_an_order_in_time(backbone, method, tmp_path):
    run = nmcil.train(data=melodies(), backbone=backbone, method=method, out=tmp_path, **SETTINGS)
    first, second = run.metrics["tasks"]
    assert first["accuracy"] >= 90 and second["accuracy"] >= (45 if method == "finetune" else 75)
    assert nmcil.evaluate(run)["accuracy"] == second["accuracy"]


def test_decays_are_learnt_stored_and_resumed(tmp_path, monkeypatch):
    settings = SETTINGS | {
        "data": melodies(),
        "backbone": "recurrent",
        "method": "er",
        "checkpoint_seconds": 0,
    }
    run = nmcil.train(out=tmp_path / "whole", **settings)
    before, after = (run.network(task).extractors[0].neurons["lif1"] for task in (1, 2))
    assert (before.decay != after.decay).all() and (before.synaptic_decay != after.synaptic_decay).all()

    steps, step = iter(range(17)), torch.optim.AdamW.step

    def interrupted(*arguments):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return step(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch.optim.AdamW, "step", interrupted)
        nmcil.train(out=tmp_path / "cut", **settings)
    nmcil.train(out=tmp_path / "cut", resume=True, **settings)
    assert learnt(tmp_path / "cut") == learnt(tmp_path / "whole")


@pytest.mark.parametrize("name", NAMES)
def test_another_frameworks_network_is_a_frozen_backbone(name, real_data, tmp_path):
    net = theirs(name, real_data)
    y = np.arange(len(net.x)) % 2 if net.y is None else net.y
    x = net.x * (np.arange(12) % 2 == y[:, None, None]) if net.y is None else net.x  # Braille has no data
    data = {"x_train": x[100:], "y_train": y[100:], "x_test": x[:100], "y_test": y[:100]}
    path, settings = net.write(tmp_path / "theirs.nir"), {"series": True, "encoding": "events", "tasks": 1}
    run = nmcil.train(
        data=data,
        backbone=path,
        method="ridge",
        random_features=0,
        out=tmp_path / "run",
        **settings,
        **net.options,
    )
    hidden = NirFile(path, **net.options).graph
    frames = torch.from_numpy(x[:20]).float()
    (_, spikes), *_ = Extractor(hidden, 1).activity(frames)
    assert torch.equal(run.network().features(frames), spikes)
    assert run.metrics["last_accuracy"] >= (70 if net.y is None else 50)  # of two classes, or of ten


def test_the_manuals_backbone_trains_and_steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*python_blocks("docs/time.md"), names := {})
    torch.testing.assert_close(names["logits"], names["network"](names["x"][:1])[10:])


def test_a_backbone_brings_its_preset_and_yields_to_what_is_given():
    assert resolve_settings(None, {"backbone": "delayed"}, "words") == resolve_settings(
        "delayed", {}, "words"
    )
    after = resolve_settings("sounds", {"backbone": "recurrent", "width": 50})
    assert (after.neuron_node(), after.width, after.method, after.epochs) == (Neuron(), 50, "icarl", 15)
    on_chip = resolve_settings("xylo", {"backbone": "recurrent"})
    assert on_chip.changes_from(resolve_settings("xylo", {})) == {"backbone": "recurrent"}
