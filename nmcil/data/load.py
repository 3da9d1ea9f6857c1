"""Loading labelled data: read a source, split it, convert it and measure it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from export.model.format import InputFormat
from hw_sim.errors import InputError
from nmcil.data.account import Note, log_warnings
from nmcil.data.analog import normalized
from nmcil.data.checks import check_samples
from nmcil.data.convert import convert
from nmcil.data.options import DataOptions
from nmcil.data.samples import Data, Samples, Source, join, object_array
from nmcil.data.series import convert_series
from nmcil.data.sources import is_published, read_source
from nmcil.data.splitting import split_samples
from nmcil.data.windows import is_stream, window_names

_DEFAULTS = DataOptions()
HELD_OUT = "held out"


def load_data(
    source: Any,
    options: DataOptions = _DEFAULTS,
    *,
    seed: int = 0,
    like: InputFormat | None = None,
    needs_test: bool = True,
) -> Data:
    """Training and test samples.

    `source` is a name, a path, a Data, a mapping with the keys of an .npz, a pair (x, y), a torch Dataset of
    (sample, label), or a pair of those (train, test). Without a test split, each class is split by `seed`.
    Related samples, such as copies, stay on one side.
    With `like`, the samples are converted to that format, which is then the result's `input`. A folder of
    samples is then one class, and the test part is empty if no class can spare a sample.
    """
    if isinstance(source, Data) and _needs_no_conversion(source.input, like):
        return replace(source, input=like) if like else source
    with reading():
        found = read_source(source, False, options, like)
        parts, split = _given_split(found, options, is_new=like is None)
        if untrained := np.setdiff1d(np.arange(len(found.class_names)), parts[0].y).tolist():
            raise InputError(
                f"Class '{found.class_names[untrained[0]]}' of {found.name} has test samples but no training "
                "samples. Add some, or remove the class."
            )
        is_kept = bool(parts[1:]) and (isinstance(source, Data) or is_published(source) or bool(found.input))
        (train, test), form, notes = _prepared(found, parts, options, like, None if is_kept else seed)
        if not test and like is None and needs_test:
            raise _nothing_to_test(found)
        sides, is_held_out = {"training": train, "test": test}, split.endswith(HELD_OUT)
        notes += check_samples(sides, found.class_names, form, like is not None, is_held_out)
        log_warnings(notes)
        form = like or _normalized(form, train, options)
        data = Data(train, test, found.class_names, form, found.name, split, (*found.notes, *notes))
        return replace(data, background=_background(found, train, form), stretches=found.stretches)


def _background(found: Source, train: Samples, form: InputFormat) -> np.ndarray | None:
    """From the logs that are trained on."""
    names: list[str] = list(train.names) if found.background and train.names is not None else []
    logs = {*names, *(name.rpartition(" at ")[0] for name in names)}
    windows = [window for window in found.background if window.name in logs]
    return convert_series(windows, form).x if windows else None


def load_test_data(
    source: Any, options: DataOptions = _DEFAULTS, *, seed: int = 0, like: InputFormat | None = None
) -> tuple[Samples, list[str], InputFormat]:
    """The test samples, the names of all the source's classes, and the samples' format.

    A source with no split is all test data. One with only a training part gives what `load_data` holds
    out of it. Without `like`, the format's mean and deviation are those of the test samples.
    """
    if isinstance(source, Data) and _needs_no_conversion(source.input, like):
        return source.test, source.class_names, like or source.input
    with reading():
        found = read_source(source, not options.test_pattern, options, like)
        parts = _by_pattern(found, options.test_pattern)
        if parts is None and options.test_pattern:
            found = read_source(source, True, options, like)
        given = parts[1] if parts else found.test
        sides, form, notes = _prepared(
            found, [given or _training_part(found)], options, like, None if given else seed
        )
        test = sides[-1]
        if not test:
            raise _nothing_to_test(found)
        log_warnings(notes + check_samples({"test": test}, found.class_names, form, like is not None))
        return test, found.class_names, like or _normalized(form, test, options)


@contextmanager
def reading() -> Iterator[None]:
    """Report what the system refuses as bad input."""
    try:
        yield
    except MemoryError as error:
        raise InputError("The data does not fit in memory. Use fewer or smaller samples.") from error
    except OSError as error:
        raise InputError(f"Cannot read the data: {error}. Check the path and its permissions.") from error


def _needs_no_conversion(given: InputFormat, like: InputFormat | None) -> bool:
    """Whether raw samples mean the same in both formats."""
    if like is None:
        return True
    rule = {"by", "bin_width", "binary"}
    if (
        like.binning
        and given.binning
        and like.binning.model_dump(include=rule) != given.binning.model_dump(include=rule)
    ):
        raise InputError("The data was binned unlike the network's input. Give the raw recordings instead.")
    if any(
        getattr(like, name) != getattr(given, name)
        for name in ("signal", "front_end", "sensors", "channels", "levels")
    ):
        raise InputError("The data was prepared unlike the network's input. Give its files instead.")
    later_steps = {"mean", "std", "step"}
    return like.model_dump(exclude=later_steps) == given.model_dump(exclude=later_steps)


def _training_part(found: Source) -> Samples:
    if found.train is None:
        raise InputError(f"{found.name} has only test data. Add a train folder, or x_train and y_train.")
    return found.train


def _given_split(found: Source, options: DataOptions, is_new: bool) -> tuple[list[Samples], str]:
    """The training and the test samples, or all as one part, and how the test samples are chosen.

    Later data need not match the pattern.
    """
    train = _training_part(found)
    if parts := _by_pattern(found, options.test_pattern):
        return list(parts), f"the files that match {options.test_pattern!r}"
    if options.test_pattern and is_new:
        raise InputError(
            f"No file or folder of {found.name} matches test_pattern {options.test_pattern!r}. Write * for "
            "any text, as in '*_theo_*'."
        )
    if found.test:
        return [train, found.test], "its own split"
    return [train], HELD_OUT


def _by_pattern(found: Source, pattern: str | None) -> tuple[Samples, Samples] | None:
    """All samples split anew, or None if nothing matches. The folders above the source do not count."""
    parts = [
        part
        for part in (found.train, found.test)
        if part and part.names is not None and part.x.dtype == object
    ]
    if not pattern or not parts:
        return None
    pooled = join(parts)
    assert pooled.names is not None
    root = os.path.commonpath([Path(name).parent for name in pooled.names])
    below = [Path(name).relative_to(root) for name in pooled.names]
    is_test = np.array(
        [any(fnmatchcase(name, pattern) for name in (path.as_posix(), *path.parts)) for path in below]
    )
    return (pooled[~is_test], pooled[is_test]) if is_test.any() else None


def _nothing_to_test(found: Source) -> InputError:
    return InputError(f"{found.name} has one sample a class, which leaves none to test on. Add more.")


def _prepared(
    found: Source, parts: list[Samples], options: DataOptions, like: InputFormat | None, seed: int | None
) -> tuple[list[Samples], InputFormat, list[Note]]:
    """Converted and, with a `seed`, split in two. Windows are split first, to fit the front end to training data."""
    log_warnings(found.notes)  # first, since they may explain a refusal
    are_windows, related = bool(found.stretches) and is_stream(options, like), list[Note]()
    if are_windows:
        if seed is not None:
            *parts, related = split_samples(parts, found.class_names, None, options.test_fraction, seed)
        parts = [replace(part, names=object_array(window_names(part.x))) for part in parts]
    arrays, form, notes = convert(found, [part.x for part in parts], options, like)
    parts = [replace(part, x=x) for part, x in zip(parts, arrays, strict=True)]
    if seed is not None and not are_windows:
        *parts, related = split_samples(parts, found.class_names, form, options.test_fraction, seed)
    return parts, form, [*notes, *related]


def _normalized(form: InputFormat, samples: Samples, options: DataOptions) -> InputFormat:
    """Sound is levelled already, and its silence must stay zero."""
    is_wanted = options.normalize and form.kind == "analog" and not form.sensors and form.signal != "sound"
    return normalized(form, samples.x) if is_wanted else form
