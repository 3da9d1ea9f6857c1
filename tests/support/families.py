"""A few files of each kind of data, and the preset that takes them. Stored fixtures were trained on these."""

import wave

import numpy as np
from PIL import Image

# The preset, the settings that make it tiny, and the formats that were exported. The ResNet had random weights.
FAMILIES = {
    "photos": ("photos-small", {"stages": 1, "image_size": 16, "random_features": 32}, []),
    "sounds": ("sounds", {"width": 4, "epochs": 6}, ["onnx"]),
    "series": ("sounds", {"width": 4, "epochs": 6}, ["onnx"]),
    "speck": ("speck", {"width": 8, "memory": 24, "frames": 3, "epochs": 20}, ["speck"]),
    "xylo": ("xylo", {"width": 32, "memory": 24, "threshold": 0.25}, ["xylo"]),
}


def write_classes(folder, family, labels, count=12):
    for label in labels:
        random = np.random.default_rng(label)
        (folder / f"c{label}").mkdir(parents=True)
        for index in range(count):
            _WRITERS[family](folder / f"c{label}" / str(index), label, random)
    return folder


def _photo(path, label, random):
    stripes = 80 * (np.indices((16, 16))[label % 2] // (2 + label) % 2)[..., None]
    Image.fromarray((stripes + random.integers(0, 170, (16, 16, 3))).astype(np.uint8)).save(f"{path}.png")


def _sound(path, label, random):
    tone = 8000 * np.sin(np.arange(2400) * (0.2 + 0.5 * label)) + random.normal(0, 800, 2400)
    with wave.open(f"{path}.wav", "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(tone.astype("<i2").tobytes())


def _series(path, label, random):
    values = np.sin(np.arange(32)[:, None] * (0.3 + 0.4 * label) + [0, 1]) + random.normal(0, 0.3, (32, 2))
    np.savetxt(f"{path}.csv", values, "%.3f", ",", header="ax,ay", comments="")


def _recording(path, label, random):
    x, y, p = random.integers([[4], [4], [2]], size=(3, 300))
    np.savez(path, x=x + 4 * (label % 2), y=y + 4 * (label > 0), t=np.arange(300) * 1000, p=p)


_WRITERS = {"photos": _photo, "sounds": _sound, "series": _series, "speck": _recording, "xylo": _sound}
