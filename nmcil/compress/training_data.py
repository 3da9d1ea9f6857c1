"""Finding a run's training samples again. A run keeps only exemplars, and where its data was."""

import contextlib
from functools import cache

import numpy as np

from hw_sim.errors import InputError
from nmcil.config.resolve import IN_MEMORY
from nmcil.config.settings import Settings
from nmcil.config.validation import validate
from nmcil.data import Data, Samples, load_data
from nmcil.loop.tasks import Task, fingerprint, make_task, stream
from nmcil.store.run import Run, without_outputs
from nmcil.store.samples import fingerprinted


def training_samples(run: Run, earlier: bool) -> dict[int, Samples]:
    """By task, for those whose data is still where it was, unchanged. Without `earlier`, the newest alone."""

    @cache
    def load(place: str, expected: str, settings: Settings) -> Data | None:
        if place != IN_MEMORY:
            with contextlib.suppress(InputError):
                data = load_data(place, settings, seed=settings.seed, like=run.input)
                return data if fingerprint(data) == expected else None
        return None

    def task(number: int, data: Data, settings: Settings) -> Task:
        if number <= run.manifest["planned_tasks"]:
            return next(stream(data, settings, skip=number - 1))
        labels = list(range(len(data.class_names)))
        return make_task(data, settings, labels, number, len(run.class_names(number - 1)))

    found: dict[int, Samples] = {}
    for number, record in list(enumerate(run.manifest["tasks"], 1))[0 if earlier else -1 :]:
        found = {each: without_outputs(part, record.get("dropped", [])) for each, part in found.items()}
        source = record["source"]
        settings = validate(run.manifest["settings"] | source.get("settings", {}))
        if data := load(source["data"], source["fingerprint"], settings):
            again, trained = task(number, data, settings), run.trained_on(number)[-1]
            if trained is not None:
                found[number] = again.train[np.isin(fingerprinted(again.train).x, trained.x)]
            elif np.array_equal(again.validation.x, run.held_out("validation", number)[-1].x):
                found[number] = again.train  # the same validation samples show that the split is the run's
    return {number: part for number, part in found.items() if len(part)}
