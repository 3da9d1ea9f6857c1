import os
import struct
from pathlib import Path

import numpy as np
import pytest
from spikingjelly.datasets import utils

from hw_sim.errors import InputError
from nmcil.data import DataOptions, cache, load_data, load_test_data, read_inputs
from nmcil.data.recordings import read_recording


def atis(x, y, t, p):
    return np.c_[x, y, p << 7 | t >> 16, t >> 8 & 255, t & 255].astype(np.uint8).tobytes()


def aedat2(x, y, t, p):
    address = (127 - y) << 8 | (127 - x) << 1 | 1 - p
    return b"#!AER-DAT2.0\r\n# a comment\r\n" + np.c_[address, t].astype(">u4").tobytes()


def davis(x, y, t, p):
    pairs = np.r_[np.c_[(179 - y) << 22 | (239 - x) << 12 | p << 11, t], [[1 << 31, 0]]]  # then a frame
    return (
        b"#!AER-DAT2.0\r\n# AEChip: eu.seebetter.ini.chips.davis.DAVIS240C\r\n"
        + pairs.astype(">u4").tobytes()
    )


def aedat3(x, y, t, p):
    def packet(kind, pairs):
        return struct.pack("<2H6I", kind, 1, 8, 4, 0, *[len(pairs)] * 3) + pairs.astype("<u4").tobytes()

    pairs = np.c_[x << 17 | y << 2 | p << 1 | 1, t]
    body = packet(1, pairs[:7]) + packet(0, pairs[:2]) + packet(1, pairs[7:])
    return b"#!AER-DAT3.1\r\n#Format: RAW\r\n#!END-HEADER\r\n" + body


def assert_same(recording, expected):
    for got, key in zip((recording.x, recording.y, recording.t, recording.on), "xytp", strict=True):
        assert np.array_equal(got, expected[key]), key


@pytest.mark.parametrize(
    ("name", "encode", "peer"),
    [
        ("a.bin", atis, utils.load_ATIS_bin),
        ("a.aedat", aedat2, None),
        ("a.AEDAT", aedat3, utils.load_aedat_v3),
        ("a.aedat", davis, None),
    ],
)
def test_camera_formats_read_as_written_and_as_in_spikingjelly(tmp_path, events, name, encode, peer):
    path, written = tmp_path / name, events(side=128)
    path.write_bytes(encode(**written))
    assert_same(read_recording(path), written)
    if peer:
        assert_same(read_recording(path), peer(path))
    path.write_bytes(encode(**written)[:-3])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read_recording(path)


def test_every_form_of_array_reads_the_same(tmp_path, events):
    written = events(count=50)
    x, y, t, p = written.values()
    np.savez(tmp_path / "plain.npz", **written)
    np.savez(
        tmp_path / "seconds_signed_reversed.npz", X=x[::-1], Y=y[::-1], T=t[::-1] / 1e6, P=2 * p[::-1] - 1
    )
    np.save(tmp_path / "fields.npy", np.rec.fromarrays([t, p > 0, x, y], names="t,p,x,y"))
    np.save(tmp_path / "columns.npy", np.c_[x, y, t, p].astype(float))
    for path in tmp_path.iterdir():
        assert_same(read_recording(path), written)


@pytest.mark.parametrize(
    ("columns", "message"), [("txyp", "third column"), ("xypt", "polarity"), ("xyt", "not a recording")]
)
def test_other_columns_are_refused(tmp_path, events, columns, message):
    written = events()
    np.save(tmp_path / "a.npy", np.stack([written[key] for key in columns], axis=1))
    with pytest.raises(InputError, match=message):
        read_recording(tmp_path / "a.npy")


def test_files_that_are_not_recordings_are_refused(tmp_path, rng):
    for name, content in {"empty.bin": b"", "noise.bin": rng.bytes(5000), "text.aedat": b"hello"}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=name):
            read_recording(tmp_path / name)


def binned(folder, x, y, t, p, **options):
    (folder / "a").mkdir(exist_ok=True)
    np.savez(folder / "a" / "0.npz", x=x, y=y, t=t, p=p)
    return load_test_data(folder, DataOptions(**options))[0].x[0]


@pytest.mark.parametrize(
    ("start", "options", "counts"),
    [
        (0, {"frames": 3}, [3, 1, 2]),
        (0, {"frames": 3, "binning": "count"}, [2, 2, 2]),
        (0, {"bin_width": "1ms"}, [3, 1, 1, 1]),
        (0, {"bin_width": "1ms", "frames": 3}, [3, 1, 1]),
        (0, {"bin_width": "2ms", "frames": 4}, [4, 2, 0, 0]),
        (0, {"frames": 3, "binary_events": True}, [1, 1, 1]),
        (1_700_000_000_000_000, {"bin_width": "1ms"}, [3, 1, 1, 1]),
    ],
)
def test_binning_by_hand(tmp_path, start, options, counts):
    t = start + np.array([1000, 1500, 1999, 2000, 3000, 4000])
    frames = binned(tmp_path, [2] * 6, [1] * 6, t, [1] * 6, **options)
    assert frames[:, 1, 1, 2].tolist() == counts and frames.sum() == sum(counts)


def test_large_counts_do_not_wrap(tmp_path):
    frames = binned(tmp_path, *np.zeros((4, 40_000), int), frames=2)
    assert frames[:, 0].ravel().tolist() == [40_000, 0]


@pytest.mark.parametrize("binary", [False, True])
def test_shrinking_adds_up_sensor_pixels(tmp_path, events, binary):
    written, options = events(count=50_000, side=128), {"binning": "count", "binary_events": binary}
    full, shrunk = (binned(tmp_path, **written, **options, image_size=side) for side in (None, 48))
    assert (full.max() == 1) == binary
    to_cells = (np.arange(48)[:, None] == np.arange(128) * 48 // 128).astype(float)
    assert np.array_equal(shrunk, to_cells @ full @ to_cells.T)
    ready_made = load_test_data((full[None], [0]), DataOptions(**options, image_size=48))[0]
    assert np.array_equal(ready_made.x[0], shrunk)


@pytest.fixture
def recordings(tmp_path, events):
    for name in "ab":
        (tmp_path / name).mkdir()
        for i in range(3):
            (tmp_path / name / f"{i}.bin").write_bytes(atis(**events()))
    return tmp_path


@pytest.mark.parametrize("options", [{}, {"binning": "count", "image_size": 9}, {"bin_width": "20ms"}])
def test_prediction_sees_what_training_saw(recordings, options):
    samples, _, like = load_test_data(recordings, DataOptions(**options))
    np.save(recordings / "frames.npy", samples.x[0])
    names, x = read_inputs([recordings], like)
    assert len(names) == 7 and np.array_equal(x, samples.x[[0, 1, 2, 3, 4, 5, 0]])


def test_recordings_follow_ready_made_frames_only_if_their_binning_is_stated(recordings):
    samples = load_test_data(recordings, DataOptions(frames=4, binning="count"))[0]
    with pytest.raises(InputError, match="binning"):
        read_inputs([recordings], load_data((samples.x, samples.y)).input)
    like = load_data((samples.x, samples.y), DataOptions(binning="count")).input
    assert np.array_equal(read_inputs([recordings], like)[1], samples.x)


def test_another_camera_is_noticed(recordings, events, caplog):
    like = load_data(recordings).input
    np.savez(recordings / "small.npz", **events(side=16))
    np.savez(recordings / "large.npz", **events(side=35))
    read_inputs([recordings / "small.npz"], like)
    assert "one corner" in caplog.text
    with pytest.raises(InputError, match=r"large\.npz.*beyond the sensor of 34x34"):
        read_inputs([recordings / "large.npz"], like)


def test_cache_follows_content_and_settings(recordings, events, monkeypatch):
    calls, convert = [], cache.convert_recordings
    monkeypatch.setattr(cache, "convert_recordings", lambda *args: calls.append(1) or convert(*args))
    files = sorted(recordings.rglob("*"))

    def load(**options):
        return load_test_data(recordings, DataOptions(**options))[0].x

    first = load()
    assert np.array_equal(load(), first) and len(calls) == 1
    (entry,) = Path(os.environ["XDG_CACHE_HOME"]).rglob("*.npz")
    content = bytearray(entry.read_bytes())
    content[5000] ^= 1
    entry.write_bytes(content)
    assert np.array_equal(load(), first) and len(calls) == 2
    assert not np.array_equal(load(binning="count"), first)

    changed, before = recordings / "a" / "0.bin", (recordings / "a" / "0.bin").stat()
    changed.write_bytes(atis(**events()))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = load()
    assert not np.array_equal(second[0], first[0])
    monkeypatch.setenv("XDG_CACHE_HOME", str(changed))  # no folder can be made there
    assert np.array_equal(load(), second)
    assert sorted(recordings.rglob("*")) == files


def test_raw_nmnist_bins_to_the_published_frames(real_data):
    raw, frames = load_data("N-MNIST", DataOptions(frames=9)), load_data("nmnist_frames.npz")
    for ours, theirs, count in (raw.train, frames.train, 1000), (raw.test, frames.test, 100):
        expected = theirs[np.argsort(theirs.y[:count], kind="stable")]  # ours come class by class
        np.testing.assert_array_equal(ours.x, expected.x, strict=True)
        assert np.array_equal(ours.y, expected.y)
