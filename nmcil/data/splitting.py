"""Splitting samples into training and test samples, with related ones on one side."""

import hashlib
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from export.model.format import InputFormat
from export.text import counted
from nmcil.data.account import Note
from nmcil.data.related import groups_of, linked, relations, sample_fingerprints, window_relations
from nmcil.data.samples import Samples, join

MAX_VALIDATION_SHARE = 0.2
LARGEST_VALIDATION_GROUP = 0.4  # of a class's training samples
_TOLERATED_LEAK = 0.02  # of the test samples. Published sets have some near copies too.

Split = tuple[Samples, Samples, list[Note]]


def hold_out(samples: Samples, class_names: list[str], fraction: float, seed: int) -> tuple[Samples, Samples]:
    """Training and test samples, by whole groups. A class is split alike alone and among others."""
    is_test = _held_out(samples, class_names, fraction, seed)
    return samples[~is_test], samples[is_test]


def _held_out(samples: Samples, class_names: list[str], fraction: float, seed: int) -> np.ndarray:
    is_test, is_usable = np.zeros(len(samples), bool), samples.groups is None or samples.groups >= 0
    for label, name in enumerate(class_names):
        members = np.flatnonzero((samples.y == label) & is_usable)
        members = members[_shuffled(len(members), f"{seed}/{name}")]
        is_test[members] = draw(samples, members, _share(fraction, len(members)), largest_share=1)
    return is_test


def _shuffled(count: int, key: str) -> np.ndarray:
    """By a hash, since numpy does not promise the same random numbers in its next version."""
    return np.argsort(np.frombuffer(hashlib.shake_128(key.encode()).digest(8 * count), "<u8"), kind="stable")


def draw(samples: Samples, members: np.ndarray, count: int, largest_share: float) -> np.ndarray:
    """A mask of about `count` of the shuffled `members`, in whole groups, that leaves some over.

    If every group is too large, it takes the smallest, unless that is over `largest_share` of the members.
    """
    groups = members if samples.groups is None else samples.groups[members]
    # A group takes the turn of its first sample, so large ones come first no more often than small ones.
    by_index = np.argsort(members)
    names, first, sizes = np.unique(groups[by_index], return_index=True, return_counts=True)
    taken, missing, left = [], count, len(members)
    for group in np.argsort(by_index[first]).tolist():
        if missing <= 0:
            break
        if sizes[group] < min(2 * missing, left):
            taken.append(names[group])
            missing, left = missing - sizes[group], left - sizes[group]
    if count and not taken and len(names) > 1 and sizes.min() <= largest_share * len(members):
        taken.append(names[sizes.argmin()])
    return np.isin(groups, taken)


def split_samples(
    parts: list[Samples], class_names: list[str], form: InputFormat | None, fraction: float, seed: int
) -> Split:
    """Holds out a `fraction` of each class of one part. Without a `form`, the samples are windows of logs.

    Two parts are a given split. It loses the test samples that have relatives in training and, if most have,
    is made anew.
    """
    samples = join(parts) if parts[1:] else parts[0]
    links = relations(samples.x, samples.y, form, samples.names) if form else window_relations(samples)
    if len(parts) == 1:
        return _split(samples, links, class_names, fraction, seed)
    train, test = parts
    is_test = np.arange(len(samples)) >= len(train)
    # Not by groups: windows that follow the training part of a recording leak only where they overlap it.
    leaks = is_test & (links @ ~is_test)
    names, notes = samples.described(leaks), list[Note]()
    found = f"The training data has copies or near copies of {counted(len(names), 'test sample')}"
    if len(names) > len(test) / 2:
        marks = (
            sample_fingerprints(samples.x)
            if form
            else np.array([hash(one.values.tobytes()) for one in samples.x])
        )
        once = ~is_test | ~np.isin(marks, marks[~is_test])
        once |= np.bincount(samples.y[once])[samples.y] < 2  # or nothing would be left to test on
        train, test, notes = _split(samples[once], _among(links, once), class_names, fraction, seed)
        text = (
            f"{found}, such as {names[0]!r}. So all samples were split anew, with related ones on one side."
        )
        return train, test, [Note(text, True, names), *notes]
    if len(names) > _TOLERATED_LEAK * len(test):
        notes.append(Note(f"{found}, such as {names[0]!r}. Those are left out of the test.", True, names))
        test = test[~leaks[is_test]]
    elif names:
        notes.append(Note(f"{found}.", False, names))
        leaks[:] = False
    test = replace(test, groups=groups_of(links)[is_test & ~leaks])
    groups = _groups(train.y, _among(links, ~is_test), MAX_VALIDATION_SHARE, LARGEST_VALIDATION_GROUP)[0]
    train = replace(train, groups=groups)
    return _without_gaps(train), test, notes + _gap_notes(train, groups < 0)


def _split(samples: Samples, links: csr_array, class_names: list[str], fraction: float, seed: int) -> Split:
    groups, uniform = _groups(samples.y, links, fraction, largest_share=1)
    is_test = _held_out(replace(samples, groups=groups), class_names, fraction, seed)
    if samples.x.dtype == object:  # a log that has several classes goes to one side with them all
        is_chosen = _recordings_held_out(samples, links, fraction, seed)
        is_test = np.where(np.isin(samples.y, samples.y[is_chosen]), is_chosen, is_test)
    is_train, whole_groups = ~is_test & (groups >= 0), groups.copy()
    test = replace(samples[is_test], groups=groups[is_test])
    groups[is_train] = _groups(
        samples.y[is_train], _among(links, is_train), MAX_VALIDATION_SHARE, LARGEST_VALIDATION_GROUP
    )[0]
    train = replace(samples, groups=groups)[is_train & (groups >= 0)]
    notes = _group_notes(samples, np.where(groups < 0, -1, whole_groups), [class_names[i] for i in uniform])
    return train, test, notes + _gap_notes(samples, groups < 0)


def _recordings_held_out(samples: Samples, links: csr_array, fraction: float, seed: int) -> np.ndarray:
    """A recording is taken if that brings its classes nearer to the `fraction`, and leaves enough of each."""
    assert samples.groups is not None
    _, first, own_group = np.unique(samples.groups, return_index=True, return_inverse=True)
    recordings = groups_of(links + linked(np.c_[first[own_group], np.arange(len(samples))], len(samples)))
    counts = np.zeros((recordings.max() + 1, samples.y.max() + 1))
    np.add.at(counts, (recordings, samples.y), 1)
    shares, taken, chosen = counts / counts.sum(0).clip(1), np.zeros(counts.shape[1]), []
    for recording in _shuffled(len(shares), str(seed)).tolist():
        has = shares[recording] > 0
        before, after = taken[has], (taken + shares[recording])[has]
        is_nearer = abs(after - fraction).sum() < abs(before - fraction).sum() - 1e-9
        if (is_nearer or not before.any()) and after.max() <= max(0.6, fraction):
            taken[has] = after
            chosen.append(recording)
    return np.isin(recordings, chosen)


def _groups(
    y: np.ndarray, links: csr_array, fraction: float, largest_share: float
) -> tuple[np.ndarray, list[int]]:
    """Groups from which a `fraction` of each class can be drawn, and the labels of the classes that are all alike.

    Where no group is under `largest_share` of its class, a piece is cut off one, as off the end of a long
    recording. The samples that overlap the cut get -1. A class that is all alike has no groups to keep.
    """
    groups, uniform = groups_of(links), []
    for label in np.unique(y).tolist():
        members = np.flatnonzero(y == label)
        sizes, count = np.unique_counts(groups[members])[1], _share(fraction, len(members))
        if sizes.min() == 1 or sizes.min() < largest_share * len(members):
            continue
        own = _among(links, members)
        is_piece = np.isin(np.arange(len(members)), reverse_cuthill_mckee(own, symmetric_mode=True)[:count])
        # Two links far, since a slight overlap is not found.
        is_gap = (own @ (is_piece | own @ is_piece)) & ~is_piece
        rest = groups[members[~is_piece & ~is_gap]]
        if np.isin(rest, groups[members[is_piece]]).sum() >= count:
            groups[members[is_piece]], groups[members[is_gap]] = groups.max() + 1, -1
        elif len(sizes) == 1:
            groups[members] = groups.max() + 1 + np.arange(len(members))
            uniform.append(label)
    return groups, uniform


def _among(links: csr_array, rows: np.ndarray) -> csr_array:
    return links[rows][:, rows]


def _without_gaps(samples: Samples) -> Samples:
    assert samples.groups is not None
    return samples[samples.groups >= 0] if (samples.groups < 0).any() else samples


def _share(fraction: float, size: int) -> int:
    return min(max(1, round(fraction * size)), size - 1)


def _group_notes(samples: Samples, groups: np.ndarray, uniform: list[str]) -> list[Note]:
    notes, (numbers, sizes) = [], np.unique_counts(groups[groups >= 0])
    if names := samples.described(np.isin(groups, numbers[sizes > 1])):
        text = (
            f"{len(names):,} samples, such as {names[0]!r}, overlap or are much alike, in "
            f"{counted(int((sizes > 1).sum()), 'group')}. So each group stays on one side of the split."
        )
        notes.append(Note(text, False, names))
    if uniform:
        text = (
            f"All samples of the class {uniform[0]!r} are copies or near copies of one another. Its accuracy "
            "only shows that the network knows those again. Add samples from other occasions."
        )
        notes.append(Note(text, True, tuple(uniform)))
    return notes


def _gap_notes(samples: Samples, is_gap: np.ndarray) -> list[Note]:
    if not (names := samples.described(is_gap)):
        return []
    text = (
        f"Passing over {counted(len(names), 'sample')} at the cuts that set a part of a recording aside for "
        f"validation or testing, as in {names[0]!r}."
    )
    return [Note(text, False, names)]
