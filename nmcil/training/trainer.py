"""The loop around the methods: learn a task, measure it, store it."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from hw_sim.errors import InputError
from nmcil.config.registry import methods
from nmcil.config.settings import Settings
from nmcil.data import Samples
from nmcil.data.inputs import read_background
from nmcil.data.samples import join
from nmcil.errors import OutOfMemory, UnreachableBudget
from nmcil.execution.kernels.parts import own_threads
from nmcil.loop.curves import curve_rows
from nmcil.loop.inputs import Inputs
from nmcil.loop.processes import Processes
from nmcil.loop.session import Session
from nmcil.loop.tasks import Task
from nmcil.methods.background import made_up, unlike
from nmcil.methods.learner import LearnerState
from nmcil.methods.matching import MOST_FEATURES, prototypes_of
from nmcil.methods.nothing import MOST_SEEN, learn_nothing
from nmcil.progress import progress_bars
from nmcil.store.files import Tensors, read_tensors, with_prefix_removed
from nmcil.store.manifest import DataSource, TaskRecord
from nmcil.store.run import Run, without_outputs
from nmcil.store.samples import exemplars_in, fingerprinted
from nmcil.store.writer import Writer, checkpoints
from nmcil.training.display import show_task
from nmcil.training.evaluation import HeldOut
from nmcil.training.likeness import doubts
from nmcil.training.speech import require_speech

MOST_OTHERS = 500
MOST_FOR_SPOTTING = 8000  # which looks for the few that cause false alarms. One takes under 1 kB.

# Gets what was just learnt, the task, all validation samples so far, and the session. Returns what to keep.
AfterTask = Callable[[LearnerState, Task, HeldOut, Session], LearnerState]


class Trainer:
    """A run in memory, ready for its next task. Only the leading process has a `writer`.

    `settings` stand in for the run's own, and the samples of the `dropped` outputs are left out.
    """

    def __init__(
        self,
        run: Run,
        writer: Writer | None,
        processes: Processes,
        quiet: bool,
        settings: Settings | None = None,
        dropped: Sequence[int] = (),
    ) -> None:
        self.run, self.writer, self.processes, self.settings = (
            run,
            writer,
            processes,
            settings or run.settings,
        )
        self.quiet, self.started = quiet or not processes.leads, time.monotonic()
        self.inputs = Inputs(run.input, self.settings, processes.device)
        self.test, self.validation = (
            HeldOut([without_outputs(part, dropped) for part in parts])
            for parts in ((run.held_out("test"), run.held_out("validation")) if run.tasks else ([], []))
        )
        origins = enumerate(run.origins() if run.tasks else [])
        self.origins = [task for output, (task, _) in origins if output not in dropped]
        self.names = run.class_names() if run.tasks else []
        self.others = run.background() if run.tasks else np.zeros(0)  # the user's samples of no class
        self.learnt: LearnerState | None = None
        self.threshold = run.metrics["tasks"][-1].get("known_threshold") if run.tasks else None
        if run.tasks:
            state = {name: tensor.to(processes.device) for name, tensor in run.state().items()}
            self.learnt = LearnerState(run.network().to(processes.device), state, prototypes=run.prototypes())
            if not dropped:
                self.test.remember(self.learnt.network, run.test_features())

    def session(self, task: int) -> Session:
        return Session(
            self.settings, task, self.inputs, self.processes, progress_bars(self.quiet), self.quiet
        )

    def learn(self, task: Task, outputs: int, source: DataSource, after_task: AfterTask | None) -> None:
        """Learns and stores the task, from its checkpoint if there is one. `source` identifies its data."""
        self.started, session = time.monotonic(), self.session(task.number)
        if self.settings.backbone == "pretrained-words":
            require_speech(task.train, [*self.names, *task.new_classes], self.run.input)
        key = "/".join(
            map(str, [task.number, source["fingerprint"], *sorted(source.get("settings", {}).items())])
        )
        session.checkpoint = self.processes.once(lambda: self._checkpoint(key))
        session.validation = [*self.validation.parts, task.validation]
        if writer := self.writer:
            session.save_checkpoint = lambda tensors: writer.save_checkpoint(key, tensors)
        with session.progress, _within_memory(task), own_threads():
            session.seed("start")
            record: TaskRecord = {"source": source} | self._take_background(task, session)
            if self.settings.method == "prototypes":
                self.require_prototypes()
            learnt = self._learn(task, outputs, session)
            if after_task is not None:
                try:
                    learnt = after_task(learnt, task, HeldOut(session.validation), session)
                except UnreachableBudget:
                    session.save_checkpoint(session.checkpoint)  # for another budget to start from
                    raise
            self.processes.follow([*learnt.network.state_dict().values(), *learnt.state.values()])
            self.finish(task, learnt, session, record | {"curves": curve_rows(session.checkpoint)})

    def _learn(self, task: Task, outputs: int, session: Session) -> LearnerState:
        learnt = methods.find(self.settings.method)(task, self.learnt, session, outputs).learn()
        if learnt.table or "known_threshold" in learnt.notes:
            return learnt
        seen = exemplars_in(learnt.state) if learnt.exemplars() else task.train
        return replace(learnt, network=learn_nothing(learnt.network, seen.x, session))

    def _take_background(self, task: Task, session: Session) -> TaskRecord:
        """Gives the session its samples of no class. The run keeps the user's, since their folder may go."""
        settings, form, record = self.settings, self.run.input, TaskRecord()
        known = [
            task.train,
            *([exemplars_in(self.learnt.state)] if self.learnt and self.learnt.exemplars() else []),
        ]
        # A log's unlabelled rows may well hold a class, such as standing between two gestures.
        given = [] if task.background is None else [unlike(form, task.background, join(known))]
        if settings.background and not 1 < task.number <= self.run.manifest["planned_tasks"]:
            given.append(read_background(settings.background, form))
        if any(map(len, given)):
            raw = np.concatenate(given)
            most = MOST_FOR_SPOTTING if settings.method == "spotting" else MOST_OTHERS
            session.others = raw[:: -(-len(raw) // most)]
            self.others = (
                np.concatenate([self.others, session.others]) if len(self.others) else session.others
            )
            if self.writer:
                record["background"] = self.writer.save_samples(
                    "background", Samples(session.others, np.zeros(0, int))
                )

        self.give_nothing(session, known)
        return record

    def give_nothing(self, session: Session, known: list[Samples]) -> None:
        """The user's samples of no class, and made-up ones that are unlike the `known`."""
        form, session.all_others = self.run.input, self.others

        def nothing() -> np.ndarray:
            samples = join(known)
            return unlike(form, made_up(form, samples.x, self.settings.background_samples), samples)

        if self.settings.background_samples:
            session.nothing = cache(nothing)

    def require_prototypes(self) -> None:
        """Gives the trained classes their rows, for learnt ones to compete with."""
        if self.learnt and not self.learnt.prototypes:
            if not (prototypes := prototypes_of(self.run)):
                raise InputError(
                    "The method prototypes needs samples of each trained class, and at most "
                    f"{MOST_FEATURES:,} features. Learn with the run's own method."
                )
            self.learnt = replace(self.learnt, prototypes=prototypes)

    def finish(self, task: Task, learnt: LearnerState, session: Session, record: TaskRecord) -> None:
        """Measures, stores and shows what was learnt."""
        self.names += task.new_classes
        self.origins += [task.number - 1] * len(task.new_classes)
        self.test.parts.append(task.test)
        self.validation.parts.append(task.validation)
        results = {
            "task": task.number,
            "new_classes": task.new_classes,
            **self.measure(learnt, task.known, session, task.train),
            "forward_transfer": self.learnt and self.test.head_start(self.learnt.network, session),
        }
        results["seconds"] = round(time.monotonic() - self.started, 1)
        self.learnt = learnt
        if writer := self.writer:
            record |= {
                "results": results,
                "test": writer.save_samples("test", task.test, fingerprinted(task.train)),
            }
            record["validation"] = writer.save_samples("validation", task.validation)
            features = self.test.features(learnt.network, session) if learnt.frozen else []
            writer.save_task(learnt.network, learnt.state, record, features, learnt.prototypes)
        if not self.quiet:
            show_task(results, session.progress.console)
        if self.processes.leads and task.train:
            for doubt in self._doubts(task, learnt, session):
                logging.getLogger("nmcil").warning(doubt)

    def _doubts(self, task: Task, learnt: LearnerState, session: Session) -> list[str]:
        if task.train.names is None:
            return []
        if learnt.left_out is not None:
            return doubts(learnt.left_out.cpu().numpy(), task.train, self.names, was_trained=False)
        logits = self.test.logits(learnt.network, session, learnt.table).numpy()
        return doubts(
            logits[len(logits) - len(task.test) :], task.test, self.names, was_trained=learnt.table is None
        )

    def measure(
        self, learnt: LearnerState, known: int, session: Session, trained: Samples | None = None
    ) -> dict[str, Any]:
        network, exemplars = learnt.network, learnt.exemplars()
        results = self.test.measure(learnt, session, known, self.origins) | {
            "validation_accuracy": self.validation.accuracy(network, session, learnt.table),
            "weights": network.weight_count(),
            "exemplars": len(exemplars[1]) if exemplars else 0,
            "validation_samples": len(self.validation.labels()),
            "known_threshold": self._known_threshold(learnt, session, trained),
        }
        if learnt.companions:
            models = learnt.companions.items()
            results["model_accuracy"] = {name: self.test.accuracy(model, session) for name, model in models}
        return results | learnt.notes

    @torch.no_grad()
    def _known_threshold(
        self, learnt: LearnerState, session: Session, trained: Samples | None
    ) -> float | None:
        """Learnt classes have thresholds of their own, and leave that of the trained ones as it is."""
        if learnt.table:
            return self.threshold if learnt.table.trained else None
        if "known_threshold" in learnt.notes:
            return None
        seen = (
            [exemplars_in(learnt.state)] if learnt.exemplars() else [trained[:MOST_SEEN]] if trained else []
        )
        if not any([*self.validation.parts, *seen]):
            return self.threshold
        return self.validation.known_threshold(learnt.network, session, seen, self.others)

    def _checkpoint(self, key: str) -> Tensors:
        """Empty unless there is one of this task, this data and these settings."""
        for file in checkpoints(self.run.path)[:1]:
            return with_prefix_removed(read_tensors(self.run.path, file.name), f"{key}/")
        return {}


@contextlib.contextmanager
def _within_memory(task: Task) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise OutOfMemory(
                f"There is not enough memory for task {task.number}. Repeat the command with a lower batch_size, "
                "width or time_steps. The tasks that were finished are kept."
            ) from None
        raise
