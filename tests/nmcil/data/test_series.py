import numpy as np
import pytest

from hw_sim.errors import InputError
from nmcil.data import DataOptions, InputFormat, load_data, read_inputs, tables

SERIES = DataOptions(series=True)
CLEAN = "time,ax,pressure\n0.0,-0.5,1200.5\n0.1,0.25,1201\n0.2,1.5,1199.25\n"


def write(root, rng, header="time,ax,pressure", lengths=(3,) * 5, extra=None):
    for label, name in enumerate(["run", "walk"]):
        (root / name).mkdir(parents=True, exist_ok=True)
        for i, length in enumerate(lengths):
            columns = [np.arange(length) / 10, rng.normal(0, 1, length), rng.normal(1200, 9, length)]
            columns += [np.full(length, label)] if extra else []
            np.savetxt(
                root / name / f"{i}.csv", np.transpose(columns), "%.3f", ",", header=header, comments=""
            )
    return root


@pytest.fixture
def like(tmp_path, rng):
    return InputFormat.model_validate_json(load_data(write(tmp_path / "set", rng)).input.model_dump_json())


def test_each_channel_is_on_its_own_scale_and_lengths_may_differ(tmp_path, rng):
    data = load_data(write(tmp_path, rng, lengths=(20, 24, 24, 22, 21)))
    assert (data.input.shape, data.input.channels, data.input.resize) == (
        (2, 1, 24),
        ("ax", "pressure"),
        None,
    )
    values = data.input.preprocess(data.train.x)
    assert values.mean((0, 2, 3)) == pytest.approx(0, abs=1e-4)
    assert values.std((0, 2, 3)) == pytest.approx(1, abs=1e-4)
    short = read_inputs(tmp_path / "run" / "0.csv", data.input)[1][0, :, 0]
    assert (short[:, 19:] == short[:, 19:20]).all() and not data.account.warnings
    assert "Padded 6 series" in data.account.short()[2]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,\r\n\r\n",
        CLEAN.replace(",", ";").replace(".", ","),
        "# logger 2\n" + CLEAN.replace(",", "\t").upper(),
        CLEAN.replace(",", "  "),
        "My walk\n" + CLEAN.replace("\n", "\ns,g,hPa\n", 1),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("\n", "\r").replace(",0.25", ", +0.25 "),
        CLEAN.replace("0.1,", "100,").replace("0.2,", "200,"),
        CLEAN.replace("\n0.1", "\n% paused; twice\n\n0.1"),
        "ax;pressure\n-5,0E-01;1200,5\n2,5E-01;1201\n1,5;1199,25",
        '"Pressure ", "note", "AX",\n1.2005e3,a,-.5,\n1201,,0.25,\n1199.25,b,1.5,\n',
        ",timestamp,ax,pressure\n0,2024-01-01 10:00,-0.5,1200.5\n1,x,0.25,1201\n2,y,1.5,1199.25",
    ],
)
def test_a_table_as_people_save_it(tmp_path, like, caplog, text):
    (tmp_path / "a.CSV").write_bytes(text.encode())
    x = read_inputs(tmp_path / "a.CSV", like)[1]
    assert x.tolist() == [[[[-0.5, 0.25, 1.5]], [[1200.5, 1201, 1199.25]]]] and not caplog.records


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.25", "ovf"), "line 3, has 'ovf' in column 'ax'"),
        (CLEAN.replace("0.1,", "#DIV/0!,"), "line 3, has '#DIV/0!'"),
        (CLEAN.replace("0.25", "0,25"), "line 3 has 4 fields"),
        ("ax;pressure\n1;1,201\n2;1,199\n", "line 2, has '1,201'"),
        ("ax;pressure\n1,5;1.201\n", "line 2, has '1,5'"),
        (CLEAN.replace("pressure", "ax"), "one column of numbers called 'ax'"),
        (CLEAN.split("\n", 1)[1], "no row of names"),
        (CLEAN.replace("0.1,", "0.3,"), "backwards at line 4"),
        (CLEAN + "".join(f"0.{i},0,1200\n" for i in range(3, 7)), "has 7 steps.*at most 3"),
        (CLEAN.replace(",1201", ',"1201'), "line 3 opens a quote"),
        ("time,ax,pressure\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, like, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_inputs(tmp_path / "a.csv", like)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1200.5", "120050"), "same units"),
        (CLEAN.replace("0.25", "NaN"), "1 reading left blank"),
        (CLEAN + "0.3,0,1200\n0.4,0,1200\n", "Cut 2 of 5 steps"),
    ],
)
def test_a_series_unlike_the_training_data_is_warned_of(tmp_path, like, caplog, text, message):
    (tmp_path / "a.csv").write_text(text)
    read_inputs(tmp_path / "a.csv", like)
    assert message in caplog.text


@pytest.mark.parametrize(
    ("header", "channels"), [("Time (s),T,t_air", ("t", "t_air")), ("t [ms],x,y", ("x", "y"))]
)
def test_a_temperature_is_no_clock(tmp_path, rng, header, channels):
    assert load_data(write(tmp_path, rng, header)).input.channels == channels


def test_a_clock_or_a_label_among_the_channels_is_left_out(tmp_path, rng):
    write(tmp_path, rng, "zeit,ax,pressure,activity", lengths=(20,) * 5, extra=True)
    data = load_data(tmp_path)
    assert data.input.channels == ("ax", "pressure")
    data = load_data(tmp_path, DataOptions(series_channels=["Pressure", "ax"]))
    assert data.input.channels == ("pressure", "ax") and not data.account.warnings


def test_arrays_and_files_of_arrays_are_series_if_that_is_said(tmp_path, rng):
    x, y = rng.normal(size=(10, 20, 6)).astype(np.float32), np.arange(10) // 5
    for i, one in enumerate(x):
        (tmp_path / str(y[i])).mkdir(exist_ok=True)
        np.save(tmp_path / str(y[i]) / f"{i}.npy", one)
    data = load_data((x, y), SERIES)
    turned = load_data((x.swapaxes(1, 2), y), DataOptions(series=True, channel_axis="first"))
    for other in load_data(tmp_path, SERIES), turned:
        assert np.array_equal(other.train.x, data.train.x) and other.input.mean == data.input.mean
    for given, like in (x, data.input), (tmp_path, data.input), (x.swapaxes(1, 2), turned.input):
        assert np.array_equal(read_inputs(given, like)[1], x.swapaxes(1, 2)[:, :, None])
    with pytest.raises(InputError, match="6 steps of 20 channels"):
        read_inputs(x.swapaxes(1, 2), data.input)


def test_spike_trains_stay_spikes(rng):
    x, options = rng.integers(0, 2, (10, 50, 4)), DataOptions(series=True, encoding="events")
    data = load_data((x, [0] * 10), options)
    assert (data.input.kind, data.input.sample_shape) == ("events", (50, 4))
    assert np.array_equal(read_inputs(x[0, :40], data.input)[1][0], np.pad(x[0, :40], ((0, 10), (0, 0))))
    with pytest.raises(InputError, match="not counts"):
        load_data((x / 2, [0] * 10), options)


@pytest.mark.parametrize(
    "make", [lambda rng: rng.normal(size=(10, 12, 9)), lambda rng: rng.random((10, 12, 9)) < 0.5]
)
def test_what_may_be_a_series_is_warned_of_and_never_resized(rng, make):
    x, y = make(rng), [0] * 10
    data = load_data((x, y))
    assert "set series to true" in data.account.warnings[0]
    with pytest.raises(InputError, match="cannot be converted"):
        read_inputs(x.swapaxes(1, 2), data.input)
    pictures = load_data((x, y), DataOptions(series=False))
    assert not pictures.account.warnings and read_inputs(x[:, :9], pictures.input)[1].shape == (10, 1, 12, 9)


def test_arrays_that_are_no_pictures_are_never_cropped(rng, caplog):
    like = load_data((rng.normal(size=(10, 9, 9)), [0] * 10)).input
    with pytest.raises(InputError, match="cannot be converted"):
        read_inputs(rng.normal(size=(5, 30, 9)), like)
    assert (
        read_inputs(rng.normal(size=(5, 18, 18)), like)[1].shape == (5, 1, 9, 9) and "resized" in caplog.text
    )


@pytest.mark.parametrize("cell", ["1,200.5", "1.200,5", "1\xa0200,5", "1'200.5"])
def test_a_channel_with_grouped_digits_is_not_passed_over_as_text(tmp_path, cell):
    (tmp_path / "a").mkdir()
    for i in range(2):
        (tmp_path / "a" / f"{i}.csv").write_text("ax;pressure\n" + f"{i};{cell}\n" * 3, "utf-8")
    with pytest.raises(InputError, match=r"line 2.*in column 'pressure'"):
        load_data(tmp_path)


def test_a_clock_that_is_rounded_is_no_other_rate(tmp_path):
    (tmp_path / "a").mkdir()
    for i, start in enumerate([0, 0.5, 0]):  # 400 Hz in whole milliseconds: mostly 2 apart, or mostly 3
        rows = np.c_[start + 2.5 * np.arange(10), np.arange(10) % (3 + i)]
        np.savetxt(tmp_path / "a" / f"{i}.csv", rows, "%d", ",", header="time,ax", comments="")
    assert not load_data(tmp_path).account.warnings


def test_a_long_table_is_read_in_blocks_and_keeps_its_line_numbers(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK", 100)
    values = rng.normal(size=(300, 2))
    lines = [
        "a,b",
        *(f"{a!r},{b!r}" + "\n# remark" * (i % 50 == 0) for i, (a, b) in enumerate(values.tolist())),
    ]
    (path := tmp_path / "a.csv").write_text("\n".join(lines))
    assert np.array_equal(tables.read_table(path).numbers(1), values[:, 1])
    for last, message in ("1,x", "line 308, has 'x'"), ("1,2,3", "line 308 has 3 fields"):
        path.write_text("\n".join([*lines, last]))
        with pytest.raises(InputError, match=message):
            tables.read_table(path).numbers(1)


def test_a_series_past_the_limit_is_refused_or_cut_as_set(tmp_path, rng):
    write(tmp_path, rng, lengths=(5000, 9))
    with pytest.raises(InputError, match=r"0\.csv has 5,000 steps"):
        load_data(tmp_path)
    data = load_data(tmp_path, DataOptions(frames=9))
    assert "Cut 9,982 of 10,018 steps" in data.account.warnings[0]
    expected = np.loadtxt(tmp_path / "run" / "0.csv", np.float32, delimiter=",", skiprows=1)[:9, 1:]
    assert np.array_equal(read_inputs(tmp_path / "run" / "0.csv", data.input)[1][0, :, 0], expected.T)
