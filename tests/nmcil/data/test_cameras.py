"""Each format against another program's writer or reader, and the quirks of real cameras."""

import os
import struct
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hw_sim.errors import InputError
from nmcil.data import Binning, DataOptions, InputFormat, cache, load_data, load_test_data, read_inputs
from nmcil.data.recordings import read_recording

DAVIS = b"#!AER-DAT2.0\r\n# AEChip: eu.seebetter.ini.chips.davis.Davis346red\r\n"


def assert_reads(path, written, **reading):
    recording = read_recording(path, Binning(by="time", upright=True, jaer_axes=True, **reading))
    for got, key in zip((recording.x, recording.y, recording.t, recording.on), "xytp", strict=True):
        assert np.array_equal(got, written[key]), key
    return recording


def assert_cut_is_named(path, lost=3):
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        read_recording(path)


def pairs(address, t):
    return np.c_[address, t].astype(">u4").tobytes()


def davis(x, y, t, p):
    return pairs(y << 22 | x << 12 | p << 11, t)


def version_3(minor, x, y, t, p):
    header = b"#!AER-DAT3.%d\r\n#Format: RAW\r\n#Source 1: DAVIS240C\r\n#!END-HEADER\r\n" % minor
    body = np.c_[x << 17 | y << 2 | p << 1 | 1, t].astype("<u4").tobytes()
    return header + struct.pack("<2H6I", 1, 1, 8, 4, 0, *[len(t)] * 3) + body


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a").mkdir()
    return tmp_path / "a"


def frames(folder, like=None, **options):
    return load_test_data(folder.parent, DataOptions(**options), like=like)[0].x[0]


def test_aedat_4_as_inivation_writes_it(tmp_path, events):
    dv, path, written = pytest.importorskip("dv_processing"), tmp_path / "a.aedat4", events(count=3000)
    store, writer = dv.EventStore(), dv.io.MonoCameraWriter
    for x, y, t, p in zip(*written.values(), strict=True):
        store.push_back(t, x, y, bool(p))
    writer(str(path), writer.EventOnlyConfig("camera", (640, 480))).writeEvents(store)
    assert assert_reads(path, written).sensor_size == (480, 640)
    assert_cut_is_named(path, lost=2000)


@pytest.mark.parametrize(("encoding", "name"), [("dat", "a.dat"), ("evt2", "a.raw")])
def test_prophesee_as_expelliarmus_writes_it(tmp_path, events, encoding, name):
    wizard, written = pytest.importorskip("expelliarmus").Wizard(encoding), events(side=304)
    table = np.zeros(200, np.dtype([("t", "<i8"), ("x", "<i2"), ("y", "<i2"), ("p", "u1")], align=True))
    for key, values in written.items():
        table[key] = values
    wizard.save(tmp_path / name, table)
    assert_reads(tmp_path / name, written)
    assert_cut_is_named(tmp_path / name)


def test_evt_3_with_vectors_and_a_clock_that_wraps(tmp_path, events):
    written, words, high = events(side=300), [], 4080
    written["t"] += high << 12
    for x, y, t, p in zip(*written.values(), strict=True):
        words += [0x8000 | tick & 4095 for tick in range(high, (t >> 12) + 1)] + [0x6000 | t & 4095, y]
        words += [0x2000 | p << 11 | x] if x % 2 else [0x3000 | p << 11 | x, 0x4001]
        high = t >> 12
    header = b"% evt 3.0\n% format EVT3;height=720;width=1280\n% end\n"
    (tmp_path / "a.raw").write_bytes(header + np.array(words, "<u2").tobytes())
    assert assert_reads(tmp_path / "a.raw", written).sensor_size == (720, 1280)


@pytest.mark.parametrize("name", ["a.h5", "a.csv"])
def test_tables_as_eventcv_writes_and_reads_them(tmp_path, events, name):
    eventcv, written, path = pytest.importorskip("eventcv"), events(), tmp_path / name
    table = np.stack(list(written.values()), axis=1)
    eventcv.from_numpy(table, sensor_size=(34, 34), time_unit="microseconds").save(str(path))
    assert_reads(path, written, columns="txyp")
    assert np.array_equal(eventcv.load(str(path), time_unit="microseconds").numpy(), table)


def test_tables_as_people_lay_them_out(tmp_path, events):
    x, y, t, p = (written := events()).values()
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        file.update(
            {"left/events/xs": x, "left/events/ys": y, "left/events/ts": t / 1e6, "left/events/ps": p}
        )
        file["left/imu"] = np.zeros((9, 4))
    with h5py.File(tmp_path / "fields.hdf5", "w") as file:
        file["CD/events"] = np.rec.fromarrays([x, y, 2 * p - 1, t], names="x,y,p,t")
    with h5py.File(tmp_path / "columns.h5", "w") as file:
        file["davis/events"] = np.c_[x, y, t, p].astype(float)
    np.savetxt(tmp_path / "a.csv", np.c_[t, x, y, p], "%d", ";", header="Timestamp;X;Y;Polarity", comments="")
    for path in tmp_path.iterdir():
        assert_reads(path, written)
    with h5py.File(tmp_path / "columns.h5", "a") as file:
        file["davis/right"] = np.c_[x, y, t, p]
    with pytest.raises(InputError, match="2 tables of events"):
        read_recording(tmp_path / "columns.h5")


@pytest.mark.parametrize("name", ["a.raw", "a.dat", "a.h5", "a.csv", "a.aedat4"])
def test_noise_is_named(tmp_path, rng, name):
    (tmp_path / name).write_bytes(b"#!AER-DAT4.0\r\n\4\0\0\0" * name.endswith("4") + rng.bytes(4000))
    with pytest.raises(InputError, match=name):
        read_recording(tmp_path / name)


def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "aedat", None)
    (tmp_path / "a.aedat4").write_bytes(b"#!AER-DAT4.0\r\n")
    with pytest.raises(InputError, match=r"nmcil\[events\]"):
        read_recording(tmp_path / "a.aedat4")


def test_davis_is_upright_as_in_tonic(tmp_path, events):
    tonic = pytest.importorskip("tonic.io")
    (tmp_path / "a.aedat").write_bytes(DAVIS + davis(**events(side=260)))
    assert_reads(tmp_path / "a.aedat", tonic.read_davis_346(str(tmp_path / "a.aedat"))[-1])


def test_aedat_3_0_counts_rows_from_the_bottom(tmp_path, events):
    written = events(side=180)
    for minor, y in (0, 179 - written["y"]), (1, written["y"]):
        (tmp_path / "a.aedat").write_bytes(version_3(minor, **written | {"y": y}))
        assert assert_reads(tmp_path / "a.aedat", written).sensor_size == (180, 240)


def test_sync_pulses_and_special_events_are_skipped_and_the_clock_may_wrap(tmp_path):
    address, t = [127 << 8, 1 << 15, 1 << 31, 127 << 1 | 1], [2**32 - 9, 2**32 - 5, 1, 7]
    (tmp_path / "a.aedat2").write_bytes(b"#!AER-DAT2.0\r\n" + pairs(address, t))
    assert_reads(
        tmp_path / "a.aedat2", {"x": [127, 0], "y": [0, 127], "t": [2**32 - 9, 2**32 + 7], "p": [1, 0]}
    )


def test_the_chip_can_be_stated_and_is_remembered(folder, events):
    body = davis(**events(side=260))
    (folder / "0.aedat").write_bytes(DAVIS + body)
    expected = frames(folder)
    (folder / "0.aedat").write_bytes(b"#!AER-DAT2.0\r\n" + body)
    with pytest.raises(InputError, match="event_chip"):
        frames(folder)
    samples, _, like = load_test_data(folder.parent, DataOptions(event_chip="davis346"))
    assert np.array_equal(samples.x[0], expected) and np.array_equal(read_inputs(folder, like)[1], samples.x)


@pytest.mark.parametrize("suffix", [".npy", ".csv"])
def test_the_order_of_columns_can_be_stated_and_is_remembered(folder, events, suffix):
    written = events()
    np.savez(folder / "0.npz", **written)
    expected, table = frames(folder), np.stack([written[key] for key in "tyxp"], axis=1)
    (folder / "0.npz").unlink()
    np.save(folder / "0", table) if suffix == ".npy" else np.savetxt(folder / "0.csv", table, "%d")
    with pytest.raises(InputError, match="event_columns"):
        frames(folder)
    samples, _, like = load_test_data(folder.parent, DataOptions(event_columns="tyxp"))
    assert np.array_equal(samples.x[0], expected) and np.array_equal(read_inputs(folder, like)[1], samples.x)


def test_a_stray_event_is_dropped_and_counted(folder, events, caplog):
    written = events(count=5000, side=260)
    written["y"][9] = 306
    (folder / "0.aedat").write_bytes(DAVIS + davis(**written))
    samples, _, found = load_test_data(folder.parent)
    assert (found.sensor_size, samples.x.sum()) == ((260, 346), 4999) and "Cut 1 of 5,000" in caplog.text
    (folder / "0.aedat").unlink()
    np.savez(folder / "0.npz", **written)
    frames(folder)
    assert "stretch the sensor to row 306" in caplog.text
    assert frames(folder, sensor_size=(260, 346)).sum() == 4999


@given(
    start=st.sampled_from([1, 999, 500_000, 10**6 + 1, 2**32, -70_000]) | st.integers(0, 10**12),
    unit=st.sampled_from(["s", "ms", "us", "ns"]),
    options=st.sampled_from(
        [{}, {"binning": "count"}, {"bin_width": "7ms"}, {"bin_width": "1ms", "frames": 9}]
    ),
    times=st.lists(st.integers(0, 50_000), min_size=1, max_size=40),
)
def test_frames_depend_on_neither_the_start_of_the_clock_nor_its_unit(
    tmp_path_factory, start, unit, options, times
):
    (folder := tmp_path_factory.mktemp("clips") / "a").mkdir()
    t, index = np.array(times), np.arange(len(times))
    np.savez(folder / "0.npz", x=index % 3, y=index % 5, t=t, p=index % 2)
    expected = frames(folder, **options, time_unit="us")
    moved = {"s": (t + start) / 1e6, "ms": (t + start) / 1e3, "us": t + start, "ns": (t + start) * 1000 + 789}
    np.savez(folder / "0.npz", x=index % 3, y=index % 5, t=moved[unit], p=index % 2)
    assert np.array_equal(frames(folder, **options, time_unit=unit), expected)


@pytest.mark.parametrize("clock", [lambda t: t / 1000, lambda t: t // 1000, lambda t: t * 1000])
def test_a_clock_in_another_unit_is_refused(folder, events, clock):
    written = events()
    np.savez(folder / "0.npz", **written | {"t": clock(written["t"])})
    with pytest.raises(InputError, match=r"0\.npz.*set time_unit"):
        frames(folder, bin_width="1ms", frames=300)


def test_a_recording_is_cut_by_half_only_where_frames_asked_for_it(folder, events, tmp_path):
    written = events()
    np.savez(folder / "0.npz", **written)
    np.savez(tmp_path / "long.npz", **written | {"t": written["t"] * 3})
    whole, cut = (
        load_test_data(folder.parent, DataOptions(bin_width="50ms", frames=n))[2] for n in (None, 6)
    )
    assert (
        read_inputs(tmp_path / "long.npz", cut)[1].sum() == (written["t"] - written["t"][0] < 100_000).sum()
    )
    with pytest.raises(InputError, match="after the last of the input's 6 frames"):
        read_inputs(tmp_path / "long.npz", whole)


def test_a_smaller_camera_is_refused_unless_the_sensor_is_set(folder, events):
    (folder / "0.aedat").write_bytes(DAVIS + davis(**events(side=260)))
    (folder / "1.aedat").write_bytes(version_3(1, **events(side=180)))
    with pytest.raises(InputError, match=r"1\.aedat is from a sensor of 180x240"):
        frames(folder)
    assert frames(folder, sensor_size=(260, 346)).sum() == 200


def test_a_stray_event_may_not_shrink_the_picture_into_a_corner(folder, events):
    written = events(count=5000)
    written["x"][9] = 1023
    np.savez(folder / "0.npz", **written)
    with pytest.raises(InputError, match=r"to column 1023\. If they are strays, set sensor_size"):
        frames(folder)


def test_a_dvs128_is_read_as_in_jaer_but_for_older_networks(folder):
    # jAER's column is 127 less bits 1 to 7, and its row is bits 8 to 14, from the bottom.
    (folder / "0.aedat").write_bytes(b"#!AER-DAT2.0\r\n" + pairs([100 << 8 | 7 << 1], [5]))
    samples, _, like = load_test_data(folder.parent)
    assert np.argwhere(samples.x[0]).tolist() == [[0, 1, 27, 120]]
    older = InputFormat(**like.model_dump() | {"binning": {"by": "time", "upright": True}})
    assert np.argwhere(frames(folder, older)).tolist() == [[0, 1, 120, 27]]


@pytest.mark.parametrize("closing", [b"", b"% end\n"])
@pytest.mark.parametrize("version", [2, 3])
def test_events_that_begin_with_a_percent_sign_are_no_header(tmp_path, events, version, closing):
    x, y, t, p = (written := events(side=300)).values()
    t += (0x2025 << 6 if version == 2 else 0x25 << 12) - t[0]  # "% " in EVT 2
    if version == 2:
        words = np.c_[8 << 28 | t >> 6, p << 28 | t % 64 << 22 | x << 11 | y].astype("<u4")
    else:
        words = np.c_[0x8000 | t >> 12, 0x6000 | t % 4096, y, 0x2000 | p << 11 | x].astype("<u2")
    assert words.tobytes().startswith(b"%")
    (tmp_path / "a.raw").write_bytes(b"%% evt %d.0\n" % version + closing + words.tobytes())
    assert_reads(tmp_path / "a.raw", written)


def test_events_that_begin_with_a_hash_are_no_header(tmp_path):
    x, y, t, p = np.array([[16, 3], [140, 9], [0x0102030A, 0x01020400], [1, 0]])
    body = pairs(y << 22 | x << 12 | p << 11 | 1, t)
    assert body.startswith(b"#\1\10\1\1\2\3\n")
    (tmp_path / "a.aedat").write_bytes(DAVIS + body)
    assert_reads(tmp_path / "a.aedat", {"x": 345 - x, "y": 259 - y, "t": t, "p": p})


def test_a_format_of_the_first_release_prepares_input_as_it_did(folder, caplog):
    binning = {"by": "width", "bin_width": 0.001, "binary": False}
    old = InputFormat(kind="events", shape=(2, 128, 128), frames=3, sensor_size=(128, 128), binning=binning)
    x, y, t, p = np.array([[5, 100], [7, 7], [1500, 2500], [1, 0]])
    for content in DAVIS + davis(x, y, t, p), version_3(0, x, y, t, p):
        (folder / "0.aedat").write_bytes(content)
        assert np.argwhere(frames(folder, old)).tolist() == [[1, 1, 7, 5], [2, 0, 7, 100]]
    (folder / "0.aedat").write_bytes(b"#!AER-DAT2.0\r\n" + pairs([1 << 15], [1500]))
    assert np.argwhere(frames(folder, old)).tolist() == [[1, 1, 127, 127]]
    (folder / "0.aedat").write_bytes(DAVIS + davis(x, y, t + 500_000, p))
    assert not frames(folder, old).any() and "Cut 2 of 2 events" in caplog.text


def test_the_cache_keeps_what_was_used_last(folder, events, monkeypatch):
    np.savez(folder / "0.npz", **events())
    monkeypatch.setattr(cache, "_MAX_BYTES", 60_000)  # two entries
    entries = []
    for count in 10, 11, 10, 9:
        frames(folder, frames=count)
        entries.append(set(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.npz")))
        for entry in entries[-1]:
            os.utime(entry, (0, entry.stat().st_mtime - 9))
    assert entries[3] & entries[1] == entries[0] and len(entries[3]) == 2


def test_recordings_of_several_formats_make_one_class(folder, events):
    x, y, t, p = events().values()
    np.savez(folder / "0.npz", x=x, y=y, t=t, p=p)
    np.savetxt(folder / "1.csv", np.c_[x, y, t, p], "%d", ",", header="x,y,t,p", comments="")
    data = load_data(folder.parent)
    assert np.array_equal(data.train.x, data.test.x)
