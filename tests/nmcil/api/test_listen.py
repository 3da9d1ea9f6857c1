"""`listen`, on real voices in streams whose words lie at known times."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import nmcil
from nmcil import InputError
from nmcil.data import read_pcm

RATE, APART = 16000, 2  # a word starts every two seconds
SAID = [1, 9, 6, 2, 6, 9, 1]
EXPECTED = [(str(digit), APART * (place + 1)) for place, digit in enumerate(SAID) if digit != 2]


@pytest.fixture(scope="module")
def lamp(real_data, tmp_path_factory):
    """A run that one voice has taught three digits, and a recording of other takes."""
    folder = tmp_path_factory.mktemp("lamp")
    for digit in 1, 6, 9:
        (folder / f"taught/{digit}").mkdir(parents=True)
        for take in range(3):
            shutil.copy(real_data / f"fsdd/{digit}_jackson_{take}.wav", folder / f"taught/{digit}")
    pcm = np.random.default_rng(0).normal(0, 10, (len(SAID) + 1) * APART * RATE)
    for place, digit in enumerate(SAID, 1):
        word = read_pcm(real_data / f"fsdd/{digit}_jackson_{place + 2}.wav", RATE) / 3
        pcm[place * APART * RATE :][: len(word)] += word
    soundfile.write(folder / "room.wav", pcm.astype(np.int16), RATE)
    run = nmcil.train(data=folder / "taught", out=folder / "run", quiet=True)
    return SimpleNamespace(run=run, pcm=pcm, file=folder / "room.wav")


def words(result):
    return [(each["class"], round(each["start"])) for each in result["detections"]]


def test_each_taught_word_is_found_once_and_no_other(lamp):
    result = nmcil.listen(lamp.run, lamp.file)
    assert words(result) == EXPECTED and result["seconds"] == 16
    assert all(0.2 < each["end"] - each["start"] < 1 for each in result["detections"])


def test_a_quiet_stereo_recording_at_another_rate_gives_the_same_words(lamp):
    sound = resample_poly(lamp.pcm, 441, 160) / 32768 / 8
    soundfile.write("phone.flac", np.column_stack([sound, sound]), 44100, "PCM_24")
    assert words(nmcil.listen(lamp.run, "phone.flac")) == EXPECTED


def test_an_export_detects_what_its_run_does(lamp):
    for form, out in ("c", "network"), ("onnx", "network.onnx"):
        nmcil.export(lamp.run, form, out=out, bits=8)
        assert nmcil.listen(out, lamp.file)["detections"] == nmcil.listen(lamp.run, lamp.file)["detections"]


def test_a_network_that_nir_cannot_hold_is_exported_as_onnx_by_default(lamp, tmp_path):
    assert nmcil.export(lamp.run, out=tmp_path)["format"] == "onnx"
    with pytest.raises(nmcil.InputError, match="as onnx or c instead"):
        nmcil.export(lamp.run, "nir", out=tmp_path)


def test_inspect_holds_none_of_a_few_samples_out_as_train_and_learn_do_not(lamp):
    for run in None, lamp.run:
        result = nmcil.inspect(lamp.file.parent / "taught", run=run)
        assert (result["train_samples"], result["test_samples"]) == (9, 0)


def test_sensitivity_moves_the_threshold(lamp):
    counts = [
        len(nmcil.listen(lamp.run, lamp.file, sensitivity=each)["detections"]) for each in (0, 0.25, 0.5)
    ]
    assert counts[0] < counts[1] < counts[2] == len(EXPECTED)


def test_a_microphone_reports_each_word_at_once_until_ctrl_c(lamp, monkeypatch):
    class Microphone:
        samplerate, position = 48000.0, 0
        sound = resample_poly(lamp.pcm, 3, 1).astype(np.int16)[:, None]

        def __enter__(self):
            return self

        def __exit__(self, *error):
            pass

        def read(self, count):
            self.position += count
            if self.position > len(self.sound):
                raise KeyboardInterrupt
            return self.sound[self.position - count : self.position], False

    microphone, delays = Microphone(), []
    library = SimpleNamespace(InputStream=lambda **_: microphone, PortAudioError=OSError)
    monkeypatch.setitem(sys.modules, "sounddevice", library)
    result = nmcil.listen(
        lamp.run,
        microphone=True,
        on_detection=lambda it: delays.append(microphone.position / 48000 - it["end"]),
    )
    assert words(result) == EXPECTED and max(delays) < 0.4


def test_the_report_draws_a_recording_and_hides_its_folder(lamp):
    nmcil.report(lamp.run, out="page.html", recording=lamp.file)
    page = Path("page.html").read_text("utf-8")
    assert "The start of room.wav" in page and str(lamp.file.parent) not in page


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "Give the paths of recordings"),
        ({"recordings": "absent.wav"}, "absent.wav"),
        ({"recordings": "notes.wav"}, "not a sound file"),
        ({"recordings": "room.pcm"}, "Convert it to WAV"),
        ({"recordings": "notes.wav", "microphone": True}, "either recordings or"),
        ({"recordings": "notes.wav", "sensitivity": 2}, "from 0 to 1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(lamp, tmp_path, given, cause):
    (tmp_path / "notes.wav").write_text("no sound")
    (tmp_path / "room.pcm").write_bytes(bytes(RATE))
    with pytest.raises(InputError, match=cause):
        nmcil.listen(lamp.run, **given)


def test_a_network_for_pictures_cannot_listen(run):
    with pytest.raises(InputError, match="cannot follow a stream"):
        nmcil.listen(run, "room.wav")


def test_every_detection_in_a_background_is_a_false_alarm(lamp):
    result = nmcil.evaluate(lamp.run, background=lamp.file)
    assert result["false_alarms_per_hour"] == pytest.approx(len(EXPECTED) * 3600 / 16)
