"""Cutting a data set into tasks."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from hw_sim.errors import InputError, unknown
from nmcil.config.resolve import named_class_order
from nmcil.config.settings import Settings
from nmcil.data import Data, Samples
from nmcil.data.splitting import LARGEST_VALIDATION_GROUP, MAX_VALIDATION_SHARE, draw


@dataclass(frozen=True)
class Task:
    """One step of the stream. Labels are output indices, and `known` classes came before `new_classes`."""

    number: int
    known: int
    new_classes: list[str]
    train: Samples
    validation: Samples
    test: Samples
    background: np.ndarray | None = None  # raw samples of no class that came with the data

    @property
    def classes(self) -> int:
        return self.known + len(self.new_classes)


def fingerprint(data: Data) -> str:
    """Tells whether data found later is the data that a run was started on."""
    digest = hashlib.sha256(json.dumps(data.class_names).encode())
    for array in (data.train.x, data.train.y, data.test.x, data.test.y):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:24]


def plan_tasks(data: Data, settings: Settings) -> list[list[int]]:
    """The labels of each task. Under a domain shift, every task has them all."""
    order = _class_order(data.class_names, settings)
    if settings.classes is not None:
        if settings.classes > len(order):
            raise InputError(f"The data has {len(order)} classes, not {settings.classes}. Lower `classes`.")
        order = order[: settings.classes]
    if len(order) < 2 and (settings.backbone, settings.method) != ("pretrained-words", "prototypes"):
        raise InputError("The data has one class. A run starts from at least two.")
    count = settings.tasks or min(5, len(order) // 2)
    if settings.domain_shift:
        if data.train.x.ndim != 4:
            raise InputError("A domain shift needs images. Leave domain_shift out.")
        return [order] * count
    if count > len(order):
        raise InputError(f"{count} tasks need {count} classes, and the data has {len(order)}. Lower --tasks.")
    first = settings.first_task_classes
    if first is None:
        return [part.tolist() for part in np.array_split(order, count)]
    rest = order[first:]
    if first > len(order) or len(rest) < count - 1 or (rest and count == 1):
        raise InputError(
            f"{len(order)} classes cannot make {count} tasks with {first} in the first. "
            "Change --tasks or first_task_classes."
        )
    return [order[:first], *(part.tolist() for part in (np.array_split(rest, count - 1) if rest else []))]


def stream(data: Data, settings: Settings, skip: int = 0) -> Iterator[Task]:
    """The planned tasks, after the first `skip`."""
    plan = plan_tasks(data, settings)
    for number, labels in list(enumerate(plan, 1))[skip:]:
        if settings.domain_shift:
            yield _shifted(make_task(data, settings, labels, number, known=0), settings)
        else:
            task = make_task(data, settings, labels, number, known=sum(map(len, plan[: number - 1])))
            yield task if number == 1 else replace(task, background=None)  # the run keeps it


def make_task(
    data: Data,
    settings: Settings,
    labels: list[int],
    number: int,
    known: int,
    updated: dict[int, int] | None = None,
) -> Task:
    """The samples of these labels, renumbered from `known`, with validation samples held out of training.

    `updated` gives the outputs of those labels that are known already.
    """
    outputs, updated = np.full(len(data.class_names), -1), updated or {}
    new = [label for label in labels if label not in updated]
    outputs[new + list(updated)] = [*range(known, known + len(new)), *updated.values()]
    train, validation, is_learnt = [], [], settings.method == "prototypes"  # which has nothing to validate
    for label in labels:
        members = np.flatnonzero(data.train.y == label)
        members = np.random.default_rng([settings.seed, outputs[label]]).permutation(members)
        held = min(settings.validation_per_class, int(MAX_VALIDATION_SHARE * len(members)))
        is_held = draw(data.train, members, 0 if is_learnt else held, LARGEST_VALIDATION_GROUP)
        validation.append(members[is_held])
        train.append(members[~is_held][: settings.samples_per_class])
    names = [data.class_names[label] for label in new]
    test = np.flatnonzero(outputs[data.test.y] >= 0)
    if not len(test) and not known and not is_learnt:
        raise InputError(
            f"There is no test sample of {', '.join(names)}. Add some, so that it can be measured."
        )

    def take(samples: Samples, indices: np.ndarray) -> Samples:
        return replace(samples[indices], y=outputs[samples.y[indices]])

    parts = (take(data.train, np.sort(np.concatenate(indices))) for indices in (train, validation))
    return Task(number, known, names, next(parts), next(parts), take(data.test, test), data.background)


def _class_order(names: list[str], settings: Settings) -> list[int]:
    """A list names classes by name or, where no class has that name, by position."""
    order = settings.class_order
    if order is None:
        return list(range(len(names)))
    if order == "random":
        return np.random.default_rng(settings.seed).permutation(len(names)).tolist()
    labels = []
    for entry in named_class_order(order) if isinstance(order, str) else order:
        if str(entry) in names:
            labels.append(names.index(str(entry)))
        elif str(entry).isdecimal() and int(entry) < len(names) and not all(map(str.isdecimal, names)):
            labels.append(int(entry))
        else:
            raise unknown("class in class_order", str(entry), names)
    if sorted(labels) != list(range(len(names))):
        raise InputError(f"class_order must list each of the {len(names)} classes once.")
    return labels


def _shifted(task: Task, settings: Settings) -> Task:
    """The task under its own fixed rotation in [0, 180) degrees, or its own permutation of the pixels."""
    from torchvision.transforms.v2.functional import rotate

    random = np.random.default_rng([settings.seed, task.number, 0])
    angle = random.uniform(0, 180)
    pixels = random.permutation(task.train.x[0, 0].size)

    def shift(samples: Samples) -> Samples:
        x = samples.x
        if not len(x):
            return samples
        if settings.domain_shift == "rotate":
            return replace(samples, x=rotate(torch.from_numpy(x), angle).numpy())
        return replace(samples, x=x.reshape(*x.shape[:2], -1).take(pixels, axis=2).reshape(x.shape))

    known, names = (0, task.new_classes) if task.number == 1 else (task.classes, [])
    return Task(task.number, known, names, shift(task.train), shift(task.validation), shift(task.test))
