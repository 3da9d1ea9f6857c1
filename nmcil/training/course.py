"""The loop around the methods: learn a task, measure it, store it."""

import time
from collections.abc import Callable
from typing import Any

from nmcil.config.settings import METHODS
from nmcil.methods import LEARNERS
from nmcil.methods.learner import Knowledge
from nmcil.store.files import Tensors, read_tensors
from nmcil.store.run import Run
from nmcil.store.writer import Writer, checkpoints
from nmcil.training.display import progress_bars, show_task
from nmcil.training.evaluation import HeldOut
from nmcil.training.inputs import Inputs
from nmcil.training.processes import Processes
from nmcil.training.session import Session, with_prefix_removed
from nmcil.training.tasks import Task

# Gets what was just learnt, the task, all validation samples so far, and the session. Returns what to keep.
AfterTask = Callable[[Knowledge, Task, HeldOut, Session], Knowledge]


class Course:
    """A run in memory, ready for its next task. Only the leading process has a `writer`."""

    def __init__(self, run: Run, writer: Writer | None, processes: Processes, quiet: bool) -> None:
        self.run, self.writer, self.processes = run, writer, processes
        self.quiet = quiet or not processes.leads
        self.inputs = Inputs(run.input, run.settings, processes.device)
        self.test, self.validation = (
            HeldOut(run._samples(split) if run.tasks else []) for split in ("test", "validation")
        )
        self.knowledge: Knowledge | None = None
        if run.tasks:
            state = {name: tensor.to(processes.device) for name, tensor in run._state().items()}
            self.knowledge = Knowledge(run.network().to(processes.device), state)

    def session(self, task: int) -> Session:
        return Session(
            self.run.settings, task, self.inputs, self.processes, progress_bars(self.quiet), self.quiet
        )

    def learn(self, task: Task, outputs: int, source: dict[str, Any], after_task: AfterTask | None) -> None:
        """Learns and stores the task, from its checkpoint if there is one. `source` identifies its data."""
        started, session = time.monotonic(), self.session(task.number)
        key = f"{task.number}/{source['fingerprint']}"
        session.checkpoint = self.processes.once(lambda: self._checkpoint(key))
        if writer := self.writer:
            session.save_checkpoint = lambda tensors: writer.save_checkpoint(key, tensors)
        self.test.parts.append(task.test)
        self.validation.parts.append(task.validation)

        with session.progress:
            session.seed("start")
            learner = LEARNERS[METHODS[self.run.settings.method][0]](task, self.knowledge, session, outputs)
            knowledge = learner.learn()
            if after_task is not None:
                knowledge = after_task(knowledge, task, self.validation, session)
            self.processes.follow([*knowledge.network.state_dict().values(), *knowledge.state.values()])
            results = self.measure(knowledge, task.known, session)
        results = {"task": task.number, "new_classes": task.new_classes, **results}
        results["seconds"] = round(time.monotonic() - started, 1)
        self.knowledge = knowledge

        if writer:
            record: dict[str, Any] = {"results": results, "source": source}
            record |= {
                split: writer.save_samples(split, getattr(task, split)) for split in ("test", "validation")
            }
            writer.save_task(knowledge.network, knowledge.state, record)
        if not self.quiet:
            show_task(results)

    def _checkpoint(self, key: str) -> Tensors:
        """Empty unless there is one of this task and this data."""
        for file in checkpoints(self.run.path)[:1]:
            return with_prefix_removed(read_tensors(self.run.path, file.name), f"{key}/")
        return {}

    def measure(self, knowledge: Knowledge, known: int, session: Session) -> dict[str, Any]:
        network, exemplars = knowledge.network, knowledge.exemplars()
        results = self.test.measure(network, session, known) | {
            "validation_accuracy": self.validation.accuracy(network, session),
            "weights": network.weight_count(),
            "exemplars": len(exemplars[1]) if exemplars else 0,
            "validation_samples": len(self.validation.labels()),
        }
        if knowledge.companions:
            models = knowledge.companions.items()
            results["model_accuracy"] = {name: self.test.accuracy(model, session) for name, model in models}
        return results | knowledge.notes
