"""The checks on what is left after conversion, whichever reader it came from."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from export.model.format import InputFormat
from hw_sim.errors import InputError
from nmcil.data.account import Note
from nmcil.data.labels import class_key
from nmcil.data.related import are_distinctive, sample_fingerprints
from nmcil.data.samples import Samples

_TOLERATED_COPIES = 0.01  # published sets have some
_MEASURED_VALUES = 2**20
_ENOUGH_SAMPLES = 20  # to compare two splits closely


def check_samples(
    parts: dict[str, Samples],
    class_names: Sequence[str],
    form: InputFormat,
    is_trained: bool,
    is_held_out: bool = False,
) -> list[Note]:
    """`parts` are the splits by name, training first. `is_trained`: the format is that of earlier data.

    `is_held_out`: the test part was drawn at random, so it can differ from the rest only by chance.
    """
    parts = {name: part for name, part in parts.items() if part}
    notes = [*_blank(parts, form), *_similar_names(class_names)]
    if is_trained:
        notes += unlike_training(next(iter(parts.values())).x, form)
    if len(parts) == 2:
        train, test = parts.values()
        notes += [] if is_held_out else _unlike_splits(train, test, form)
        notes += _in_two_classes(train, class_names)
    return notes


def _blank(parts: dict[str, Samples], form: InputFormat) -> list[Note]:
    names: list[str] = []
    for split, part in parts.items():
        values = part.x.reshape(len(part), -1)
        if form.kind == "events" or form.signal == "sound":
            names += part.described(values.max(1) == 0, f"{split} sample")
        elif len(form.shape) > 1:  # equal features are nothing odd
            names += part.described(values.min(1) == values.max(1), f"{split} sample")
    if not names:
        return []
    return [
        Note(
            f"Conversion leaves {len(names):,} of the {form.noun} blank, such as {names[0]!r}. A network can "
            "tell nothing from those: check that they hold something, within the part that is kept.",
            True,
            tuple(names),
        )
    ]


def _similar_names(class_names: Sequence[str]) -> list[Note]:
    groups = defaultdict(list)
    for name in class_names:
        if len(name) > 1:  # "A" and "a" are two letters
            groups[class_key(name)].append(name)
    alike = [names for names in groups.values() if len(names) > 1]
    if not alike:
        return []
    text = (
        f"The classes {' and '.join(map(repr, alike[0]))} are named almost alike, and are learnt apart. If "
        "they are one class, give them one name."
    )
    return [Note(text, True, tuple(name for names in alike for name in names))]


def _in_two_classes(samples: Samples, class_names: Sequence[str]) -> list[Note]:
    """A few such samples are slips in the labels. A class that is there twice cannot be learnt."""
    if not are_distinctive(samples.x):
        return []
    _, first, inverse = np.unique(sample_fingerprints(samples.x), return_index=True, return_inverse=True)
    values, other = samples.x.reshape(len(samples), -1), samples.y[first[inverse]]
    is_conflict = (other != samples.y) & (values.min(1) != values.max(1))
    repeated = is_conflict & is_repeated(samples.y, is_conflict)
    if not repeated.any() and is_conflict.sum() <= _TOLERATED_COPIES * len(samples):
        return []
    row = int((repeated if repeated.any() else is_conflict).argmax())
    names = samples.described(np.isin(inverse, inverse[is_conflict]), "training sample")
    text = (
        f"{len(names):,} training samples are in more than one class: "
        f"{samples.described(np.arange(len(samples)) == row, 'training sample')[0]!r} is in "
        f"{class_names[other[row]]!r} and {class_names[samples.y[row]]!r}. Keep each in one."
    )
    if repeated.any():
        raise InputError(text)
    return [Note(text, True, names)]


def is_repeated(labels: np.ndarray, is_copy: np.ndarray) -> np.ndarray:
    """For each sample, whether most of its class is copies."""
    return (2 * np.bincount(labels, is_copy) > np.bincount(labels))[labels]


def _channels(x: np.ndarray) -> np.ndarray:
    """[channels, values] of evenly spaced samples."""
    some = x[:: max(1, min(x.size // _MEASURED_VALUES, len(x) // 200))]
    return np.moveaxis(some, 1, 0).reshape(x.shape[1], -1).astype(np.float64)


def _is_off(x: np.ndarray, mean: np.ndarray, std: np.ndarray, shift: float, factor: float) -> bool:
    """Whether the samples lie `shift` deviations from the mean, or spread `factor` times more or less."""
    values = _channels(x)[std > 0]
    if not len(values):
        return False
    mean, std = mean[std > 0], std[std > 0]
    worst = np.median if x.ndim == 2 else np.max  # single features are often far off
    spread = values.std(1) / std
    is_narrow = len(x) >= _ENOUGH_SAMPLES and worst(1 / np.maximum(spread, 1e-9)) > factor
    return bool(worst(abs(values.mean(1) - mean) / std) > shift or worst(spread) > factor or is_narrow)


def _span(x: np.ndarray) -> str:
    return f"{x.min():.4g} to {x.max():.4g}"


def unlike_training(x: np.ndarray, form: InputFormat) -> list[Note]:
    if form.sensors:
        levels = x[..., : form.channel_count].reshape(-1, form.channel_count)
        if not len(levels) or np.isin(levels, (0, 255)).mean(0).max() < 0.8:
            return []
        return [
            Note("Most readings lie beyond those that the network was trained on. Check their units.", True)
        ]
    if form.kind == "events" or form.color_mode or form.signal == "sound":
        return []  # conversion has put these in range
    mean, std = (np.broadcast_to(values, form.shape[:1]) for values in (form.mean, form.std))
    std = np.where(std == 1, 0, std)  # 1 stands in where nothing was measured
    if not _is_off(x, mean * form.scale, std * form.scale, shift=10, factor=30):
        return []
    text = f"The values, from {_span(x)}, are far from those that the network was trained on."
    return [Note(f"{text} Check that they are in the same units.", True)]


def _unlike_splits(train: Samples, test: Samples, form: InputFormat) -> list[Note]:
    if form.sensors or form.signal == "sound":
        return unlike_training(test.x, form)
    is_comparable = min(len(train), len(test)) >= _ENOUGH_SAMPLES and np.isin(train.y, test.y).all()
    if form.kind == "events":
        counts = [float(_channels(part.x).mean() * part.x[0].size) for part in (train, test)]
        if not is_comparable or max(counts) <= 5 * min(counts):
            return []
        text = (
            f"A training sample has {counts[0]:,.0f} events on average, but a test sample {counts[1]:,.0f}."
        )
    else:
        known = _channels(train.x)
        limits = (0.75, 2.5) if is_comparable else (10, 30)
        fewer, more = sorted((values < 0).mean() for values in (known, _channels(test.x)))
        differs_in_sign = is_comparable and fewer == 0 and more > 0.25
        if known.shape[1] < 8 or not (
            differs_in_sign or _is_off(test.x, known.mean(1), known.std(1), *limits)
        ):
            return []
        text = f"The training values ({_span(train.x)}) are spread unlike the test values ({_span(test.x)})."
    return [Note(f"{text} Check that both splits were prepared alike.", True)]
