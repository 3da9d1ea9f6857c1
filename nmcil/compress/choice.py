"""Choosing the search that suits a network's classifier, and giving the result its classifier's state."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from nmcil.compress import closed_form
from nmcil.compress.closed_form import PRICED_SAMPLES
from nmcil.compress.job import Job
from nmcil.compress.judge import paired
from nmcil.compress.outcome import Outcome, Point
from nmcil.compress.search import Search
from nmcil.compress.tables import has_exemplars_of_all, left_out_logits, with_table
from nmcil.config.few import FEW_SAMPLES
from nmcil.data import Samples, sample_fingerprints
from nmcil.data.samples import join
from nmcil.execution.network import Network, linear
from nmcil.methods.finetune import shipped_space
from nmcil.methods.learner import LearnerState
from nmcil.store.samples import exemplars_in
from nmcil.training.evaluation import HeldOut

TrainingData = Callable[[], list[Samples]]  # of each task that still has some; read only to train on


def compress(learnt: LearnerState, data: TrainingData, known: int, validation: HeldOut, job: Job) -> Outcome:
    """The classes from `known` on are those of the last task."""
    if learnt.table and not has_exemplars_of_all(learnt):
        return _uncut(learnt, job, "A class that a device has learnt has no samples to be learnt again from")
    if closed_form.suits(learnt):
        trained = learnt.table.trained if learnt.table else 0
        return _solve_first(trained, learnt, job) if trained else closed_form.search(learnt, job)
    if not learnt.table:
        return Search(learnt, data(), known, validation, job).run()
    exemplars, trained = exemplars_in(learnt.state), learnt.table.trained
    if trained:
        return _train_first(trained, learnt, data(), validation.parts, job)
    if shipped_space(job.session.settings):
        return _uncut(
            learnt,
            job,
            "Its pretrained backbone cannot be cut. Train one from scratch, as the preset sounds does",
        )
    if np.bincount(exemplars.y).min() < FEW_SAMPLES:
        return _uncut(learnt, job, f"A smaller network needs {FEW_SAMPLES} samples of each class to train on")
    # Prototypes hold out no samples, so half of the exemplars judge.
    return _train_first(learnt.table.learnt, learnt, data(), [exemplars[::2]], job)


def _solve_first(trained: int, learnt: LearnerState, job: Job) -> Outcome:
    """Cuts the network of so many classes under ridge, and then learns the others as prototypes again."""
    is_learnt = learnt.state["memory.y"] >= trained
    memory = {name: value for name, value in learnt.state.items() if name.startswith("memory.")}
    state = learnt.state | {name: value[~is_learnt] for name, value in memory.items()}
    outcome = closed_form.search(LearnerState(_first_outputs(learnt.network, trained), state), job)
    if not (cut := outcome.learnt):
        return outcome
    kept = cut.state | {"memory.groups": torch.arange(len(cut.state["memory.y"]), device=is_learnt.device)}
    state = cut.state | {name: torch.cat([kept[name], value[is_learnt]]) for name, value in memory.items()}
    return replace(outcome, learnt=with_table(replace(cut, state=state), trained, job.session))


def _first_outputs(network: Network, count: int) -> Network:
    return Network(
        network.extractors, linear(network.classifier.weight[:count], network.classifier.bias[:count])
    )


def _train_first(
    trained: int, learnt: LearnerState, data: list[Samples], judges: list[Samples], job: Job
) -> Outcome:
    """Searches with a classifier for so many classes, and then learns the others as prototypes again."""

    def is_for_training(samples: Samples) -> np.ndarray:
        return (samples.y < trained) & ~np.isin(
            sample_fingerprints(samples.x), sample_fingerprints(join(judges).x)
        )

    session, validation = job.session, HeldOut([part[part.y < trained] for part in judges])
    exemplars = exemplars_in(learnt.state)
    x, y = session.tensors(exemplars[is_for_training(exemplars)])
    start = replace(learnt, state=learnt.state | {"memory.x": x, "memory.y": y})
    data = [rest for part in data if (rest := part[is_for_training(part)])]
    outcome = Search(start, data, 0, validation, job).run()
    if not (cut := outcome.learnt):
        return outcome
    classes = cut.network.classifier.out_features
    threshold = validation.known_threshold(
        _first_outputs(cut.network, trained), session, [], session.all_others
    )
    memory = {name: learnt.state[name] for name in ("memory.x", "memory.y")}
    cut = LearnerState(cut.network, cut.state | memory, {"known_threshold": threshold})
    return replace(outcome, learnt=with_table(cut, trained, session) if trained < classes else cut)


def _uncut(learnt: LearnerState, job: Job, reason: str) -> Outcome:
    exemplars = exemplars_in(learnt.state)
    correct = 100.0 * (
        left_out_logits(learnt, job.session).argmax(1) == job.session.tensors(exemplars)[1].cpu()
    )
    cost = job.price(
        learnt.network, np.random.default_rng(0).permutation(exemplars.x)[:PRICED_SAMPLES], learnt.table
    )
    point = Point(learnt.network, "as trained", cost, *paired(correct, correct))
    if job.budget.allows(cost):
        return Outcome([point], point, held_back=len(exemplars))
    return Outcome(
        [point], None, f"It needs {cost}. {reason}. {cost.obstacle}".strip(), held_back=len(exemplars)
    )
