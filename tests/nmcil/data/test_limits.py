import os
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from numpy.lib import format as npy

from hw_sim.errors import InputError
from nmcil.data import DataOptions, limits, load_data, load_test_data


def assert_refused_cheaply(source, message, load=load_test_data, **options):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            load(source, DataOptions(**options))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a").mkdir()
    return tmp_path / "a"


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_image_size_is_checked_from_the_header(folder, save_image, side):
    path = save_image(folder / "huge.png", np.zeros((1, 1), np.uint8))
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">2I", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    assert_refused_cheaply(folder.parent, r"huge\.png is over the limit of 150,000,000 pixels")


@pytest.mark.parametrize(("name", "start"), [("long.bin", b""), ("long.aedat", b"#!AER-DAT2.0\r\n")])
def test_event_count_is_checked_from_the_file_size(folder, name, start):
    (folder / name).write_bytes(start)
    os.truncate(folder / name, 10**9)  # sparse
    assert_refused_cheaply(folder.parent, "events; the limit is 50,000,000")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": [0, 10**6]}, {}, "pixels a side; the limit is 4,096"),
        ({"t": [0, 3_600_000_000]}, {"bin_width": "1ms"}, "time steps; the limit is 10,000"),
        ({"x": [0, 4000], "y": [0, 4000]}, {"frames": 10_000, "image_size": 4000}, "GiB"),
    ],
)
def test_recordings_past_a_limit(folder, change, options, message):
    np.savez(folder / "0.npz", **dict.fromkeys("xytp", (0, 1)) | change)
    assert_refused_cheaply(folder.parent, message, **options)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1, 5000, 5000), "pixels a side"), ((1, 20_000, 2, 32, 32), "time steps"), ((50, 1000, 1000), "GiB")],
)
def test_arrays_are_checked_from_their_headers(tmp_path, monkeypatch, shape, message):
    monkeypatch.setattr(limits, "_memory_bytes", lambda: 80e6)
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros(shape, np.uint8), y=np.zeros(shape[0]))
    assert_refused_cheaply(tmp_path / "a.npz", message)


def test_a_header_that_overstates_its_array(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for key in "xy":
            with archive.open(f"{key}.npy", "w") as member:
                header = {"descr": "|u1", "fortran_order": False, "shape": (10**7, 100)}
                npy.write_array_header_1_0(member, header)
    assert_refused_cheaply(tmp_path / "a.npz", "damaged.*does not fit")


def test_too_many_classes():
    source = (np.zeros((30_000, 1)), np.arange(30_000))
    assert_refused_cheaply(source, "30,000 classes; the limit is 25,000", load=load_data)


def test_enlarging_is_checked_before_it_is_done():
    assert_refused_cheaply((np.ones((20_000, 2, 2)), np.zeros(20_000)), "GiB", image_size=4096)
