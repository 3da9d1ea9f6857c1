"""No published file is at hand, so these are written to the published layout."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

import nmcil
from hw_sim.errors import InputError
from nmcil.data import DataOptions, load_data, load_test_data


def write(path, labels):
    """A sample's first spikes are the same in all. The others are in the units of its label."""
    random = np.random.default_rng(len(labels))
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        times = file.create_dataset("spikes/times", len(labels), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", len(labels), h5py.vlen_dtype(np.uint16))
        for i, label in enumerate(labels):
            times[i] = np.r_[0.001, 0.009, 0.015, np.sort(random.uniform(0.03, 0.9, 400)), 1.2]
            units[i] = np.r_[0, 4, 699, random.integers(200 * label, 200 * label + 200, 400), 7]
        file["labels"], file["extra/speaker"] = np.uint16(labels), np.zeros(len(labels), np.uint16)
        file["extra/keys"] = np.array([b"zero", b"one", b"fuenf"])
    return path


@pytest.mark.parametrize(("name", "folder"), [("shd", ""), ("ssc", "SSC"), ("shd", "shd/extract")])
def test_a_set_is_found_by_name_by_its_folder_and_by_its_file(name, folder):
    home = Path(os.environ["NMCIL_DATA"], folder)
    train = write(home / f"{name}_train.h5", [0, 1, 2, 1])
    write(home / f"{name}_test.h5", [2, 1])
    for source in name.upper(), home, train:
        data = load_data(source)
        assert data.class_names == ["zero", "one", "fuenf"]
        assert (data.train.y.tolist(), data.test.y.tolist()) == ([0, 1, 2, 1], [2, 1])
        assert data.train.x.shape == (4, 100, 140) and (data.train.x.sum((1, 2)) == 403).all()
        assert np.argwhere(data.test.x[0, :2]).tolist() == [[0, 0], [1, 139]] and data.test.x[0, 0, 0] == 2
        assert "Cut 4 of 1,616 spikes" in data.notes[0].text


def test_the_settings_choose_the_bins_and_a_network_keeps_them(tmp_path):
    path = write(tmp_path / "mine.h5", [0, 1] * 5)
    data = load_data(path, DataOptions(image_size=700, bin_width="250ms", frames=5))
    assert data.train.x.shape == (8, 5, 700) and (data.train.x[:, 4, 7] == 1).all()
    assert load_test_data(path, like=data.input)[0].x.shape == (10, 5, 700)


def test_a_network_learns_from_it(tmp_path):
    train, test = (
        write(tmp_path / "shd_train.h5", [0, 1, 2] * 8),
        write(tmp_path / "shd_test.h5", [0, 1, 2] * 3),
    )
    settings = {
        "backbone": "mlp",
        "method": "joint",
        "tasks": 1,
        "bin_width": "0.1s",
        "frames": 10,
        "batch_size": 8,
    }
    run = nmcil.train(data=train, out=tmp_path / "run", quiet=True, **settings)
    assert nmcil.evaluate(run, data=test)["accuracy"] == 100


def test_what_is_missing_or_foreign_is_named(tmp_path):
    with pytest.raises(InputError, match=r"SSC is not in .*ssc_train\.h5"):
        load_data("ssc")
    with h5py.File(path := write(tmp_path / "a.h5", [0, 1]), "a") as file:
        file["spikes/units"][1] = np.full(404, 700)
    with pytest.raises(InputError, match="sample 1 has a negative time, or a unit beyond 700"):
        load_data(path)
    with h5py.File(path, "a") as file:
        del file["labels"]
    with pytest.raises(InputError, match="not laid out as SHD"):
        load_data(path)
    path.write_bytes(b"no HDF5")
    with pytest.raises(InputError, match="damaged"):
        load_data(path)
