"""Erasing the samples of classes from all the tasks of a run."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from nmcil.config.resolve import IN_MEMORY
from nmcil.data import Samples
from nmcil.store.files import Tensors, read_tensors, write_tensors
from nmcil.store.manifest import Manifest
from nmcil.store.run import Run
from nmcil.store.samples import NO_CLASS, samples_in, to_tensors, trained_in
from nmcil.store.state import difference, restored


def erased(run: Run, kept: set[tuple[int, int]], keep_fingerprints: bool) -> Manifest:
    """Writes the run's files anew with only the classes of these origins, and gives a manifest that names them.

    The tasks keep their networks and results. Of their states, only the exemplars stay, since no task before a
    `forget` can be learnt on. Fingerprints show later which samples the weights have seen, but hold nothing of them.
    """
    manifest = deepcopy(run.manifest)
    state: Tensors = {}
    memory: Tensors = {}
    for number, record in enumerate(manifest["tasks"], 1):
        gone = [output for output, origin in enumerate(run.origins(number)) if origin not in kept]
        tensors = read_tensors(run.path, record["test"])
        test, trained = _without(samples_in(tensors), gone), trained_in(tensors)
        if trained and keep_fingerprints:
            trained = replace(trained, y=np.where(np.isin(trained.y, gone), NO_CLASS, trained.y))
        elif trained:
            trained = _without(trained, gone)
        validation = _without(samples_in(read_tensors(run.path, record["validation"])), gone)
        record["test"] = write_tensors(run.path, "test", to_tensors(test, trained))
        record["validation"] = write_tensors(run.path, "validation", to_tensors(validation))
        if gone and not (test or (trained and (trained.y != NO_CLASS).any())):
            record["source"] = {"data": IN_MEMORY, "fingerprint": ""}  # the path of these classes' own folder
        state = restored(read_tensors(run.path, record["state"]), state)
        earlier, memory = memory, _exemplars(state, gone)
        record["state"] = write_tensors(run.path, "state", difference(memory, earlier))
        record.pop("features", None)
    return manifest


def _without(samples: Samples, gone: list[int]) -> Samples:
    return samples[~np.isin(samples.y, gone)]


def _exemplars(state: Tensors, gone: list[int]) -> Tensors:
    if "memory.y" not in state:
        return {}
    stays = ~torch.isin(state["memory.y"], torch.tensor([NO_CLASS, *gone]))
    return {name: state[name][stays] for name in state.keys() & {"memory.x", "memory.y", "memory.groups"}}
