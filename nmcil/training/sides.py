"""A sample keeps its side of the split for life, and counts once, whatever data `learn` is given later."""

from dataclasses import replace

import numpy as np

from hw_sim.errors import InputError
from nmcil.data import Note, Samples
from nmcil.data.account import passing_over
from nmcil.data.checks import is_repeated
from nmcil.data.related import are_distinctive, groups_of, relations
from nmcil.data.samples import join
from nmcil.loop.tasks import Task
from nmcil.store.run import Run
from nmcil.store.samples import NO_CLASS, UNRECORDED, fingerprinted

TRAIN, VALIDATION, TEST, NOWHERE = 0, 1, 2, -1


def keep_sides(task: Task, run: Run, has_own_test: bool, keeps_all: bool) -> tuple[Task, list[Note]]:
    """The task without the samples that the run holds already, and with their relatives on their side.

    A sample that was trained on and is no exemplar is trained on again, unless the method `keeps_all` in its sums.
    """
    given, sides = _pooled([[task.train], [task.validation], [task.test]])
    if not are_distinctive(given.x):
        return task, []
    held = [run.exemplars(), run.held_out("validation"), run.held_out("test")]
    wanted, trained = fingerprinted(given).x, run.trained_on()
    exemplars, validation, test = ([fingerprinted(part) for part in parts] for parts in held)
    old_sides, old_labels = _look_up(wanted, [[*filter(None, trained), *exemplars], validation, test])
    old_labels = np.where(
        old_labels == UNRECORDED, np.where(given.y < task.known, given.y, NO_CLASS), old_labels
    )
    is_known = old_labels != NO_CLASS
    if not keeps_all:
        is_exemplar = np.isin(wanted, [part.x for part in exemplars])
        is_known &= is_exemplar | (old_sides != TRAIN) | (old_labels != given.y)
    notes = _conflicts(given, old_labels, [*run.class_names(), *task.new_classes])
    if count := int((is_known & (old_labels == given.y)).sum()):
        notes.append(Note(f"The run holds {count:,} of these samples already.", False))

    # The sides that each sample's relatives are on, among these samples and among those that the run holds
    relatives = _relatives(given, np.where(is_known & (old_labels != given.y), NOWHERE, old_sides), held, run)
    if any(part is None for part in trained):  # any sample of a known class may have been trained on
        relatives[given.y < task.known, TRAIN] |= ~relatives[given.y < task.known].any(1)
    is_free, is_torn = ~relatives.any(1), (relatives.sum(1) > 1) & (old_sides == NOWHERE)
    sides = np.where(is_known | is_torn, NOWHERE, np.where(is_free, sides, relatives.argmax(1)))
    notes += passing_over(given.described(is_torn), "like samples on both sides of the run's split", False)
    untrained = ~np.isin(given.y, given.y[sides == TRAIN])
    sides[untrained & is_free & ((sides == VALIDATION) | (sides == TEST) & (not has_own_test))] = TRAIN
    if not (sides == TRAIN).any():
        raise InputError(
            f"There is nothing new to learn: {run.path} holds all these training samples, or holds near copies of "
            "them out for testing. Add other samples."
        )
    parts = [given[sides == side] for side in (TRAIN, VALIDATION, TEST)]
    return replace(task, train=parts[TRAIN], validation=parts[VALIDATION], test=parts[TEST]), notes


def _pooled(by_side: list[list[Samples]]) -> tuple[Samples, np.ndarray]:
    counts = [sum(map(len, parts)) for parts in by_side]
    return join([part for parts in by_side for part in parts]), np.repeat([TRAIN, VALIDATION, TEST], counts)


def _look_up(wanted: np.ndarray, by_side: list[list[Samples]]) -> tuple[np.ndarray, np.ndarray]:
    """The side and the label that the run has each fingerprint under. A side may be known where the label is not."""
    known, sides = _pooled(by_side)
    order = np.lexsort((known.y < 0, sides, known.x))
    rows = order[np.searchsorted(known.x[order], wanted).clip(max=len(order) - 1)]
    found = known.x[rows] == wanted
    return np.where(found, sides[rows], NOWHERE), np.where(found, known.y[rows], NO_CLASS)


def _conflicts(given: Samples, old_labels: np.ndarray, names: list[str]) -> list[Note]:
    is_conflict = (old_labels != NO_CLASS) & (old_labels != given.y)
    if (repeated := is_conflict & is_repeated(given.y, is_conflict)).any():
        row = int(repeated.argmax())
        raise InputError(
            f"Most samples of {names[given.y[row]]!r} are copies of samples that the run knows as "
            f"{names[old_labels[row]]!r}, such as {given.described(repeated)[0]!r}. To give that class another "
            "name, use `nmcil rename`. To sort its samples anew, `nmcil forget` it first."
        )
    return passing_over(given.described(is_conflict), "the run knows the same under another class", True)


def _relatives(given: Samples, old_sides: np.ndarray, held: list[list[Samples]], run: Run) -> np.ndarray:
    """[samples, sides]"""
    kept, kept_sides = _pooled([[part[np.isin(part.y, given.y)] for part in parts] for parts in held])
    both, sides = join([given, kept]), np.r_[old_sides, kept_sides]
    groups = groups_of(relations(both.x, both.y, run.input)) if kept else np.arange(len(given))
    found = _shared(groups, sides[:, None] == [TRAIN, VALIDATION, TEST])[: len(given)]
    return found if given.groups is None else _shared(given.groups, found)


def _shared(groups: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Each sample's flags, with those of all others in its group."""
    by_group = np.zeros((groups.max() + 1, flags.shape[1]), bool)
    np.logical_or.at(by_group, groups, flags)
    return by_group[groups]
