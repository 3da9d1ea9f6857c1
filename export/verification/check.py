"""`verify`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import metadata as packages
from importlib.util import find_spec
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np

from export.formats import NirFile, OnnxFile
from export.stimuli import Stimuli, choose_stimuli, run_of
from export.subjects import open_file
from export.trace import Runner, Trace
from export.trained import Trained, open_run
from export.verification.causes import is_late_in_norse, known_causes
from export.verification.comparison import Comparison
from export.verification.consumers import PEERS, peer_runner
from nmcil.errors import InputError
from nmcil.store.run import Run

SAMPLES = 1000
PROBES, PROBE_STEPS = 16, 100
NAMES_SHOWN = 3


@dataclass
class Consumer:
    name: str
    package: str
    load: Callable[[], Runner]
    skipped: str | None = None
    error: str | None = None
    comparison: Comparison = field(default_factory=Comparison)
    runner: Runner | None = None

    def check(self, x: np.ndarray, steps: int | None, expected: Trace) -> None:
        if self.skipped or self.error:
            return
        try:
            self.runner = self.runner or self.load()
            self.comparison.add(_by_population(self.runner(x, steps), expected), expected)
        except ImportError as error:
            self.skipped = f"it cannot be imported: {error}"
        except Exception as error:  # whatever a peer raises on this file is a result
            self.error = f"{type(error).__name__}: {shorten(str(error), 120, placeholder=' ...')}"


def verify(
    file: str | Path,
    run: str | Path | Run | None = None,
    *,
    data: Any = None,
    input: str | Path | np.ndarray | None = None,
    samples: int = SAMPLES,
    dt: float | None = None,
    bin_width: str | None = None,
) -> dict[str, Any]:
    """Runs the file in each consumer and compares it with the trained network; see `passed`.

    Without `run`, the file's run is looked for around it and under ./runs. If there is none, the reference
    is the format's own definition: hw_sim for NIR, and onnx's evaluator for ONNX.
    """
    subject = open_file(file, dt)
    if input is not None and isinstance(subject, OnnxFile):
        raise InputError("--input is for NIR files. Give an ONNX file its samples with --data.")
    found = run_of(subject) if run is None else open_run(run)
    trained = _trained(subject, found) if found else None
    if found or any(given is not None for given in (data, input, bin_width)):
        stimuli = choose_stimuli(trained or subject, found, data, input, samples, bin_width)
    else:
        stimuli = _probes(subject)
    description, reference = _reference(subject, trained)
    problems = _changes(subject, trained)

    consumers, active = _consumers(subject, trained), False
    for x in stimuli.batches("Verifying", subject.neurons):
        expected = reference(x, stimuli.steps)
        active = active or any(trace.any() for trace in expected.spikes.values() or [expected.outputs])
        for consumer in consumers:
            consumer.check(x, stimuli.steps, expected)
    if not active:
        problems.append("The network stays silent on these samples, so they prove nothing. Give others.")
    if all(consumer.skipped for consumer in consumers):
        problems.append("No consumer could run the file.")

    exact = bool(trained and trained.metadata.exact and input is None)
    results = [_result(consumer, subject, exact) for consumer in consumers]
    return {
        "file": str(subject.path),
        "run": str(found.path) if found else None,
        "task": subject.metadata.task if subject.metadata else None,
        "reference": description,
        "data": stimuli.origin,
        "samples": len(stimuli),
        "exact": exact,
        "consumers": {consumer.name: result for consumer, result in zip(consumers, results, strict=True)},
        "problems": problems,
        "passed": not problems and all(result["status"] != "failed" for result in results),
    }


def _trained(file: NirFile | OnnxFile, run: Run) -> Trained:
    trained = Trained(run, file.metadata.task, file.metadata.bits) if file.metadata else Trained(run)
    if (file.input_shape, file.outputs) != (trained.input_shape, trained.outputs):
        raise InputError(
            f"{file.path} maps {list(file.input_shape)} to {file.outputs} outputs, and {run.path} maps "
            f"{list(trained.input_shape)} to {trained.outputs}. Give the run that it was exported from."
        )
    file.dt = file.dt or trained.dt
    return trained


def _reference(file: NirFile | OnnxFile, trained: Trained | None) -> tuple[str, Runner]:
    if trained:
        rounding = f", rounded to {trained.metadata.bits} bits" * (trained.metadata.bits is not None)
        description = f"the network of {trained.path} after task {trained.metadata.task}{rounding}"
        return description, partial(trained.trace, record=isinstance(file, NirFile))
    if isinstance(file, NirFile):
        return "NIR's equations, as hw_sim steps them", partial(file.trace, record=True)
    from onnx.reference import ReferenceEvaluator

    return "onnx's reference evaluator", partial(file.trace, session=ReferenceEvaluator(file.load()))


def _changes(file: NirFile | OnnxFile, trained: Trained | None) -> list[str]:
    """Finds a changed value even if it changes no spike on these samples."""
    metadata = file.metadata
    if metadata is None and trained is None:
        return []
    if metadata and trained and metadata.network_id != trained.metadata.network_id:
        return [f"The file was exported from another network than task {metadata.task} of {trained.path}."]
    digests = file.digests()
    if metadata and metadata.sealed(digests).checksum == metadata.checksum:
        return []
    if trained is None:
        return ["The file was changed after it was exported: its checksum differs."]
    plain = not any(name.endswith("_link") for name in digests)
    expected = file.expected_digests(
        trained.lowered, metadata or trained.metadata.model_copy(update={"plain": plain})
    )
    changed = sorted(name for name in digests | expected if digests.get(name) != expected.get(name))
    if not changed and metadata is None:
        return []
    names = ", ".join(changed[:NAMES_SHOWN]) + " and more" * (len(changed) > NAMES_SHOWN)
    return [f"The file differs from the run's export in {names or 'its metadata'}."]


def _probes(file: NirFile | OnnxFile) -> Stimuli:
    """Seeded noise, for a file that comes with no samples."""
    random, metadata = np.random.default_rng(0), file.metadata
    if metadata and metadata.input.kind == "analog":
        noise, step = random.standard_normal((PROBES, *file.input_shape), np.float32), metadata.input.step
        values = np.round(noise / step) * step if step else noise
        return Stimuli("samples of random values", values, steps=metadata.time_steps)
    shape = (metadata.time_steps if metadata else PROBE_STEPS, *file.input_shape)
    events = [random.random(shape, np.float32) < rate for rate in np.geomspace(0.01, 0.9, PROBES)]
    return Stimuli("samples of random events", np.stack(events))


def _consumers(file: NirFile | OnnxFile, trained: Trained | None) -> list[Consumer]:
    if isinstance(file, OnnxFile):
        consumers = [Consumer("onnxruntime", "onnxruntime", lambda: file.trace)]
    else:
        consumers = [
            Consumer(name, peer.package, partial(peer_runner, peer, file.path, file.dt or Trained.dt))
            for name, peer in PEERS.items()
        ]
        for consumer in consumers:
            if (
                consumer.name == "Norse"
                and file.metadata
                and file.metadata.plain
                and is_late_in_norse(file.graph)
            ):
                consumer.skipped = "it needs the ordering links that --plain leaves out"
        if trained:
            consumers.append(Consumer("hw_sim", "nmcil", lambda: partial(file.trace, record=True)))
    for consumer in consumers:
        if find_spec(consumer.package) is None:
            consumer.skipped = f"{consumer.package} is not installed"
    return consumers


def _by_population(trace: Trace, expected: Trace) -> Trace:
    """The trained network names its spikes by population, and a NIR file puts a number before that."""
    names = {name: name if name in expected.spikes else name.partition("_")[2] for name in trace.spikes}
    return replace(trace, spikes={names[name]: spikes for name, spikes in trace.spikes.items()})


def _result(consumer: Consumer, file: NirFile | OnnxFile, exact: bool) -> dict[str, Any]:
    if consumer.skipped:
        return {"status": "not run", "causes": [consumer.skipped]}
    comparison = consumer.comparison
    passed = not consumer.error and (comparison.identical if exact else comparison.close)
    causes = []
    if not passed and isinstance(file, NirFile) and consumer.name in PEERS:
        causes = known_causes(consumer.name, file.graph, file.dt or Trained.dt)
    result = {
        "status": "passed" if passed else "failed",
        "version": _version(consumer.package),
        "causes": causes,
    }
    return result | ({"error": consumer.error} if consumer.error else comparison.to_json())


def _version(package: str) -> str | None:
    try:
        return packages.version(package)
    except (
        packages.PackageNotFoundError
    ):  # importable under another distribution's name, as onnxruntime-gpu is
        return None
