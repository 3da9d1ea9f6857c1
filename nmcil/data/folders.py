"""A folder as a source: one folder a class, with or without train and test folders above them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from export.model.format import InputFormat
from hw_sim.errors import InputError
from nmcil.data.account import passing_over
from nmcil.data.files import Folder, list_folder
from nmcil.data.labels import clean_name, sorted_classes
from nmcil.data.samples import Samples, Source, object_array
from nmcil.data.takes import group_takes

SPIKINGJELLY_EVENTS = "events_np"  # where it keeps a data set's recordings, beside other forms of them
_TRAIN = ("train", "training")
# The first that has labels is used.
_TEST = ("test", "testing", "val", "valid", "validation", "eval", "evaluation", "dev", "holdout")
_ANNOTATIONS = "val_annotations.txt"  # Tiny-ImageNet's: a file and its class on each line

Classes = dict[str, list[Path]]


def read_folder(
    path: Path, test_only: bool, level: str | None = None, like: InputFormat | None = None, logs: bool = False
) -> Source:
    """`level` is the setting `class_folders`. With `like`, a folder of samples is one class.

    So is a folder of `logs`, whose classes are then found within them.
    """
    notes = []
    if (path / SPIKINGJELLY_EVENTS).is_dir():
        others = sorted(child for child in path.iterdir() if child.name != SPIKINGJELLY_EVENTS)
        notes += passing_over(
            others, f"the recordings are in {SPIKINGJELLY_EVENTS}", is_warning=False, root=path
        )
        path /= SPIKINGJELLY_EVENTS
    listing = list_folder(path, like)
    root = listing.root
    if logs and (source := _loose_logs(root, test_only, is_new=like is None)):
        return replace(source, notes=tuple(listing.notes([path.parent])))
    if like and len(root.folders) < 2 and 2 * len(root.own_samples) > len(root.samples):
        source = _unsplit(root, {clean_name(root.name): root.samples}, test_only)
        return replace(source, notes=(*notes, *listing.notes([path.parent])))
    while len(root.folders) == 1 and _is_wrapper(root):  # as an archive unpacks: pets/pets/train
        (root,) = root.folders
    if not root.folders:
        raise InputError(
            f"{root.path} has no class folders with images, recordings, sounds or series in them."
            f"{listing.unread_hint()} Put each class's files in a folder of its name, and give the folder "
            "above those. `learn` and `inspect --run` also take one class's folder. "
            "For sensor logs with a column of labels, train the preset motion."
        )
    splits = _splits(root)
    homes = [folder for folder in splits or [root] if folder]
    if splits:
        train, test = (_read_classes(folder, level) if folder else {} for folder in splits)
        source = _split_source(root, train, test, test_only)
    else:
        _check_classes(root)
        train, test = _read_classes(root, level), {}
        source = _unsplit(root, train, test_only)

    spare = [path for folder in root.folders if test and _is_spare(folder, homes) for path in folder.samples]
    known = set(spare).union(*train.values(), *test.values())
    loose = [path for path in listing.root.samples if path not in known]
    notes += passing_over(spare, "another split is the test split", is_warning=False, root=path)
    notes += passing_over(loose, "in no class folder that is used", is_warning=True, root=path)
    return replace(source, notes=(*notes, *listing.notes([home.path for home in homes])))


def _loose_logs(root: Folder, test_only: bool, is_new: bool) -> Source | None:
    """Logs that lie directly in the folder, or in its train and test folders.

    For a network that is trained, so do takes in folders with a number or a date in their names.
    """
    numbered = [child for child in root.folders if re.search(r"\d", child.name) and not child.folders]
    takes = [group_takes(child.samples) for child in numbered]
    are_takes = not is_new and numbered == root.folders and all(len(own) == 1 < len(own[0]) for own in takes)
    is_loose = are_takes or (len(root.folders) < 2 and 2 * len(root.own_samples) > len(root.samples))
    name, splits = clean_name(root.name), [_TRAIN, _TEST]
    train, test = ([folder for folder in root.folders if _words(folder) & {*words}] for words in splits)
    if train and test and not any(folder.folders for folder in train + test):
        return _split_source(root, {name: train[0].samples}, {name: test[0].samples}, test_only)
    return _unsplit(root, {name: root.samples}, test_only) if root.entries and is_loose else None


def _words(folder: Folder) -> set[str]:
    """Of names such as "seg_train", "TrainingSet" and "testdata"."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower())
    return {re.sub(r"(data|set|dataset|images|imgs|split|dir)s?$", "", word) for word in words}


def _splits(root: Folder) -> tuple[Folder | None, Folder | None] | None:
    """The train and the test folder, unless the root holds classes."""
    train, test = _find_split(root, _TRAIN), _find_split(root, _TEST)
    if train and test and train is test:
        raise InputError(f"{train.path} is named as both the train and the test split. Rename it.")
    # A folder called "train" beside "bus" and "car" is a class.
    only_splits = all(_words(folder).intersection(_TRAIN + _TEST) for folder in root.folders)
    return (train, test) if (train and test) or ((train or test) and only_splits) else None


def _find_split(root: Folder, names: tuple[str, ...]) -> Folder | None:
    """The folder of classes that has one of these names, or has it as a word."""
    for name in names:
        found = [folder for folder in root.folders if name in _words(folder) and _has_classes(folder)]
        found = [folder for folder in found if folder.name.lower() == name] or found
        if len(found) > 1:
            raise InputError(f"Both {found[0].path} and {found[1].path} could be the {name} split. Keep one.")
        if found:
            return _unwrapped(found[0])
    return None


def _unwrapped(split: Folder) -> Folder:
    """As an archive unpacks: train/train/cat."""
    inner = split.folders
    return inner[0] if [child.name for child in inner] == [split.name] and _has_classes(inner[0]) else split


def _has_classes(folder: Folder) -> bool:
    """Tiny-ImageNet's test folder has only `images`, with no labels."""
    names = [child.name for child in folder.folders]
    return (folder.path / _ANNOTATIONS).is_file() or names not in ([], ["images"])


def _is_wrapper(root: Folder) -> bool:
    (inner,) = root.folders
    return not _splits(root) and not inner.own_samples and _find_split(inner, _TRAIN + _TEST) is not None


def _is_spare(folder: Folder, used: list[Folder]) -> bool:
    """Whether this is a further test split, as "val" is beside "test"."""
    return bool(_words(folder).intersection(_TEST) and folder.folders) and _unwrapped(folder) not in used


def _check_classes(root: Folder) -> None:
    """Refuse the layouts in which the folders are likely not the classes."""
    folders = root.folders
    words = set().union(*map(_words, folders))
    if len(folders) > 1 and words <= {*_TRAIN, *_TEST, ""} and words - {""}:
        raise InputError(
            f"{folders[0].path} has no class folders. Put each class's files in a folder of its name."
        )
    suspect = folders[0] if len(folders) == 1 else _find_split(root, _TRAIN + _TEST)
    if suspect and not suspect.own_samples and len(suspect.folders) > 1:
        raise InputError(
            f"{suspect.path} could be one class, or a folder of classes. For the classes in it, give that "
            "folder; for one class, move its files up into it."
        )
    for folder in folders:
        names = {child.name.lower() for child in folder.folders}
        if names.intersection(_TRAIN) and names.intersection(_TEST):
            raise InputError(
                f"{folder.path} has train and test folders within a class. Put them above the classes "
                f"instead, as in train/{folder.name} and test/{folder.name}."
            )


def _check_level(home: Folder) -> None:
    """Folders that hold the same subfolders may be splits, days or people rather than classes."""
    groups = [folder for folder in home.folders if 2 * len(folder.own_samples) < len(folder.samples)]
    names = [{clean_name(child.name).casefold() for child in group.folders} for group in groups]
    if len(groups) < 2 or 2 * len(groups) <= len(home.folders):
        return
    most = max(names, key=len)
    are_takes = all(re.match(r"(take|trial|rec(ording)?|rep)\W*\d", name.replace("_", " ")) for name in most)
    if len(most) > 1 and not are_takes and all(2 * len(own & most) > len(own) for own in names):
        raise InputError(
            f"{groups[0].path} and {groups[1].path} hold the same folders, such as {min(most)!r}, so either "
            "level could be the classes. If the outer folders are splits, name them train and test. "
            f"Otherwise set class_folders to 'outer' if {groups[0].name!r} is a class, or else to 'inner'."
        )


def _read_classes(home: Folder, level: str | None) -> Classes:
    annotated = [folder for folder in home.folders if folder.name == "images"]
    if annotated and (home.path / _ANNOTATIONS).is_file():  # unless a script has sorted them, as many do
        return _read_annotations(home.path / _ANNOTATIONS, annotated[0].samples)
    folders = home.folders
    if level is None:
        _check_level(home)
    elif level == "inner":
        folders = [child for group in folders for child in group.folders] or folders
    return _merged((clean_name(folder.name), folder.samples) for folder in folders)


def _read_annotations(annotations: Path, paths: list[Path]) -> Classes:
    rows = map(str.split, annotations.read_text(encoding="utf-8-sig", errors="replace").splitlines())
    class_of = {row[0]: row[1] for row in rows if len(row) > 1}
    if unknown := [path.name for path in paths if path.name not in class_of]:
        raise InputError(f"{annotations} gives no class for {unknown[0]}. Unpack the data set again.")
    return _merged((class_of[path.name], [path]) for path in paths)


def _merged(groups: Iterable[tuple[str, list[Path]]]) -> Classes:
    classes: Classes = {}
    for name, paths in groups:
        classes.setdefault(name, []).extend(paths)
    return classes


def _split_source(root: Folder, train: Classes, test: Classes, test_only: bool) -> Source:
    spelled = {name.casefold(): name for name in train} | {name: name for name in train}
    test = _merged((spelled.get(name, spelled.get(name.casefold(), name)), test[name]) for name in test)
    names = sorted_classes(str(root.path), [*train, *test])
    return Source(
        str(root.path),
        names,
        labelled(train, names) if train and not (test_only and test) else None,
        labelled(test, names) if test else None,
    )


def _unsplit(root: Folder, classes: Classes, test_only: bool) -> Source:
    names = sorted_classes(str(root.path), classes)
    samples = labelled(classes, names)
    return Source(str(root.path), names, None if test_only else samples, samples if test_only else None)


def labelled(classes: Classes, names: list[str]) -> Samples:
    groups = [classes.get(name, []) for name in names]
    labels = np.repeat(np.arange(len(names), dtype=np.int64), [len(group) for group in groups])
    paths = [path for group in groups for path in group]
    return Samples(object_array(paths), labels, object_array(list(map(str, paths))))
