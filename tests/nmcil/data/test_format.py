import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from hw_sim.errors import InputError
from nmcil.data import Binning, DataOptions, InputFormat, Samples, parse_duration


def test_preprocess_follows_the_equation_and_leaves_its_input_alone():
    given = InputFormat(kind="analog", shape=(2, 1, 1), scale=10, mean=(0.5, 0.1), std=(0.25, 2))
    x = np.array([10, 7], dtype=np.float32).reshape(1, 2, 1, 1)
    assert given.preprocess(x).ravel() == pytest.approx([2, 0.3])
    assert given.model_copy(update={"step": 0.25}).preprocess(x).ravel().tolist() == [2, 0.25]
    assert given.preprocess(x.astype(np.uint8)).dtype == np.float32
    assert x.ravel().tolist() == [10, 7]


def test_format_survives_json():
    binning = Binning(by="width", bin_width=0.001)
    given = InputFormat(kind="events", shape=(2, 4, 4), frames=3, sensor_size=(8, 8), binning=binning)
    assert InputFormat.model_validate_json(given.model_dump_json()) == given


@pytest.mark.parametrize(
    "fault",
    [{"std": (0,)}, {"mean": (1, 2)}, {"color_mode": "L"}, {"shape": (3, 10**5, 10**5)}, {"frames": 10**6}],
)
def test_inconsistent_format_is_refused(fault):
    with pytest.raises(ValidationError):
        InputFormat(**{"kind": "analog", "shape": (3, 4, 4)} | fault)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1ms", 1e-3), ("500 us", 5e-4), (" 2.5 MS ", 2.5e-3), ("10\N{MICRO SIGN}s", 1e-5), ("1e-3s", 1e-3)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == DataOptions(bin_width=text).bin_width == seconds


@pytest.mark.parametrize("text", ["1", "0.001", "ms", "-1ms", "0ms", "1,5ms", "1 min", "nan s"])
def test_bad_durations(text):
    with pytest.raises(InputError, match="unit"):
        parse_duration(text)


def test_samples_take_slices_masks_and_indices():
    samples = Samples(np.arange(8).reshape(4, 2), np.arange(4))
    for part in samples[1:3], samples[np.array([1, 2])], samples[(samples.y > 0) & (samples.y < 3)]:
        assert (len(part), part.x.tolist(), part.y.tolist()) == (2, [[2, 3], [4, 5]], [1, 2])


def test_import_is_light():
    code = "import sys, nmcil.data; print({'torch', 'sklearn', 'spikingjelly'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
