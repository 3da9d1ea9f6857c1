"""The preset xylo, from recordings to detections in the chip's integers."""

import json
import shutil
import wave

import numpy as np
import pytest
import torch
from support.firmware import needs_compiler

import nmcil
from export.backends.xylo.detector import SpikeRule
from export.backends.xylo.folder import XyloFolder
from export.backends.xylo.peer import in_xylosim
from export.model import Model
from export.passes import lower
from hw_sim.devices.xylo import simulate_xylo
from nmcil.backbones.chips import xylo_recurrent
from nmcil.config.resolve import resolve_settings
from nmcil.data import inputs
from nmcil.execution.extractor import Extractor
from nmcil.execution.network import Network, linear

RATE, PITCHES = 16000, {"high": 3000, "low": 280, "middle": 1000}


def beep(name, random, rate=RATE):
    """It dies away, so it is unlike itself backwards."""
    time = np.arange(int(random.uniform(0.2, 0.3) * rate)) / rate
    return 8000 * np.exp(-9 * time) * np.sin(2 * np.pi * PITCHES[name] * random.uniform(0.95, 1.05) * time)


def save(path, values, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(values.astype("<i2").tobytes())
    return path


def classes(folder, names):
    random = np.random.default_rng(0)
    for name in names:
        for index in range(15):
            sound = np.pad(beep(name, random), RATE // 4)
            save(folder / name / f"{index}.wav", sound + random.normal(0, 20, len(sound)))
    return folder


def stream(names, rate=RATE):
    """A beep starts at 1, 3, 5... seconds."""
    random = np.random.default_rng(1)
    values = random.normal(0, 20, (2 * len(names) + 1) * rate)
    for index, name in enumerate(names):
        sound = beep(name, random, rate)
        values[(2 * index + 1) * rate :][: len(sound)] += sound
    return values


def heard(source, path, **options):
    return [each["class"] for each in nmcil.listen(source, path, **options)["detections"]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spotting")
    hiss = save(folder / "hiss.wav", np.random.default_rng(0).normal(0, 300, 4 * RATE))
    small = {"width": 16, "epochs": 6, "batch_size": 32, "background_samples": 8, "background": hiss}
    data = classes(folder / "data", ["high", "low"])
    return nmcil.train("xylo", data=data, out=folder / "run", quiet=True, **small)


@pytest.fixture(scope="module")
def folder(run):
    return XyloFolder(run.path / nmcil.export(run)["files"][0]["path"])


def test_a_run_and_its_folder_hear_each_sound_once_at_any_level(run, folder, tmp_path):
    said = ["low", "high", "high", "low"]
    path = save(tmp_path / "loud.wav", stream(said))
    result = nmcil.listen(folder.path, path)
    assert result["detections"] == nmcil.listen(run, path)["detections"] and result["seconds"] == 9
    assert [each["class"] for each in result["detections"]] == said
    assert all(
        each["start"] < 1.2 + 2 * n and 1 < each["end"] - 2 * n < 1.6
        for n, each in enumerate(result["detections"])
    )
    assert heard(folder.path, save(tmp_path / "quiet.wav", stream(said) / 10)) == said


def test_a_whistle_that_the_recordings_could_not_hold_changes_nothing(folder, tmp_path):
    values = stream(["high", "low"], 48000)
    whistle = 1000 * np.sin(2 * np.pi * 16000 / 48000 * np.arange(len(values)))
    assert folder.input.shape == (13,)
    assert heard(folder.path, save(tmp_path / "wide.wav", values + whistle, 48000)) == ["high", "low"]


def test_the_folder_alone_says_how_xylosim_would_detect(run, folder, tmp_path):
    pytest.importorskip("xylosim")
    path = save(tmp_path / "minute.wav", stream(["low", "high"] * 15))
    ((_, counts),) = inputs.read_sounds(path, run.input)
    ours, theirs = simulate_xylo(folder.arrays, counts[None]), in_xylosim(folder.arrays)(counts[None])
    assert np.array_equal(ours.output_voltages, theirs.outputs) and len(counts) > 3000
    described = json.loads((folder.path / "xylo.json").read_text())
    assert described["front_end"]["select_filters"] == list(range(13))
    found = SpikeRule(**described["detection"]).detections(ours.output_spikes)
    assert [each.label for each in found] == [1, 0] * 15
    in_pieces = folder.output_spikes(np.array_split(counts, 40), None)
    assert np.array_equal(np.concatenate(list(in_pieces)), ours.output_spikes[0])
    assert nmcil.verify(folder.path)["passed"]


def test_spikes_of_the_outputs_take_nothing_from_the_logits(run, folder, tmp_path):
    deaf = XyloFolder(run.path / nmcil.export(run, out=tmp_path / "deaf", sensitivity=0)["files"][0]["path"])
    assert (deaf.arrays["threshold_out"] > folder.arrays["threshold_out"]).all()
    clip = save(tmp_path / "clip.wav", stream(["low"]))
    usual, strict = (nmcil.predict(each.path, clip)["predictions"][0] for each in (folder, deaf))
    assert usual["class"] == "low" and usual["familiarity"] == pytest.approx(strict["familiarity"], rel=0.02)


def test_eval_counts_the_false_alarms_and_decodes_each_recording_once(folder, tmp_path, monkeypatch):
    path, opened, decode = save(tmp_path / "talk.wav", stream(["low"] * 4)), [], inputs.pcm_pieces
    monkeypatch.setattr(inputs, "pcm_pieces", lambda *given: opened.append(given) or decode(*given))
    monkeypatch.delattr("nmcil.measuring.streams.pcm_pieces")
    result = nmcil.evaluate(folder.path, background=path)
    assert result["false_alarms_per_hour"] == pytest.approx(4 * 3600 / 9) and len(opened) == 1


def test_a_later_sound_is_heard_beside_the_first(run, tmp_path):
    copy, data = shutil.copytree(run.path, tmp_path / "run"), classes(tmp_path / "more", ["middle"])
    with pytest.raises(nmcil.InputError, match="method spotting"):
        nmcil.learn(copy, data, method="er", quiet=True)
    nmcil.learn(copy, data, quiet=True)
    assert heard(copy, save(tmp_path / "all.wav", stream(list(PITCHES)))) == list(PITCHES)


def test_profile_gives_the_makers_measurement_and_no_energy(run):
    estimate = nmcil.profile(run, targets=["xylo"], samples=2)["targets"]["xylo"]
    assert estimate["makers_power"]["power_w"] == pytest.approx((456 + 13 + 612) * 1e-6)
    assert estimate["energy_j"] is estimate["power_w"] is None


@needs_compiler
def test_c_takes_the_chips_counts_and_has_no_front_end(run):
    path = run.path / nmcil.export(run, "c")["files"][0]["path"]
    assert nmcil.verify(path, samples=2)["passed"] and not (path / "sound.c").exists()


@pytest.mark.parametrize(("width", "layers"), [(79, 3), (80, 2), (102, 2), (103, 1)])
def test_the_backbone_has_as_many_layers_as_fit(folder, width, layers):
    extractor = Extractor(xylo_recurrent(nmcil.Builder((16,), resolve_settings("xylo", {"width": width}))), 1)
    graph = lower(Network([extractor], linear(torch.rand(16, width))).graph())
    assert len(graph.loops) == layers and not XyloFolder.obstacles(Model(graph, folder.header))
