"""The data sets that are known by name."""

import hashlib
import os
import re
import shutil
import sys
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from export.model.format import CIFAR10_DVS
from hw_sim.errors import InputError
from nmcil.data import hapt
from nmcil.data.account import passing_over
from nmcil.data.arrays import read_arrays
from nmcil.data.files import has_samples, list_folder, subfolders
from nmcil.data.folders import SPIKINGJELLY_EVENTS, Classes, labelled, read_folder
from nmcil.data.samples import Samples, Source
from nmcil.data.splitting import hold_out

_UNFINISHED = f"{SPIKINGJELLY_EVENTS}.building"  # there until SpikingJelly has written every recording
_TINY_IMAGENET_URL = "https://cs231n.stanford.edu/tiny-imagenet-200.zip"
_TINY_IMAGENET_MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
_FSDD_COMMIT = "26eb9aaf76e81b692f806f9140c2d2777410d7a1"
_FSDD_URL = f"https://github.com/Jakobovski/free-spoken-digit-dataset/archive/{_FSDD_COMMIT}.zip"
# GitHub packs its archives anew, so this is of the clips: `sha256sum *.wav | sha256sum` on these speakers'.
_FSDD_SPEAKERS = ("george", "jackson", "lucas", "theo", "yweweler")
_FSDD_SHA256 = "2081ce2d1ab951a3fad205483f5559e3690192482b749dfced92f870347f1e59"
_HAPT_URL = (
    "https://archive.ics.uci.edu/static/public/341/"
    "smartphone+based+recognition+of+human+activities+and+postural+transitions.zip"
)
_HAPT_SHA256 = "4ac4ae064227c07045a99551876b54d204837e995e298b6488559e209b3deb09"


def data_home() -> Path:
    return Path(os.environ.get("NMCIL_DATA") or "~/.cache/nmcil").expanduser()


def plain(name: str) -> str:
    """A name without its letter case and hyphens."""
    return re.sub(r"[-_ ]", "", name.lower())


def find_at_home(*names: str) -> Path | None:
    found = {plain(path.name): path for path in sorted(data_home().glob("*"))}
    return next((found[plain(name)] for name in names if plain(name) in found), None)


def _digits(test_only: bool) -> Source:
    """The 1,797 digits of 8x8 pixels that come with scikit-learn. The split is the same for every seed."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    names = [str(digit) for digit in range(10)]
    samples = Samples(digits.images.astype(np.uint8), digits.target.astype(np.int64))
    train, test = hold_out(samples, names, fraction=0.2, seed=0)
    return Source("digits", names, None if test_only else train, test, scale=16)


def _torchvision(class_name: str, test_only: bool) -> Source:
    from torchvision import datasets

    arrays: dict[str, object] = {}
    for part in ["test"] if test_only else ["train", "test"]:
        with _fetching(class_name, "its files there in torchvision's layout"):
            dataset = getattr(datasets, class_name)(data_home(), train=part == "train", download=True)
        arrays |= {f"x_{part}": dataset.data, f"y_{part}": dataset.targets}
    if class_name != "MNIST":  # whose classes torchvision calls "0 - zero" and so on
        arrays["class_names"] = dataset.classes
    return replace(read_arrays(class_name, arrays, test_only), scale=255)


def _tiny_imagenet(test_only: bool) -> Source:
    """Its test images have no labels, so its validation images are the test split."""
    folder = find_at_home("tiny-imagenet-200", "tiny-imagenet")
    is_right = partial(_has_digest, "md5", _TINY_IMAGENET_MD5)
    folder = folder or _download("Tiny-ImageNet", "tiny-imagenet-200", _TINY_IMAGENET_URL, is_right)
    return read_folder(folder, test_only)


def _fsdd(test_only: bool) -> Source:
    """Files are called digit_speaker_take.wav, and the first five takes are the official test split."""
    folder = find_at_home("fsdd", "free-spoken-digit-dataset")
    folder = folder or _download("FSDD", "fsdd", _FSDD_URL, _is_fsdd)
    listing = list_folder(folder / "recordings" if (folder / "recordings").is_dir() else folder)
    if listing.root.folders or not listing.root.entries:  # the user has sorted it
        return read_folder(folder, test_only)
    train: Classes = defaultdict(list)
    test: Classes = defaultdict(list)
    others = []
    for path in listing.root.samples:
        if parts := re.fullmatch(r"(\d)_[^_]+_(\d+)", path.stem):
            (test if int(parts[2]) < 5 else train)[parts[1]].append(path)
        else:
            others.append(path)
    names = sorted({*train, *test})
    if not names:
        raise InputError(f"{folder} has no files such as 0_theo_0.wav. Unpack the data set again.")
    notes = (*passing_over(others, "not named digit_speaker_take", is_warning=True), *listing.notes([]))
    return Source("fsdd", names, labelled(train, names), labelled(test, names), notes=notes)


def _hapt(test_only: bool) -> Source:
    """The logs' own labels are the classes."""
    is_right = partial(_has_digest, "sha256", _HAPT_SHA256)
    folder = find_at_home("motion") or _download("HAPT", "motion", _HAPT_URL, is_right, hapt.write_logs)
    logs = sorted(folder.glob(hapt.LOGS))
    tested = [log for log in logs if hapt.person(log) in hapt.TESTED]
    if not 0 < len(tested) < len(logs):
        raise InputError(f"{folder} is where HAPT is kept, and lacks its logs. Move that folder away.")
    train, test = (labelled({"hapt": own}, ["hapt"]) for own in (sorted({*logs} - {*tested}), tested))
    return Source("hapt", ["hapt"], None if test_only else train, test)


def _has_digest(algorithm: str, digest: str, archive: Path) -> bool:
    with archive.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == digest


def _is_fsdd(archive: Path) -> bool:
    clip = re.compile(rf"[^/]+/recordings/(\d_(?:{'|'.join(_FSDD_SPEAKERS)})_\d+\.wav)")
    with zipfile.ZipFile(archive) as files:
        clips = {found[1]: found[0] for found in map(clip.fullmatch, files.namelist()) if found}
        sums = (f"{hashlib.sha256(files.read(clips[name])).hexdigest()}  {name}\n" for name in sorted(clips))
        return hashlib.sha256("".join(sums).encode()).hexdigest() == _FSDD_SHA256


def _unzip(archive: Path, folder: Path) -> None:
    """An archive of one folder, under a new name."""
    shutil.unpack_archive(archive, folder.parent)
    (unpacked,) = subfolders(folder.parent)
    unpacked.rename(folder)


def _download(
    name: str,
    folder_name: str,
    url: str,
    is_right: Callable[[Path], bool],
    unpack: Callable[[Path, Path], None] = _unzip,
) -> Path:
    """Fetch, check and unpack a zip file. Half of either is never left in place."""
    from torchvision.datasets.utils import download_url

    folder, archive = data_home() / folder_name, data_home() / f"{folder_name}.zip"
    with _fetching(name, f"the archive {url} there as {archive.name}"):
        data_home().mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=data_home()) as scratch:
            if not zipfile.is_zipfile(archive):  # missing, or cut short
                download_url(url, scratch, archive.name)
                if not is_right(Path(scratch, archive.name)):
                    raise ValueError("what the server sent has another checksum")
                Path(scratch, archive.name).replace(archive)
            unpack(archive, unpacked := Path(scratch, folder_name))
            unpacked.rename(folder)
    return folder


def _event_set(class_name: str, other_name: str, side: int, test_only: bool) -> Source:
    """A set of recordings in class folders, or in SpikingJelly's layout, which is made if it is missing."""
    root = find_at_home(class_name, other_name) or data_home() / class_name
    if not _is_ready(root):
        _prepare_events(class_name, root)
    return replace(read_folder(root, test_only), sensor_size=(side, side))


def _is_ready(root: Path) -> bool:
    if not root.is_dir() or (root / _UNFINISHED).exists():
        return False
    if (root / SPIKINGJELLY_EVENTS).is_dir():
        return True
    is_uncut = (root / "extract").is_dir() or any(root.glob("*/trials_to_train.txt"))
    return not is_uncut and any(map(has_samples, subfolders(root)))


def _prepare_events(class_name: str, root: Path) -> None:
    """Have SpikingJelly fetch the archives if it can, unpack them, and write one .npz a recording."""
    from spikingjelly import datasets
    from torchvision.datasets.utils import check_integrity

    dataset = getattr(datasets, class_name)
    archives = {root / "download" / file: md5 for file, _, md5 in dataset.resource_url_md5()}
    wanted = f"{', '.join(archive.name for archive in archives)} in {root / 'download'}"
    if not dataset.downloadable():
        # Checked here, since SpikingJelly would delete a file that the user fetched by hand.
        for archive, md5 in archives.items():
            if not check_integrity(archive, md5):
                raise InputError(
                    f"{archive} is missing or damaged, and cannot be downloaded by a program. Get it from "
                    f"{dataset.resource_url_md5()[0][1]} and put {wanted}."
                )
    outputs = [root / name for name in ("extract", SPIKINGJELLY_EVENTS, _UNFINISHED)]
    new_outputs = [path for path in outputs if not path.exists()]
    with _fetching(class_name, wanted):
        root.mkdir(parents=True, exist_ok=True)
        try:
            dataset(str(root), data_type="event")
        except BaseException:
            for path in new_outputs:  # left there, they would block the next try
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            raise


def _cifar10_dvs(test_only: bool) -> Source:
    """The set has no split of its own. The last tenth of each class, by file number, is the test split."""
    source = _event_set("CIFAR10DVS", CIFAR10_DVS, 128, test_only=False)  # only lists the files
    source = replace(source, name=CIFAR10_DVS)  # under which its files are turned as papers have them
    samples = source.train
    if samples is None or source.test:  # the user has split it
        return source
    is_test = np.zeros(len(samples), dtype=bool)
    for label in range(len(source.class_names)):
        members = np.flatnonzero(samples.y == label)
        is_test[members[max(1, len(members) * 9 // 10) :]] = True
    return replace(source, train=samples[~is_test], test=samples[is_test])


def heidelberg_file(name: str) -> Path:
    """The training file of SHD or SSC, at home or in a folder of its name there."""
    folder, file = find_at_home(name) or data_home() / name, f"{name}_train.h5"
    for path in data_home() / file, folder / file, folder / "extract" / file:
        if path.is_file():
            return path
    raise InputError(
        f"{name.upper()} is not in {data_home()}. Get it from https://zenkelab.org/datasets, and unpack "
        f"{file} and {name}_test.h5 there."
    )


@contextmanager
def _fetching(name: str, wanted: str) -> Iterator[None]:
    """One message for all that can go wrong in another library's download, unpacking or parsing."""
    try:
        with redirect_stdout(sys.stderr):  # standard output is kept for results
            yield
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{name} is missing or damaged in {data_home()}, and could not be downloaded ({cause}). "
            f"Put {wanted}, or set NMCIL_DATA to the folder that has them."
        ) from error


HEIDELBERG_SETS = "shd", "ssc"
READERS: dict[str, Callable[[bool], Source]] = {
    "digits": _digits,
    "mnist": partial(_torchvision, "MNIST"),
    "fashion-mnist": partial(_torchvision, "FashionMNIST"),
    "cifar10": partial(_torchvision, "CIFAR10"),
    "cifar100": partial(_torchvision, "CIFAR100"),
    "tiny-imagenet": _tiny_imagenet,
    "nmnist": partial(_event_set, "NMNIST", "nmnist", 34),
    CIFAR10_DVS: _cifar10_dvs,
    "dvs-gesture": partial(_event_set, "DVS128Gesture", "dvs-gesture", 128),
    "fsdd": _fsdd,
    "hapt": _hapt,
}
NAMED_SETS = [*READERS, *HEIDELBERG_SETS]
