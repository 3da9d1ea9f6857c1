"""Finding the samples among the files that people keep in folders."""

from collections.abc import Iterator
from pathlib import Path

from nmcil.data.labels import clean_name, natural_key
from nmcil.data.pictures import PICTURE_SUFFIXES, looks_like_picture
from nmcil.data.recordings import READERS
from nmcil.errors import InputError

_CLUTTER = {"__macosx", "@eadir", "__pycache__", "$recycle.bin", "system volume information"}
# Samples that cannot be read are refused: passing them over would lose part of a class without a word.
_UNREADABLE = {
    ".heic .heif .jxl .jp2 .tga .dng .cr2 .cr3 .nef .arw": "Convert it to JPEG or PNG.",
    ".aedat4 .es": "Save its events as an .npz with x, y, t and p.",
}
_FIX_BY_SUFFIX = {suffix: fix for suffixes, fix in _UNREADABLE.items() for suffix in suffixes.split()}


def subfolders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def samples_in(folder: Path) -> Iterator[Path]:
    """The samples that lie in the folder itself."""
    return (path for path in _visible(folder) if _is_sample(path))


def samples_under(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The samples at any depth, in an order that is the same on every system."""
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return
    for path in _visible(folder):
        if path.is_dir():
            yield from samples_under(path, ancestors | {real})
        elif _is_sample(path):
            yield path


def has_samples(folder: Path) -> bool:
    return any(samples_under(folder))


def is_picture(path: Path) -> bool:
    """Whether a sample is an image rather than a recording or an array."""
    return path.suffix.lower() not in READERS


def check_readable(path: Path) -> None:
    if fix := _FIX_BY_SUFFIX.get(path.suffix.lower()):
        raise InputError(f"{path} is in a format that nmcil does not read. {fix}")
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file. Check the path, or the link's target.")


def _is_sample(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES or suffix in READERS or suffix in _FIX_BY_SUFFIX:
        return not path.is_dir()
    return not suffix and path.is_file() and looks_like_picture(path)


def _visible(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _CLUTTER)
    return sorted(paths, key=lambda path: (natural_key(clean_name(path.stem)), path.name))
