import hashlib
import os
import shutil
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torchvision
from PIL import Image
from sklearn.datasets import load_digits
from spikingjelly import datasets

import nmcil
from hw_sim.errors import InputError
from nmcil.data import DataOptions, load_data, load_test_data, locate, named, read_inputs


@pytest.fixture
def home(isolated):
    return Path(os.environ["NMCIL_DATA"])


def test_digits_have_one_stratified_split():
    data = load_data("digits", seed=1)
    assert np.array_equal(data.test.x, load_test_data("Digits", seed=2)[0].x)
    assert np.bincount(data.test.y).tolist() == [round(0.2 * n) for n in np.bincount(load_digits().target)]
    assert (len(data.train), data.input.shape, data.input.scale) == (1438, (1, 8, 8), 16)
    # Runs are compared across versions, so the split must never move.
    assert int(data.test.x.sum()) == 111_863


def test_names_and_paths(home, tmp_path, monkeypatch, image_folder, caplog):
    monkeypatch.chdir(tmp_path)
    assert [locate(name) for name in ("CIFAR-10", "FashionMNIST", "cifar10_dvs")] == [
        "cifar10",
        "fashion-mnist",
        "cifar10-dvs",
    ]
    (home / "pets").mkdir()
    assert locate("pets") == str(home / "pets")
    image_folder(tmp_path, "pets/a", "mnist/a", "digits/a", count=1)
    for name in "pets", "mnist", "./digits":
        assert locate(name) == str(tmp_path / name)
    assert locate("digits") == "digits" and "./digits" in caplog.text
    with pytest.raises(InputError, match="Did you mean 'pets'"):
        locate("pest")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("minst", "Did you mean 'mnist'"),
        ("", "Unknown data set"),
        ("no/such.npz", "does not exist"),
        (__file__, "neither a folder nor"),
    ],
    ids=["typo", "empty", "missing", "other file"],
)
def test_what_is_not_data(source, message):
    with pytest.raises(InputError, match=message):
        load_data(source)


def test_an_npz_serves_its_name(home):
    np.savez(home / "CIFAR-10.npz", x=np.eye(4), y=["a", "a", "b", "b"])
    assert load_data("cifar10").class_names == ["a", "b"]


def test_mnist_is_downloaded_once_and_damage_is_reported(home, monkeypatch, rng, capsys):
    images, calls = rng.integers(0, 256, (4, 28, 28), dtype=np.uint8), []

    def download(url, download_root, filename, md5):
        print("Downloading")
        calls.append(url)
        labels = struct.pack(">2I", 2049, 4) + bytes([7, 3, 3, 7])
        content = labels if "labels" in filename else struct.pack(">4I", 2051, 4, 28, 28) + images.tobytes()
        Path(download_root, filename).with_suffix("").write_bytes(content)

    monkeypatch.setattr(torchvision.datasets.mnist, "download_and_extract_archive", download)
    for _ in range(2):
        data = load_data("mnist")
        assert np.array_equal(data.test.x[:, 0], images) and data.class_names == ["3", "7"]
    assert len(calls) == 4 and not capsys.readouterr().out
    os.truncate(home / "MNIST/raw/train-images-idx3-ubyte", 100)
    with pytest.raises(InputError, match="MNIST is missing or damaged"):
        load_data("mnist")


@pytest.mark.parametrize(
    "name",
    [
        "mnist",
        "fashion-mnist",
        "cifar10",
        "cifar100",
        "tiny-imagenet",
        "nmnist",
        "cifar10-dvs",
        "dvs-gesture",
    ],
)
def test_without_a_network_the_message_says_where_to_put_the_files(home, name):
    messages = []
    for _ in range(2):
        with pytest.raises(InputError, match="missing or damaged") as caught:
            load_data(name)
        messages.append(str(caught.value))
    assert str(home) in messages[0] and messages[0] == messages[1]


def test_tiny_imagenet_from_its_archive(home, tmp_path, image_folder):
    root = image_folder(tmp_path / "tiny-imagenet-200", "train/n1/images", "train/n2/images", count=2)
    image_folder(root, "val/images", "test/images", count=3)
    (root / "val/val_annotations.txt").write_text("0.png\tn2\t0\n1.png\tn1\t0\n2.png\tn2\t0\n")
    shutil.make_archive(home / root.name, "zip", tmp_path, root.name)
    data = load_data("tiny-imagenet")
    assert (data.class_names, len(data.train), data.test.y.tolist()) == (["n1", "n2"], 4, [0, 1, 1])
    assert np.array_equal(data.test.x[0].transpose(1, 2, 0), Image.open(root / "val/images/1.png"))


def test_hapt_from_its_archive(home, rng):
    with zipfile.ZipFile(home / "motion.zip", "w") as archive:
        archive.writestr("activity_labels.txt", "1 WALKING     \r\n2 SITTING     \r\n")
        archive.writestr("RawData/labels.txt", "1 1 2 2 400\n1 1 1 401 800\n3 2 1 1 400\n3 2 2 401 800\n")
        for name in "acc_exp01_user01", "gyro_exp01_user01", "acc_exp03_user02", "gyro_exp03_user02":
            rows = np.r_[[[0.9181, -0.1125001, 2 if "gyro" in name else 1]], rng.normal(size=(799, 3))]
            with archive.open(f"RawData/{name}.txt", "w") as file:
                np.savetxt(file, rows)
    result = nmcil.inspect("hapt")
    lines = (home / "motion/person01_take01.csv").read_text().splitlines()
    assert lines[:2] == ["time,ax,ay,az,gx,gy,gz,activity", "0.0,0.918,-0.113,1.0,0.918,-0.113,2.0,"]
    assert [line.split(",")[-1] for line in lines[2:]] == ["sitting"] * 399 + ["walking"] * 400
    assert result["classes"] == [{"name": name, "train": 4, "test": 4} for name in ("sitting", "walking")]


def test_nmnist_from_its_archives_through_spikingjelly(home, tmp_path, monkeypatch):
    resources = []
    for part in "Train", "Test":
        for digit in range(2):
            (tmp_path / part / str(digit)).mkdir(parents=True)
            (tmp_path / part / str(digit) / "1.bin").write_bytes(bytes([digit, 5, 128, 0, 0, 3, 4, 0, 0, 9]))
        archive = Path(shutil.make_archive(home / "NMNIST/download" / part, "zip", tmp_path, part))
        resources.append((archive.name, "its home page", hashlib.md5(archive.read_bytes()).hexdigest()))
    with pytest.raises(InputError, match=r"Train\.zip is missing or damaged"):
        load_data("nmnist")
    monkeypatch.setattr(datasets.NMNIST, "resource_url_md5", lambda: resources)
    data = load_data("nmnist")
    assert (home / "NMNIST/events_np").is_dir()
    assert np.array_equal(data.train.x, load_data(tmp_path).train.x) and data.train.x.sum() == 4
    (home / "NMNIST/events_np.building").touch()
    with pytest.raises(InputError, match="unfinished"):
        load_data("nmnist")


def test_cifar10_dvs_tests_on_the_last_tenth(home):
    for name in "airplane", "bird":
        (folder := home / "CIFAR10DVS/events_np" / name).mkdir(parents=True)
        for i in range(20):
            np.savez(folder / f"cifar10_{name}_{i}.npz", x=[i], y=[127], t=[0], p=[0])
    test, names, found = load_test_data("CIFAR10-DVS", DataOptions(frames=1))
    assert test.x[:, 0, 0, 127].argmax(1).tolist() == [18, 19, 18, 19]
    assert (names, found.shape) == (["airplane", "bird"], (2, 128, 128))


def test_cifar10_dvs_is_turned_as_in_spikingjelly_and_so_are_its_files_later(home, rng):
    (folder := home / "CIFAR10DVS" / "bird").mkdir(parents=True)
    for i in range(2):
        events = np.c_[rng.integers(2**15, size=50), np.arange(50)].astype(">u4")
        (folder / f"{i}.aedat").write_bytes(b"#!AER-DAT2.0\r\n" + events.tobytes())
    theirs, expected = datasets.cifar10_dvs._load_origin_data(folder / "1.aedat"), np.zeros((2, 128, 128))
    np.add.at(expected, (theirs["p"], theirs["y"], theirs["x"]), 1)
    data = load_data("cifar10-dvs", DataOptions(frames=1))
    assert np.array_equal(data.test.x[0, 0], expected)
    assert np.array_equal(read_inputs(folder / "1.aedat", data.input)[1], data.test.x)


@pytest.mark.parametrize("name", ["fsdd", "hapt", "tiny-imagenet"])
def test_a_download_with_another_checksum_is_not_kept(home, monkeypatch, name):
    def download(url, root, filename):
        with zipfile.ZipFile(Path(root, filename), "w") as archive:
            archive.writestr("top/recordings/0_theo_0.wav", "something else")

    monkeypatch.setattr(torchvision.datasets.utils, "download_url", download)
    with pytest.raises(InputError, match="another checksum"):
        load_data(name)
    assert not list(home.iterdir())


@pytest.mark.parametrize("extra", [b"", b"\0"])
def test_the_checksum_of_fsdd_is_that_of_its_real_clips(real_data, tmp_path, extra):
    with zipfile.ZipFile(tmp_path / "fsdd.zip", "w") as archive:
        for path in (real_data / "fsdd").glob("*.wav"):
            added = extra if path.name == "7_theo_3.wav" else b""
            archive.writestr(f"top/recordings/{path.name}", path.read_bytes() + added)
    assert named._is_fsdd(tmp_path / "fsdd.zip") == (not extra)


@pytest.mark.parametrize(
    ("name", "sizes", "mean", "std"),
    [
        ("mnist", (60_000, 10_000, 10), [0.1307], [0.3081]),
        ("cifar100", (50_000, 10_000, 100), [0.5071, 0.4865, 0.4409], [0.2673, 0.2564, 0.2762]),
    ],
)
def test_real_sets_have_their_published_statistics(real_data, name, sizes, mean, std):
    data = load_data(name)
    assert (len(data.train), len(data.test), len(data.class_names)) == sizes
    assert [*data.input.mean, *data.input.std] == pytest.approx(mean + std, abs=1e-4)


def test_real_tiny_imagenet(real_data):
    test, names, found = load_test_data("tiny-imagenet")
    root = real_data / "tiny-imagenet-200"
    assert names == sorted((root / "wnids.txt").read_text().split()) and found.shape == (3, 64, 64)
    file, name = (root / "val/val_annotations.txt").read_text().split()[:2]
    pixels = np.asarray(Image.open(root / "val/images" / file).convert("RGB")).transpose(2, 0, 1)
    assert [names[label] for label in test.y[(test.x == pixels).all((1, 2, 3))]] == [name]
