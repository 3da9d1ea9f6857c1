"""One movement, as each logger would write it. Whatever the file, the readings must be the same."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export.model.sensors import Sensors, mu_law
from hw_sim.errors import InputError
from nmcil.data import DataOptions, load_data, load_test_data, read_inputs, read_pieces

STREAM = DataOptions(encoding="stream")
ROWS = 200
TIMES = np.arange(ROWS) / 50
RIGHT = np.array([[0.25], [-0.5], [9.81]])


def movement(t, hertz=1.0):
    """[rows, 3], to a thousandth."""
    return (RIGHT + np.sin(2 * np.pi * hertz * np.asarray(t) + np.arange(3)[:, None])).T.round(3)


def log(header, row, times=TIMES, hertz=1.0):
    lines = [row(t, *values) for t, values in zip(times, movement(times, hertz).tolist(), strict=True)]
    return "".join(f"{line}\n" for line in [header, *lines] if line)


def plain(t, x, y, z):
    return f"{t:.4f},{x},{y},{z}"


def clock(t, start=9 * 3600):
    t = (start + t) % 86_400
    return f"{int(t // 3600):02}:{int(t // 60 % 60):02}:{t % 60:06.3f}"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def classes(root, header, row, name="{take}.csv", times=TIMES):
    for label, hertz in {"slow": 1, "fast": 2}.items():
        for take in range(3):
            put(root / label / name.format(take=take), log(header, row, times, hertz + take / 10))
    return root


@pytest.fixture(scope="module")
def like(tmp_path_factory):
    return load_data(classes(tmp_path_factory.mktemp("logs"), "time,ax,ay,az", plain), STREAM).input


def readings(tmp_path, text, like):
    (piece,) = read_pieces([put(tmp_path / "log.csv", text)], like)
    return piece.readings / 1000


def with_clock(name, cell):
    return log(f"{name},ax,ay,az", lambda t, x, y, z: f"{cell(t)},{x},{y},{z}")


CLEAN = log("time,ax,ay,az", plain)
HEADER, BODY = CLEAN.split("\n", 1)
LOGGERS = {
    "ms": with_clock("ms", lambda t: round(5000 + 1000 * t)),
    "microseconds of no name": with_clock("Zeit", lambda t: round(1e6 * t)),
    "epoch": with_clock("unix_time", lambda t: f"{1.7e9 + t:.2f}"),
    "epoch in whole seconds": with_clock("epoch", lambda t: int(1.7e9 + 0.41 + t)),
    "epoch in nanoseconds": with_clock("when", lambda t: 17 * 10**17 + round(1e9 * t)),
    "a spreadsheet's days": with_clock("Datum", lambda t: f"{45_000.5 + t / 86_400:.10f}"),
    "ISO": with_clock("at", lambda t: f"2024-03-01T{clock(t)}+01:00"),
    "over midnight": with_clock("date", lambda t: f"01/02/2024 {clock(t, 86_398)}"),
    "twelve hours": with_clock("date", lambda t: f"1/2/24 {clock(t, 46_798).replace('13:', '1:')} PM"),
    "minutes, as Excel leaves them": with_clock("time", lambda t: clock(t, 3598)[3:]),
    "Physics Toolbox": log("time,ax,ay,az,", lambda t, x, y, z: f"{clock(t).replace('.', ':')},{x},{y},{z},"),
    "packets": with_clock("received", lambda t: f"{round(50 * t) // 10 / 5 + round(50 * t) % 10 / 1e4:.4f}"),
    "jitter": with_clock("t", lambda t: f"{t + 0.006 * np.sin(977 * t):.4f}"),
    "a counter": with_clock("n", lambda t: round(50 * t) % 128),
    "newest first": "\n".join([HEADER, *BODY.splitlines()[::-1]]),
    "other order": log("AZ,Time,ax,battery,a_y", lambda t, x, y, z: f"{z},{t:.2f},{x},87,{y}"),
    "phyphox": log(
        '"Time (s)";"ax (m/s^2)";"ay (m/s^2)";"az (m/s^2)"',
        lambda *values: ";".join(f"{value:.9E}" for value in values).replace(".", ","),
    ),
    "title and units": f"Walk on 3 May,,,\nRate,50,,\n\n{HEADER}\ns,m/s²,m/s²,m/s²\n{BODY}",
    "colours and zeros": CLEAN.replace("\n", "\x1b[0m\n\x1b[0;32m") + "\0" * 99,
    "a clock that starts late": log(
        "gps_time,ms,ax,ay,az", lambda t, *xyz: f"{clock(t) * int(t > 1)},{plain(1000 * t, *xyz)}"
    ),
    "rows that end in a semicolon": HEADER + "\n" + BODY.replace("\n", ";\n"),
    "numpy's header": f"# {CLEAN}",
    "serial monitor": log(
        "09:00:00.000 -> ax,ay,az", lambda t, x, y, z: f"{clock(t // 0.05 * 0.05)} -> {x},{y},{z}"
    ),
    "Arduino's plotter": log("Started 1 sensor", lambda t, x, y, z: f"ax:{x}\tay:{y}\taz:{z}"),
    "messages": CLEAN.replace("\n1.0000", f"\nBattery low\n{HEADER}\n1.0000") + "4.0000,0.2",
    "two sensors in turn": log(
        "time,sensor,ax,ay,az", lambda t, x, y, z: f"{t:.2f},ACC,{x},{y},{z}\n{t:.2f},GYR,1,2,{t % 0.1:.2f}"
    ),
}


@pytest.mark.parametrize("logger", [name for name in LOGGERS if name != "two sensors in turn"])
def test_a_logger_gives_the_same_readings_and_the_same_network_input(tmp_path, like, caplog, logger):
    assert readings(tmp_path, LOGGERS[logger], like) == pytest.approx(movement(TIMES), abs=1e-9)
    assert not caplog.records
    for label in "ab":
        put(tmp_path / "new" / label / "0.csv", LOGGERS[logger])
        put(tmp_path / "new" / label / "1.csv", LOGGERS[logger])
    form = load_test_data(tmp_path / "new", STREAM)[2]
    assert form.channel_count == 3 + (logger == "other order") and form.sensors.rate == pytest.approx(
        50, abs=0.5
    )


@pytest.mark.parametrize("rate", [25, 62.5, 100, 416])
def test_another_rate_with_jitter_is_resampled(tmp_path, like, rng, rate):
    times = (np.arange(4 * rate) + np.r_[0, rng.uniform(-0.3, 0.3, int(4 * rate) - 1)]) / rate
    found = readings(tmp_path, log(HEADER, plain, times), like)
    assert len(found) >= ROWS - 2 and found[:198] == pytest.approx(movement(TIMES)[:198], abs=0.03)


def test_a_vibration_too_fast_for_the_rate_does_not_come_back_as_a_slow_one(tmp_path, like):
    found = readings(tmp_path, log(HEADER, plain, np.arange(800) / 200, hertz=49), like)
    assert abs(found[10:-10] - RIGHT.T).max() < 0.02


def test_what_is_no_log_is_named(tmp_path, like):
    (tmp_path / "today.raw").write_bytes(bytes(240))
    for paths, message in ([], "no logs"), ([tmp_path / "today.raw"], r"today\.raw is not a log"):
        with pytest.raises(InputError, match=message):
            list(read_pieces(paths, like))


def test_a_hole_or_a_restart_breaks_the_log_and_a_lost_row_does_not(tmp_path, like):
    times = np.r_[TIMES[:50], TIMES[51:100], 7 + TIMES[:60], TIMES[:70]]
    pieces = list(read_pieces([put(tmp_path / "a.csv", log(HEADER, plain, times))], like))
    assert [len(piece.readings) for piece in pieces] == [100, 60, 70]
    assert [piece.start for piece in pieces[:2]] == pytest.approx([0, 7]) and pieces[2].start > 8.2
    assert pieces[1].readings / 1000 == pytest.approx(movement(7 + TIMES[:60]))


@pytest.mark.parametrize(
    ("header", "row", "channels"),
    [
        (
            "time,time_of_flight,step",
            lambda t, x, y, z: f"{t},{500 + x},{int(y > -0.5)}",
            ("time_of_flight", "step"),
        ),
        ("T,RH,P", lambda t, x, y, z: f"{x},{y},{z}", ("t", "rh", "p")),
        ("time,x,y,z,p", lambda t, x, y, z: f"{t},{x},{y},{z},{1013 + x}", ("x", "y", "z", "p")),
        ("time,ax,ay,label", lambda t, x, y, z: f"{t},{x},{y},1", ("ax", "ay")),
        ("index,ms,ax", lambda t, x, y, z: f"{round(50 * t)},{round(1000 * t)},{x}", ("ax",)),
        ("", lambda t, x, y, z: f"{clock(t)} -> {x} {y} {z}", None),
    ],
)
def test_channels_are_told_from_clocks_events_and_labels(tmp_path, header, row, channels):
    data = load_data(classes(tmp_path, header, row, "{take}.csv" if header else "{take}.txt"), STREAM)
    assert data.input.channels == channels and data.input.channel_count == len(channels or "xyz")
    assert data.class_names == ["fast", "slow"] and data.input.sensors.rate == 50


@pytest.mark.parametrize("name", ["take {{take}}/{sensor}.csv", "{{take}}_{sensor}.csv"])
def test_a_takes_sensors_are_joined_by_their_clocks(tmp_path, name):
    def row(t, x, y, z):
        return f"{17 * 10**17 + round(1e9 * t)},{t},{z},{y},{x}"

    header = "time,seconds_elapsed,z,y,x"
    classes(tmp_path, header, row, name.format(sensor="Accelerometer"))
    classes(tmp_path, header, row, name.format(sensor="Gyroscope"), times=0.2 + np.arange(400) / 100)
    classes(
        tmp_path,
        "time,latitude",
        lambda t, x, *_: f"{17e17 + 1e9 * t:.0f},{x}",
        name.format(sensor="Location"),
        range(5),
    )
    put(tmp_path / "slow" / "take 0" / "Metadata.csv", "version,device\n3,phone\n")
    data = load_data(tmp_path, DataOptions(encoding="stream", series_rate=50))
    assert data.input.channels == tuple(
        f"{s} {axis}" for s in ("accelerometer", "gyroscope") for axis in "zyx"
    )
    assert len(data.train) + len(data.test) == 6
    piece = next(read_pieces([tmp_path / "slow"], data.input))
    assert piece.start == pytest.approx(0.2, abs=1e-5)
    assert piece.readings / 1000 == pytest.approx(np.tile(movement(TIMES[10:])[:, ::-1], 2), abs=0.03)


def test_sensors_that_take_turns_in_one_table_are_parted(tmp_path):
    sparse = log("t,ax,gx", lambda t, x, y, z: f"{t:.2f},{x},\n{t + 0.01:.2f},,{y}")
    for folder, text, count in ("a", LOGGERS["two sensors in turn"], 6), ("b", sparse, 2):
        for name in "one/1.csv", "two/1.csv":
            put(tmp_path / folder / name, text)
        form = load_test_data(tmp_path / folder, STREAM)[2]
        (piece,) = read_pieces([tmp_path / folder / "one"], form)
        assert (form.channel_count, form.sensors.rate) == (count, 50)
        assert piece.readings[:190, 0] / 1000 == pytest.approx(movement(TIMES)[:190, 0], abs=0.13)


def labelled(path, spans, column="activity", person=0):
    """`spans` are labels with their seconds. ax is the number of the span, and ay the person."""
    names = [(number, label) for number, (label, seconds) in enumerate(spans) for _ in range(50 * seconds)]
    noise = np.random.default_rng(person).integers(3, size=len(names)) / 8
    rows = [
        f"{i / 50},{number + i % 2 / 4},{person + noise[i]},{label}\n"
        for i, (number, label) in enumerate(names)
    ]
    return put(path, f"time,ax,ay,{column}\n" + "".join(rows))


def files(samples):
    return {name.split(" at ")[0] for name in samples.names}


DAY = [("", 4), ("walk", 12), ("tap", 1), ("", 2), ("Walk. ", 7), ("sit", 9)]


def test_a_column_of_labels_gives_windows_within_their_spans_and_whole_recordings_are_held_out(tmp_path):
    for person in range(5):
        labelled(tmp_path / f"p{person}.csv", DAY, person=person)
    data = load_data(tmp_path, STREAM)
    assert data.class_names == ["sit", "tap", "walk"] and data.input.frames == 20
    assert len(files(data.test)) == 1 and not files(data.test) & files(data.train)
    assert np.bincount(data.test.y).tolist() == [8, 1, 17]
    levels = data.test.x[:, :, 0].astype(int)
    is_tap = data.test.y == 1
    assert np.ptp(levels[~is_tap], axis=1).max() <= 2 and len({*levels[is_tap, 5:15].ravel() // 3}) <= 2
    assert data.background is None
    chosen = load_data(tmp_path, DataOptions(encoding="stream", test_pattern="p[01].csv"))
    assert len(files(chosen.test)) == 2 and chosen.input.sensors.offsets[1] == pytest.approx(3125, abs=9)


def test_what_lies_between_gestures_is_background(tmp_path):
    for person in range(5):
        labelled(tmp_path / f"p{person}.csv", [("", 3), ("tap", 1), ("", 2), ("flick", 1)], person=person)
    data = load_data(tmp_path, STREAM)
    assert (len(data.train), len(data.background)) == (4 * 2, 4 * (4 + 2))
    assert data.input.frames == 1 + 10 + 1
    assert not set(data.background[..., 0].ravel()) & set(data.train.x[:, 2:-1, 0].ravel())


def test_windows_that_were_cut_by_hand_stay_with_their_recording(tmp_path, rng):
    for recording in range(10):
        values = rng.normal(size=(250, 3))
        for start in range(0, 200, 50):
            text = "ax,ay,az\n" + "".join(plain(0, *row)[7:] + "\n" for row in values[start : start + 100])
            put(tmp_path / "all" / "ab"[recording % 2] / f"{start} of {recording}.csv", text)
            put(
                tmp_path
                / "given"
                / ("train" if start else "test")
                / "ab"[recording % 2]
                / f"{start} of {recording}.csv",
                text,
            )
    for folder in "all", "given":
        data = load_data(tmp_path / folder, STREAM)
        train, test = ({name[-5] for name in part.names} for part in (data.train, data.test))
        assert len(test) == 2 and not train & test


def test_one_long_log_gives_up_an_end_of_each_class(tmp_path):
    rows = [f"{i / 50},{i % 6000 + i % 7},{'ab'[i // 3000]}\n" for i in range(6000)]
    data = load_data(
        put(tmp_path / "log.csv", "time,ax,Tätigkeit\n" + "".join(rows)),
        DataOptions(encoding="stream", series_channels=["ax"]),
    )
    for label in 0, 1:
        train, test = (part.x[part.y == label, :, 0] for part in (data.train, data.test))
        assert len(test) >= 6 and (train.max() < test.min() or test.max() < train.min())


def test_labels_are_found_beside_folders_and_in_the_names_of_files(tmp_path):
    for person in "ann", "bob":
        labelled(tmp_path / "people" / person / "log.csv", DAY)
        labelled(tmp_path / "doubtful" / person / "log.csv", DAY, column="status", person=ord(person[0]))
        for part in "training", "testing":
            put(
                tmp_path / "edge" / part / f"{person}.2k{part}.csv",
                log("timestamp,ax,ay,az", lambda t, *xyz: plain(1000 * t, *xyz), hertz=ord(person[0]) / 50),
            )
    assert load_data(tmp_path / "people", STREAM).class_names == ["sit", "tap", "walk"]
    assert load_data(tmp_path / "edge", STREAM).class_names == ["ann", "bob"]
    with pytest.raises(InputError, match=r"could be the folders.*'status'.*label_column"):
        load_data(tmp_path / "doubtful", STREAM)
    for column, names in ("", ["ann", "bob"]), ("Status", ["sit", "tap", "walk"]):
        assert (
            load_data(tmp_path / "doubtful", DataOptions(encoding="stream", label_column=column)).class_names
            == names
        )


def test_a_number_that_follows_the_label_is_not_learnt(tmp_path):
    rows = [f"{i / 50},{np.sin(i):.3f},{(7, 2, 5)[i // 500]},{'abc'[i // 500]}\n" for i in range(1500)]
    data = load_data(put(tmp_path / "log.csv", "time,ax,code,label\n" + "".join(rows)), STREAM)
    assert data.input.channels == ("ax",) and "'code'" in data.account.warnings[0]


@pytest.mark.parametrize("name", ["monday/{sensor}.csv", "{sensor}.csv"])
def test_one_take_a_class_is_still_several_classes(tmp_path, name):
    for label, hertz in {"slow": 1, "fast": 2}.items():
        for sensor in "Accelerometer", "Gyroscope":
            put(tmp_path / label / name.format(sensor=sensor), log(HEADER, plain, hertz=hertz))
    _, names, form = load_test_data(tmp_path, STREAM)
    assert names == load_test_data(tmp_path, like=form)[1] == ["fast", "slow"]


def test_sensors_that_come_in_batches_and_channels_with_gaps_are_found(tmp_path):
    lines = BODY.splitlines()
    batches = [
        f"{kind},{line}" for i in range(0, ROWS, 10) for kind in ("ACC", "GYRO") for line in lines[i : i + 10]
    ]
    halves = log("t,ax,ay", lambda t, x, y, z: f"{t},{x},{y if round(50 * t) % 2 else 'NaN'}", TIMES[:60])
    for folder, text, count in ("a", "\n".join([f"kind,{HEADER}", *batches]), 6), ("b", halves, 2):
        for label in "one", "two":
            put(tmp_path / folder / label / "1.csv", text)
        assert load_test_data(tmp_path / folder, STREAM)[2].channel_count == count


def test_a_set_point_is_a_channel_and_an_index_is_no_clock(tmp_path):
    classes(
        tmp_path, ",time,ax,target", lambda t, x, y, z: f"{round(50 * t)},{round(1000 * t)},{x},{int(t) // 3}"
    )
    data = load_data(tmp_path, DataOptions(encoding="stream", time_unit="ms"))
    assert (data.input.channels, data.input.sensors.rate) == (("ax", "target"), 50)
    assert data.class_names == ["fast", "slow"]


def test_a_series_that_is_one_sample_keeps_its_rows_across_a_dropout(tmp_path, caplog):
    form, times = (
        load_data(classes(tmp_path / "set", HEADER, plain)).input,
        np.r_[TIMES[:100], 1 + TIMES[100:]],
    )
    x = read_inputs(put(tmp_path / "a.csv", log(HEADER, plain, times)), form)[1]
    assert pytest.approx(movement(times)) == x[0, :, 0].T and "has a hole before 3 s" in caplog.text


def test_a_series_that_is_too_long_for_one_sample_is_refused_before_it_is_copied(tmp_path, monkeypatch):
    put(
        classes(tmp_path, "time,ax,ay,az", plain) / "fast/0.csv",
        log("time,ax,ay,az", plain, np.arange(4097) / 50),
    )
    assert load_data(tmp_path, DataOptions(frames=ROWS)).input.shape == (3, 1, ROWS)
    monkeypatch.delattr("nmcil.data.series.stretches")
    with pytest.raises(InputError, match=r"0\.csv has 4,097 steps in a series; the limit is 4,096"):
        load_data(tmp_path, DataOptions())


def test_a_long_log_is_predicted_window_by_window(tmp_path, like):
    names, x = read_inputs(path := put(tmp_path / "a.csv", log(HEADER, plain, np.arange(400) / 50)), like)
    assert names == [f"{path} at {start}.0 s" for start in (0, 2, 4)]
    assert np.array_equal(x[0], next(read_pieces([path], like)).frames[:40])
    assert np.array_equal(read_inputs(movement(TIMES), like)[1], x[:1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("az", "gz"), "one column of numbers called 'az'"),
        (log(HEADER, plain, np.random.default_rng(0).permutation(TIMES)), "Time runs backwards"),
        (
            log(HEADER, lambda *values: plain(*values).replace(".", ",")),
            "line 2 has 8 fields but line 1 has 4",
        ),
        (log(HEADER, lambda t, x, y, z: f"{t},{x} g,{y} g,{z} g"), "line 2, has '0.25 g'"),
        (log(HEADER, lambda t, x, y, z: f"{t},{x},({abs(y)}),{z}"), r"line 2, has '\(0.341\)'"),
        (LOGGERS["ISO"].replace("2024-03-01T09:00:01.000+01:00", "1"), "line 52, has '1'.*not a time"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, like, text, message):
    with pytest.raises(InputError, match=message):
        readings(tmp_path, text, like)


def test_other_units_are_refused_where_stated_and_warned_of_where_not(tmp_path, like, caplog):
    stated = like.model_copy(update={"channels": ("ax (g)", "ay (g)", "az (g)")})
    with pytest.raises(InputError, match=r"called 'ax \(g\)'"):
        readings(tmp_path, LOGGERS["phyphox"], stated)
    readings(tmp_path, log(HEADER, lambda t, x, y, z: plain(t, x / 9.81, y / 9.81, z / 9.81)), like)
    assert "Check their units" in caplog.text


def test_frames_follow_their_definition():
    sensors = Sensors(rate=20, rows=2, scales=(1000,), offsets=(500,), gains=(2**17,))
    frames = sensors.frames(sensors.readings(np.array([[0.5], [0.532], [0.4], [0.38], [9.0]])))
    # The values are 0, 64, -200 and -240, so the means are 32 and -220.
    assert frames.tolist() == [[129, 50, 0, 50, 36], [121, 0, 96, 83, 28]]
    assert mu_law(np.array([0, 15, 16, 48, 65_520])).tolist() == [0, 15, 16, 32, 192]


@settings(max_examples=25, deadline=None)
@given(st.lists(st.integers(-(2**31) + 1, 2**31 - 1), min_size=3, max_size=40), st.integers(1, 2**30))
def test_later_rows_change_no_earlier_frame(values, gain):
    sensors, rows = Sensors(rate=30, rows=3, scales=(1,), offsets=(-(2**30),), gains=(gain,)), np.c_[values]
    frames = sensors.frames(rows)
    assert len(frames) == len(rows) // 3 and np.array_equal(
        sensors.frames(rows[:-1]), frames[: (len(rows) - 1) // 3]
    )
