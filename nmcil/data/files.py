"""Finding the samples among the files that people keep in folders, and accounting for all the rest."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from export.model.format import InputFormat
from hw_sim.errors import InputError
from nmcil.data.account import Note, passing_over
from nmcil.data.decoding import SOUND_SUFFIXES, VIDEO_SUFFIXES, check_sound, has_sound
from nmcil.data.event_tables import has_event_columns
from nmcil.data.labels import natural_key, normal_text
from nmcil.data.pictures import PICTURE_SUFFIXES, looks_like_picture
from nmcil.data.recordings import READERS
from nmcil.data.tables import LOG_SUFFIXES, TABLE_SUFFIXES, table_start

_CLUTTER = {"__macosx", "@eadir", "__pycache__", "$recycle.bin", "system volume information"}
_PAPERWORK = {"", ".txt", ".md", ".pdf", ".html", ".json", ".xml", ".yaml", ".ini", ".db", ".py", ".bias"}
_APP_PAPERWORK = r"/(meta/(device|time)|Metadata|Annotation|Tags)\.csv$"  # of phyphox and Sensor Logger
# Samples that cannot be read are refused: passing them over would lose part of a class.
_UNREADABLE = {
    "images": (
        ".jxl .jp2 .tga .exr .dcm .dng .cr2 .cr3 .nef .arw .raf .orf .rw2",
        "Convert it to JPEG or PNG.",
    ),
    "recordings": (".es", "Save its events as an .npz with x, y, t and p."),
    "sounds": (".wv .ape .ac3 .gsm .spx .sph .w64 .pcm", "Convert it to WAV or FLAC."),
}
_FIXES = {suffix: fix for suffixes, fix in _UNREADABLE.values() for suffix in suffixes.split()}
_READ = {
    "images": PICTURE_SUFFIXES,
    "recordings": READERS,
    "sounds": SOUND_SUFFIXES,
    "tables": TABLE_SUFFIXES,
}
_FAMILIES = {suffix: name for name, suffixes in _READ.items() for suffix in suffixes} | {
    suffix: name for name, (suffixes, _) in _UNREADABLE.items() for suffix in suffixes.split()
}
# Beside one another, these could all be meant as samples, so none is passed over.
_RIVALS = PICTURE_SUFFIXES | {".npy", ".npz", ".bin", ".aedat"}

_MEDIA = PICTURE_SUFFIXES | SOUND_SUFFIXES | VIDEO_SUFFIXES | {".avi"}
# Tables and videos often come with samples of another kind, so a file of theirs has less of a vote.
_VOTES = dict.fromkeys(TABLE_SUFFIXES | LOG_SUFFIXES, 1 / 10) | dict.fromkeys(VIDEO_SUFFIXES, 1 / 11)

_NO_SAMPLE = "not a sample"
_UNKNOWN = "in no format that nmcil reads"
_DANGLING = "a link to nothing"
_LOOP = "a link to a folder above it"
_EMPTY = "a folder without samples"


@dataclass(frozen=True, eq=False)
class Folder:
    """The samples and the subfolders that have some, in an order that is the same on every system."""

    path: Path
    entries: list["Path | Folder"]

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def folders(self) -> list["Folder"]:
        return [entry for entry in self.entries if isinstance(entry, Folder)]

    @property
    def own_samples(self) -> list[Path]:
        return [entry for entry in self.entries if isinstance(entry, Path)]

    @property
    def samples(self) -> list[Path]:
        """At any depth."""
        groups = (entry.samples if isinstance(entry, Folder) else [entry] for entry in self.entries)
        return [path for group in groups for path in group]


@dataclass
class Listing:
    """Everything under a folder: the samples of one family in `root`, and the rest by why it is skipped."""

    root: Folder
    skipped: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))

    def notes(self, homes: Collection[Path]) -> list[Note]:
        """`homes` hold the class folders. What is skipped elsewhere is seldom a lost sample."""
        self._check_no_class_is_lost(homes)

        def matters(reason: str, path: Path) -> bool:
            if reason == _EMPTY:
                return path.parent in homes
            in_class = any(parent in homes for parent in path.parent.parents)
            return reason in (_DANGLING, _LOOP) or (reason != _NO_SAMPLE and in_class)

        return [
            note
            for reason, paths in self.skipped.items()
            for note in passing_over(
                paths, reason, any(matters(reason, path) for path in paths), self.root.path
            )
        ]

    def _check_no_class_is_lost(self, homes: Collection[Path]) -> None:
        for link in self.skipped.get(_DANGLING, []):
            if link.parent in homes and not link.suffix:
                raise InputError(
                    f"{link} is {_DANGLING}, and could be a class. Restore its target, or remove it."
                )
        empty = {path for path in self.skipped.get(_EMPTY, []) if path.parent in homes}
        for reason, paths in self.skipped.items():
            for path in paths if empty and reason != _NO_SAMPLE else []:
                if path.parent in empty and path.suffix.lower() in _MEDIA:
                    raise InputError(
                        f"{path.parent} has files such as {path.name!r}, but none like those of the other "
                        "classes. Convert them or, if the folder is no class, move it out."
                    )

    def unread_hint(self) -> str:
        """For a folder in which no sample was found."""
        for reason in _UNKNOWN, _DANGLING:
            if paths := self.skipped.get(reason):
                return f" It has {len(paths):,} such as {paths[0]}, which is {reason}."
        return ""


def list_folder(path: Path, like: InputFormat | None = None) -> Listing:
    """The samples are of the family that `like` takes, if there are such, or else of the commonest."""
    listing, families = Listing(Folder(path, [])), dict[Path, str]()
    whole = _walk(path, {path.resolve(), *path.resolve().parents}, families, listing.skipped)
    counts: defaultdict[str, float] = defaultdict(float)
    for file, name in families.items():
        counts[name] += 1 if name == "recordings" else _VOTES.get(file.suffix.lower(), 1)
    chosen = max(_READ, key=lambda name: round(counts[name], 6))
    if like and counts[family_for(like)]:
        chosen = family_for(like)
    if chosen == "sounds":
        # Among sounds, a video that is mute or damaged is a lost sample.
        for file in listing.skipped.get(_UNKNOWN, []):
            if file.suffix.lower() in VIDEO_SUFFIXES:
                check_sound(file)
    has_rivals = any(name == chosen and file.suffix.lower() in _RIVALS for file, name in families.items())

    def prune(folder: Folder) -> Folder:
        kept: list[Path | Folder] = []
        for entry in folder.entries:
            if isinstance(entry, Folder):
                pruned = prune(entry)
                kept.append(pruned) if pruned.entries else listing.skipped[_EMPTY].append(entry.path)
            elif families[entry] == chosen or (has_rivals and entry.suffix.lower() in _RIVALS):
                kept.append(entry)
            else:
                listing.skipped[f"the samples are {chosen}"].append(entry)
        return Folder(folder.path, kept)

    listing.root = prune(whole)
    return listing


def family(path: Path) -> str | None:
    """Which of "images", "recordings", "sounds" and "tables" a file is among, if any."""
    suffix = path.suffix.lower()
    table = table_start(path) if suffix in TABLE_SUFFIXES | LOG_SUFFIXES and path.is_file() else None
    if suffix in LOG_SUFFIXES:
        return "tables" if table and table.is_all_numbers() else None
    if table and has_event_columns(table):
        return "recordings"
    if not suffix and path.is_file() and looks_like_picture(path):
        return "images"
    if suffix in {"", *VIDEO_SUFFIXES} and path.is_file() and has_sound(path):
        return "sounds"
    return _FAMILIES.get(suffix)


def family_for(like: InputFormat) -> str:
    if like.signal:
        return "sounds" if like.signal == "sound" else "tables"
    return "recordings" if like.kind == "events" else "images"


def has_samples(folder: Path) -> bool:
    """Stops at the first. Tables do not count: many a folder has one for another purpose."""
    return any(family(path) not in (None, "tables") for path in _files_under(folder, frozenset()))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and not _is_clutter(path.name)]


def check_readable(path: Path) -> None:
    if fix := _FIXES.get(path.suffix.lower()):
        raise InputError(f"{path} is in a format that nmcil does not read. {fix}")
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file. Check the path, or the link's target.")


def _walk(path: Path, above: set[Path], families: dict[Path, str], skipped: dict[str, list[Path]]) -> Folder:
    with os.scandir(path) as found:
        children = [(path / child.name, child) for child in found]
    children.sort(key=lambda pair: (natural_key(normal_text(pair[0].stem)), pair[0].name))
    entries: list[Path | Folder] = []
    for child, entry in children:
        if _is_clutter(child.name) or re.search(_APP_PAPERWORK, child.as_posix()):
            skipped[_NO_SAMPLE].append(child)
        elif child.is_dir() if entry.is_symlink() else entry.is_dir():
            if (real := child.resolve()) in above:
                skipped[_LOOP].append(child)
            else:
                entries.append(_walk(child, above | {real}, families, skipped))
        elif name := family(child):
            families[child] = name
            entries.append(child)
        elif not child.exists():
            skipped[_DANGLING].append(child)
        else:
            skipped[_NO_SAMPLE if child.suffix.lower() in _PAPERWORK else _UNKNOWN].append(child)
    return Folder(path, entries)


def _files_under(path: Path, above: frozenset[Path]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        for child in path.iterdir():
            if not _is_clutter(child.name):
                yield from _files_under(child, above | {real})


def _is_clutter(name: str) -> bool:
    return name[0] == "." or name.lower() in _CLUTTER
