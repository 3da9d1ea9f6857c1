"""Running a model on unbroken streams, as a device would."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from export.backends.bundle import Bundle
from export.backends.c.folder import CFolder
from export.backends.xylo.folder import XyloFolder, hears
from export.model import Dense, Graph, Model
from export.model.detector import Detection, Detector
from export.model.format import InputFormat
from export.model.prototypes import classifier_shares
from export.model.sensors import movement
from export.model.xylo_search import LEAD, TAIL
from hw_sim.errors import InputError
from nmcil.data import read_pieces
from nmcil.data.files import check_readable
from nmcil.data.inputs import files_in, recording_paths
from nmcil.data.pcm import pcm_pieces
from nmcil.data.sound import stream_frames
from nmcil.execution.extractor import Extractor
from nmcil.measuring.answering import checked_sensitivity, rule_of
from nmcil.measuring.trained import Trained

PIECE_STEPS = 4096  # run at once


class Stream(NamedTuple):
    """A recording, or a part of a log between two holes."""

    name: str
    start: float  # seconds into the recording
    frames: Iterable[np.ndarray]  # raw pieces [steps, *shape]


def cannot_listen(model: Model) -> str | None:
    """Why it cannot follow a stream, with the remedy."""
    if not (model.input and model.input.step_seconds):
        noun = model.input.noun if model.input else "arrays"
        return (
            f"{model.path} takes cut-out {noun}, and cannot follow a stream. Use `nmcil predict`, or "
            "train the preset words or motion."
        )
    if isinstance(model, Bundle) and not hears(model):
        return f"{model.path} is for a chip, and has no detector. Give its run."
    if hears(model) and not isinstance(model, Bundle) and (obstacles := XyloFolder.obstacles(model)):
        return f"{model.path} has Xylo's front end, but {obstacles[0]}. {XyloFolder.advice}"
    return None


def open_listener(model: Model, sensitivity: float | None = None) -> "Listener | XyloListener":
    """What follows a stream as the model's device would."""
    if reason := cannot_listen(model):
        raise InputError(reason)
    return XyloListener(model, sensitivity) if hears(model) else Listener(model, sensitivity)


class XyloListener:
    """A model's network in the integers of Xylo, whose outputs' spikes are the detections."""

    def __init__(self, model: Model, sensitivity: float | None = None) -> None:
        assert model.input and model.input.step_seconds
        self.form, self.step_seconds = model.input, model.input.step_seconds
        self._sensitivity = checked_sensitivity(sensitivity).get("sensitivity")
        if isinstance(model, Trained):
            model = Trained(model.run, model.task, XyloFolder.bits)
        elif not isinstance(model, XyloFolder):
            model = XyloFolder.converted(model)
        self._folder = model if isinstance(model, XyloFolder) else XyloFolder.holding(model)
        self.steps = 0  # heard so far, in all streams

    def detect(self, pieces: Iterable[np.ndarray]) -> Iterator[Detection]:
        """Each detection in one stream of counts, as soon as it is made."""
        assert self._folder.rule
        return self._folder.rule.detections(
            self._folder.output_spikes(self._heard(pieces), self._sensitivity)
        )

    def _heard(self, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for piece in pieces:
            self.steps += len(piece)
            yield piece
        # An answer comes after the pause that follows its word, and a recording may end sooner.
        yield np.zeros((TAIL + LEAD, *self.form.shape), np.uint8)


class Listener:
    """A model's network in the 8 bits that firmware has, with its detector."""

    def __init__(self, model: Model, sensitivity: float | None = None) -> None:
        if isinstance(model, Trained):
            model = Trained(model.run, model.task, CFolder.bits)
        metadata = rule_of(model, sensitivity)
        assert metadata and metadata.input.step_seconds
        self.metadata, self.form, self.step_seconds = metadata, metadata.input, metadata.input.step_seconds
        self._module = Extractor(_with_features(model.graph), metadata.time_steps).eval()
        self.steps = 0  # heard so far, in all streams

    def detect(self, pieces: Iterable[np.ndarray]) -> Iterator[Detection]:
        """Each detection in one stream of raw frames, as soon as it is made."""
        detector = Detector(self.metadata)
        for values, loudness in self.values(pieces):
            yield from detector.push(values, loudness)
        yield from detector.finish()

    def values(self, pieces: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """What the detector takes, piece by piece, starting from rest."""
        state, listening, classes = None, self.metadata.listening, len(self.metadata.class_names)
        assert listening
        for piece in pieces:
            for first in range(0, len(piece), PIECE_STEPS):
                frames = piece[first : first + PIECE_STEPS]
                with torch.no_grad():
                    outputs, state = self._module.step(
                        torch.from_numpy(self.form.preprocess(frames))[None], state
                    )
                values = outputs[:, 0].numpy()
                self.steps += len(frames)
                heard = values[:, classes:] if listening.loudness == "features" else frames
                yield values, movement(frames) if self.form.sensors else heard.sum(1, dtype=int)


def _with_features(graph: Graph) -> Graph:
    """The graph that gives its logits, followed by the features that they come from."""
    shares = classifier_shares(graph)
    sizes = [share.weight.shape[1] for _, share in shares]
    copies = np.split(np.eye(sum(sizes), dtype=np.float32), np.cumsum(sizes)[:-1], axis=1)
    names, nodes = {node: name for name, node in graph.synapses.items()}, {}
    for (_, share), copy in zip(shares, copies, strict=True):
        bias = None if share.bias is None else np.pad(share.bias, (0, len(copy)))
        nodes[names[share]] = Dense(np.vstack([share.weight, copy]), bias)
    return graph.replaced(nodes)


def read_streams(inputs: Any, form: InputFormat) -> Iterator[Stream]:
    """From files and folders, alone or in a list."""
    if not (paths := recording_paths(inputs)):
        raise InputError("Give the paths of recordings or of folders that hold some, or --microphone.")
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist. Check the path.")
    if form.sensors:
        yield from (
            Stream(piece.name, float(piece.start), [piece.frames]) for piece in read_pieces(paths, form)
        )
        return
    assert form.front_end
    for file in [file for path in paths for file in files_in(path, form)]:
        check_readable(file)
        yield sound_stream(str(file), pcm_pieces(file, form.front_end.rate), form)


def sound_stream(name: str, pieces: Iterable[np.ndarray], form: InputFormat) -> Stream:
    """From pieces of PCM at the front end's rate."""
    return Stream(name, 0.0, stream_frames(form, pieces))
