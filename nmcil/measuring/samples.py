"""The samples that a network is run on, and their labels as output indices."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from export.model import Model
from export.model.metadata import Metadata
from export.model.trace import Batch
from export.text import counted, some_of
from hw_sim.errors import InputError
from nmcil.config.validation import validate
from nmcil.data import InputFormat, Samples, load_test_data
from nmcil.data.labels import match_classes
from nmcil.data.layout import check_values
from nmcil.data.load import reading
from nmcil.data.related import groups_of, relations
from nmcil.data.samples import effective_count, join
from nmcil.data.sources import is_published, read_source
from nmcil.measuring.foreign import as_steps, output_indices
from nmcil.measuring.given import Given, spread_over
from nmcil.measuring.trained import Trained, find_run
from nmcil.methods.matching import untested
from nmcil.progress import track
from nmcil.store.run import Run

MAX_BATCH = 256
MAX_COUNT = 2**16 - 1
PROBES, PROBE_STEPS = 16, 100
PROBE_VALUES = 2**26  # a very large input gets fewer probes, and shorter ones
INPUT_VALUES_A_BATCH = 2**22
NEURON_STEPS_A_BATCH = 2**26


@dataclass(frozen=True, eq=False)
class SampleSet:
    """Static samples that are shown for `steps`, or else [samples, steps, ...]. `form` prepares analog ones."""

    origin: str
    raw: np.ndarray
    labels: np.ndarray | None = None
    form: InputFormat | None = None
    steps: int | None = None
    skipped: int = 0  # samples of classes that the network has no output for
    seen: int = 0  # samples that were left out since the network was trained on them
    names: np.ndarray | None = None  # their files
    groups: np.ndarray | None = None  # of related samples
    in_table: np.ndarray | None = None  # a mask of those that prototypes hold, and must leave out in turn

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, rows: np.ndarray) -> "SampleSet":
        arrays = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **arrays)

    @property
    def independent(self) -> float:
        """What the samples are worth for an interval, which is less than their number if some are related."""
        return len(self) if self.groups is None else effective_count(self.groups)

    def independent_in(self, label: int) -> float:
        """The same for one class."""
        own = np.asarray(self.labels) == label
        return int(own.sum()) if self.groups is None else effective_count(self.groups[own])

    def name(self, index: int) -> str:
        return str((self.names is not None and self.names[index]) or f"sample {index}")

    def batches(self, label: str = "", neurons: int = 0) -> Iterator[Batch]:
        """Prepared batches, small enough to keep all steps of these neurons. A `label` shows progress."""
        steps = self.steps or self.raw.shape[1]
        fitting = INPUT_VALUES_A_BATCH // self.raw[0].size, NEURON_STEPS_A_BATCH // max(neurons * steps, 1)
        size = max(1, min(MAX_BATCH, *fitting))
        for start in track(range(0, len(self), size), label):
            raw = np.asarray(self.raw[start : start + size])
            if not np.isfinite(raw).all():
                raise InputError(f"The {self.origin} hold NaN or infinity. Remove those values.")
            yield Batch(self.form.preprocess(raw) if self.form else raw, self.steps, raw)

    def whole(self, most: int) -> Batch:
        """One batch of at most so many samples, from all over the set."""
        rows = np.linspace(0, len(self) - 1, min(most, len(self))).astype(int)
        raw, labels = np.asarray(self.raw[rows]), None if self.labels is None else self.labels[rows]
        return Batch(self.form.preprocess(raw) if self.form else raw, self.steps, raw, labels)

    def accuracy(self, logits: np.ndarray) -> float | None:
        """In percent, of a graph's outputs. Those cannot leave a sample out, so the table's own do not count."""
        if self.labels is None or (self.in_table is not None and self.in_table.all()):
            return None
        right = logits.argmax(1) == self.labels
        return float((100.0 * (right if self.in_table is None else right[~self.in_table])).mean())


def sample_set(
    origin: str, raw: np.ndarray, labels: np.ndarray | None, form: InputFormat | None, steps: int | None
) -> SampleSet:
    """Only analog samples are prepared. Event counts go in as they are, and so stay integers."""
    if form and form.kind == "analog":
        return SampleSet(origin, raw, labels, form, None if form.frames else steps)
    return SampleSet(origin, raw, labels)


def logits_of(model: Model, chosen: SampleSet) -> np.ndarray:
    batches = chosen.batches("Running", model.neurons)
    return np.concatenate([model.trace(batch).logits for batch in batches])


def run_of(model: Model) -> Run | None:
    if isinstance(model, Trained):
        return model.run
    return find_run(model.path, model.metadata) if model.metadata and model.task else None


def choose_samples(
    model: Model,
    run: Run | None,
    data: Any = None,
    input: str | Path | np.ndarray | None = None,
    samples: int | None = None,
    bin_width: str | None = None,
) -> SampleSet:
    """The array `input`, the test split of `data`, or else the run's test samples; at most `samples`."""
    if samples is not None and samples < 1:
        raise InputError("--samples must be at least 1.")
    if data is not None and input is not None:
        raise InputError("--data and --input both give the samples. Keep one.")
    if bin_width is not None and data is None:
        raise InputError("--bin-width is for the recordings in --data. Add --data, or leave it out.")
    if input is not None:
        return _array(model, input, samples)
    metadata = model.metadata
    if data is not None and metadata and model.task is None:
        chosen = given_samples(Given.read(data, test_only=True), metadata, samples)
    elif data is not None and metadata:
        chosen = _labelled(data, metadata, run, bin_width)
    elif data is not None:
        chosen = _labelled_by_index(data, model, bin_width)
    elif run and metadata:
        chosen = _of_run(run, metadata)
    else:
        raise InputError(f"{model.path} holds no samples, and no run of it was found. Give some with --data.")
    if samples is None or samples >= len(chosen):
        return chosen
    # At random, since test samples often come class by class.
    return chosen[np.sort(np.random.default_rng(0).choice(len(chosen), samples, replace=False))]


def given_samples(given: Given, metadata: Metadata, most: int | None = None) -> SampleSet:
    """For an imported network, which may have other classes than the data."""
    test, outputs = given.test, given.outputs(metadata.class_names)
    known = test if outputs is None else test[outputs[test.y] >= 0]
    some = spread_over(known, most or len(known))
    raw, labels = given.raw(some, metadata.input), None if outputs is None else outputs[some.y]
    origin = f"test samples of {given.source.name}"
    return SampleSet(origin, raw, labels, metadata.input, 1, len(test) - len(known), names=some.names)


def probes(model: Model, most: int = PROBES) -> SampleSet:
    """Seeded noise, for a network that comes with no samples."""
    random, metadata, size = np.random.default_rng(0), model.metadata, math.prod(model.input_shape)
    steps = metadata.time_steps if metadata else min(max(PROBE_VALUES // size, 2), PROBE_STEPS)
    size *= 1 if metadata and not metadata.input.frames else steps
    count = max(min(most, PROBES, PROBE_VALUES // size), 1)
    if metadata and metadata.input.kind == "analog":
        form = metadata.input
        white = min(int(form.scale), 255) if form.scale > 1 else 0
        if white:  # a device takes bytes
            raw = random.integers(white, size=(count, *form.sample_shape), dtype=np.uint8, endpoint=True)
        else:
            mean, std = (
                np.reshape(values, (-1,) + (1,) * (len(form.shape) - 1)) for values in (form.mean, form.std)
            )
            raw = (random.standard_normal((count, *form.sample_shape)) * std + mean) * form.scale
        return sample_set("samples of random values", raw, None, form, metadata.time_steps)
    shape = (steps, *model.input_shape)
    events = [random.random(shape, np.float32) < rate for rate in np.geomspace(0.9, 0.01, count)]
    if metadata and metadata.input.signal:  # these come as counts, at another level in each channel
        events = [each * random.integers(16, size=model.input_shape, dtype=np.uint8) for each in events]
    return SampleSet("samples of random events", np.stack(events))


def _of_run(run: Run, metadata: Metadata) -> SampleSet:
    test, prototypes = run.test_samples(metadata.task), run.prototypes(metadata.task)
    own = [untested(prototypes, each, test.y) for each in run.exemplars(metadata.task)] if prototypes else []
    held = (labelled := join([test, *own])) or run.typical_samples(metadata.task)
    origin = f"test samples of {run.path}" if test else f"samples of {run.path}, each left out in turn"
    chosen = sample_set(origin, held.x, held.y if labelled else None, metadata.input, metadata.time_steps)
    in_table = np.arange(len(held)) >= len(test) if any(own) else None
    return replace(chosen, names=held.names, groups=held.groups, in_table=in_table)


def _labelled(data: Any, metadata: Metadata, run: Run | None, bin_width: str | None) -> SampleSet:
    form, changes = metadata.input, {} if bin_width is None else {"bin_width": bin_width, "binning": None}
    settings = validate((run.settings.model_dump() if run else {}) | changes)
    if changes and (form.kind != "events" or (form.binning and form.binning.bin_width != settings.bin_width)):
        raise InputError("The network fixes how its input is prepared. Leave --bin-width out.")
    test, names, _ = load_test_data(data, settings, seed=settings.seed, like=form)
    labels = np.array(match_classes(names, metadata.class_names))[test.y]
    known = labels >= 0
    if not known.any():
        raise InputError(
            f"{_name(data)} has the classes {_some(names)}, and the network knows "
            f"{_some(metadata.class_names)}. Classes are matched by name: rename them."
        )
    seen, groups = _relatives(replace(test, y=labels), metadata, run, is_published(data))
    seen &= known
    if not (known & ~seen).any():
        raise InputError(
            f"The network was trained on all these samples of {_name(data)}. Give others to test it on."
        )
    chosen = sample_set(f"test samples of {_name(data)}", test.x, labels, form, metadata.time_steps)
    chosen = replace(
        chosen, skipped=int((~known).sum()), seen=int(seen.sum()), names=test.names, groups=groups
    )
    return chosen if (known & ~seen).all() else chosen[known & ~seen]


def _relatives(
    test: Samples, metadata: Metadata, run: Run | None, is_published: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Which samples the run was trained on, or has a near copy of among its exemplars; and the samples' groups."""
    seen = run.was_trained_on(test.x, metadata.task) if run else np.zeros(len(test), bool)
    if is_published:
        return seen, None
    both = join([test, *(run.exemplars(metadata.task) if run else [])])
    links = relations(both.x, both.y, metadata.input, both.names)
    is_trained = np.r_[seen, np.ones(len(both) - len(test), bool)]
    return seen | (links @ is_trained)[: len(test)], groups_of(links)[: len(test)]


def _labelled_by_index(data: Any, model: Model, bin_width: str | None) -> SampleSet:
    """Another framework's network takes arrays [samples, steps, ...] as they are, and recordings as frames."""
    settings = validate({"bin_width": bin_width, "normalize": False})
    with reading():
        found = read_source(data, True, settings, None)
    test, names = found.test, found.class_names
    x = None if bin_width or found.scale or test is None else as_steps(test.x, model)
    if x is None:
        test, names, form = load_test_data(data, settings)
        x = as_steps(test.x, model, form) if form.kind == "events" else None
        if x is None:
            raise InputError(
                f"{_name(data)} holds {form.noun} of shape {list(form.shape)}, and {model.path} does not say how "
                "to prepare those. Save its input in each step as x [samples, steps, "
                f"{', '.join(map(str, model.input_shape))}], with the labels as y, in an .npz file. "
                "Without labels, `predict` takes that array, and so does --input."
            )
    assert test is not None
    check_values(_name(data), x)
    outputs = output_indices(names, model.outputs, are_folders=test.names is not None)
    if outputs is None:
        logging.getLogger("nmcil").warning(
            f"The data's {counted(len(names), 'class')} cannot be matched to the network's "
            f"{counted(model.outputs, 'output')}, so there is no accuracy. Label each sample with the index of "
            "its output, from 0."
        )
    labels = None if outputs is None else outputs[test.y]
    chosen = SampleSet(f"test samples of {_name(data)}", x, labels, names=test.names)
    return as_events(chosen) if _are_counts(x) else chosen


def _array(model: Model, source: str | Path | np.ndarray, samples: int | None) -> SampleSet:
    name = "the input" if isinstance(source, np.ndarray) else str(source)
    try:
        raw = source if isinstance(source, np.ndarray) else np.lib.format.open_memmap(source, "r")
    except (ValueError, EOFError):
        raise InputError(f"{name} is not a whole .npy file of numbers. Save one with numpy.save.") from None
    if raw.shape[2:] != model.input_shape or not raw.size or raw.dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds {raw.dtype} of shape {list(raw.shape)}. Give numbers of shape "
            f"[samples, steps, {', '.join(map(str, model.input_shape))}]."
        )
    return SampleSet(f"samples of {name}", raw[:samples])


def as_events(chosen: SampleSet) -> SampleSet:
    """Spikes that came as floats, as the integers that the simulator counts as events."""
    raw = chosen.raw
    if not _are_counts(raw):
        raise InputError(
            f"The {chosen.origin} are not all whole numbers from 0 to {MAX_COUNT:,}, so they are no counts "
            "of spikes. Leave --events out."
        )
    return replace(chosen, raw=raw.astype(np.min_scalar_type(int(raw.max()))))


def _are_counts(raw: np.ndarray) -> bool:
    is_whole = raw.dtype.kind != "f" or all((each == np.floor(each)).all() for each in raw)
    return bool(is_whole and raw.min() >= 0 and raw.max() <= MAX_COUNT)


def looks_like_spikes(chosen: SampleSet) -> bool:
    """Whether it holds floats that are all 0 or 1, as other frameworks' spike trains do."""
    return chosen.raw.dtype.kind == "f" and all(((each == 0) | (each == 1)).all() for each in chosen.raw)


def _name(data: Any) -> str:
    return str(data) if isinstance(data, str | Path) else "the data"


def _some(names: list[str]) -> str:
    return some_of(list(map(repr, names)))
