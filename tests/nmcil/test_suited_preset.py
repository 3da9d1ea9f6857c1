import shutil
import wave

import numpy as np
import pytest
from PIL import Image

import nmcil
from nmcil.config.suited import suited_preset


def folder_of(root, kind):
    random = np.random.default_rng(0)
    for index in range(12):
        (path := root / kind / "ab"[index % 2] / str(index)).parent.mkdir(parents=True, exist_ok=True)
        if shape := {"photos": (40, 60, 3), "grey photos": (90, 90), "digits": (28, 28)}.get(kind):
            Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(f"{path}.png")
        elif kind == "series":
            np.savetxt(f"{path}.csv", random.normal(size=(32, 2)), delimiter=",", header="ax,ay", comments="")
        elif kind == "events":
            x, y, p = (random.integers(size, size=400) for size in (16, 16, 2))
            np.savez(path, x=x, y=y, t=np.arange(400), p=p)
        else:
            with wave.open(f"{path}.wav", "wb") as file:
                file.setparams((1, 2, 8000, 0, "NONE", ""))
                file.writeframes(random.integers(-999, 999, 2000, np.int16).tobytes())
    return root / kind


@pytest.mark.parametrize(
    ("kind", "settings", "preset"),
    [
        ("photos", {}, "photos-small"),
        ("grey photos", {"seed": 3, "tasks": 1}, "photos-small"),
        ("sounds", {"epochs": 2}, "sounds"),
        (
            "sounds",
            {"target": "cortex-m4", "flash": "64kB"},
            "sounds",
        ),  # the backbone for words cannot be cut
        ("series", {}, "motion"),
        ("events", {}, "speck"),
        ("events", {"bin_width": "1ms"}, None),  # which the preset's nine frames would cut short
        ("events", {"target": "loihi", "cores": 9}, None),
        ("digits", {}, None),
        ("photos", {"method": "alade"}, None),
        ("photos", {"epochs": 2}, None),  # which a frozen backbone would ignore
        ("sounds", {"neuron": "relu"}, None),
    ],
)
def test_a_folder_gets_the_preset_for_its_kind(tmp_path, kind, settings, preset):
    assert suited_preset(folder_of(tmp_path, kind), settings) == preset


def test_names_and_arrays_get_none(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((4, 64, 64, 3)), y=[0, 1, 0, 1])
    assert [suited_preset(data, {}) for data in ("fsdd", tmp_path / "a.npz", None)] == [None] * 3


def test_training_names_the_preset_and_resumes_without_the_data(tmp_path, capsys):
    folder, options = folder_of(tmp_path, "series"), {"out": tmp_path / "run", "epochs": 1}
    assert nmcil.train(data=folder, **options).settings.backbone == "motion"
    assert "Using the preset motion" in "".join(capsys.readouterr())
    shutil.rmtree(folder)
    assert nmcil.train(data=folder, resume=True, **options).tasks == 1
