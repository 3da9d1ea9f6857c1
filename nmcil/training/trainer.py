"""The loop around the methods: learn a task, measure it, store it."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from nmcil.config.registry import methods
from nmcil.config.settings import Settings
from nmcil.errors import OutOfMemory, UnreachableBudget
from nmcil.execution.kernels.parts import own_threads
from nmcil.loop.curves import curve_rows
from nmcil.loop.inputs import Inputs
from nmcil.loop.processes import Processes
from nmcil.loop.session import Session
from nmcil.loop.tasks import Task
from nmcil.methods.learner import LearnerState
from nmcil.progress import progress_bars
from nmcil.store.files import Tensors, read_tensors, with_prefix_removed
from nmcil.store.manifest import DataSource, TaskRecord
from nmcil.store.run import Run, without_outputs
from nmcil.store.samples import fingerprinted
from nmcil.store.writer import Writer, checkpoints
from nmcil.training.display import show_task
from nmcil.training.evaluation import HeldOut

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
        self.learnt: LearnerState | None = None
        if run.tasks:
            state = {name: tensor.to(processes.device) for name, tensor in run.state().items()}
            self.learnt = LearnerState(run.network().to(processes.device), state)
            if not dropped:
                self.test.remember(self.learnt.network, run.test_features())

    def session(self, task: int) -> Session:
        return Session(
            self.settings, task, self.inputs, self.processes, progress_bars(self.quiet), self.quiet
        )

    def learn(self, task: Task, outputs: int, source: DataSource, after_task: AfterTask | None) -> None:
        """Learns and stores the task, from its checkpoint if there is one. `source` identifies its data."""
        self.started, session = time.monotonic(), self.session(task.number)
        key = "/".join(
            map(str, [task.number, source["fingerprint"], *sorted(source.get("settings", {}).items())])
        )
        session.checkpoint = self.processes.once(lambda: self._checkpoint(key))
        if writer := self.writer:
            session.save_checkpoint = lambda tensors: writer.save_checkpoint(key, tensors)
        with session.progress, _within_memory(task), own_threads():
            session.seed("start")
            learnt = methods.find(self.settings.method)(task, self.learnt, session, outputs).learn()
            if after_task is not None:
                try:
                    learnt = after_task(
                        learnt, task, HeldOut([*self.validation.parts, task.validation]), session
                    )
                except UnreachableBudget:
                    session.save_checkpoint(session.checkpoint)  # for another budget to start from
                    raise
            self.processes.follow([*learnt.network.state_dict().values(), *learnt.state.values()])
            self.finish(task, learnt, session, {"source": source, "curves": curve_rows(session.checkpoint)})

    def finish(self, task: Task, learnt: LearnerState, session: Session, record: TaskRecord) -> None:
        """Measures, stores and shows what was learnt."""
        self.test.parts.append(task.test)
        self.validation.parts.append(task.validation)
        results = {
            "task": task.number,
            "new_classes": task.new_classes,
            **self.measure(learnt, task.known, session),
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
            writer.save_task(learnt.network, learnt.state, record, features)
        if not self.quiet:
            show_task(results, session.progress.console)

    def measure(self, learnt: LearnerState, known: int, session: Session) -> dict[str, Any]:
        network, exemplars = learnt.network, learnt.exemplars()
        results = self.test.measure(network, session, known) | {
            "validation_accuracy": self.validation.accuracy(network, session),
            "weights": network.weight_count(),
            "exemplars": len(exemplars[1]) if exemplars else 0,
            "validation_samples": len(self.validation.labels()),
            "known_threshold": self.validation.known_threshold(network, session),
        }
        if learnt.companions:
            models = learnt.companions.items()
            results["model_accuracy"] = {name: self.test.accuracy(model, session) for name, model in models}
        return results | learnt.notes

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
