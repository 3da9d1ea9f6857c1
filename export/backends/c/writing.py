"""From a rounded graph to the files of a folder."""

from pathlib import Path

import numpy as np

from export.backends.c.activity import mean_features
from export.backends.c.compiler import compile_graph
from export.backends.c.contents import HEADER_FILE, NETWORK_FILE, Contents, digest_of
from export.backends.c.learning import (
    MOST_FEATURES,
    Classes,
    Whitening,
    classifier_shares,
    fit_whitening,
    with_whitening,
)
from export.backends.c.naming import PLAIN, check_name
from export.backends.c.program import Program
from export.backends.c.sound import render_sound
from export.backends.c.source import render
from export.backends.c.stored import Stored
from export.model import Model
from export.model.metadata import Header
from export.text import some_of

EXAMPLES_A_CLASS = 300
Examples = tuple[np.ndarray, np.ndarray]  # raw samples, and their labels


def write_folder(model: Model, path: Path, examples: Examples | None, name: str | None) -> None:
    fitted, header = _whitening(model, examples), model.header
    whitening, cannot_learn = (None, fitted) if isinstance(fitted, str) else (fitted, None)
    network = Stored(model.graph, whitening).to_bytes()
    sources = sources_of(Stored.from_bytes(network, header), header, name)  # just as `verify` will get them
    digests = {file: digest_of(text) for file, text in sources.items()} | {NETWORK_FILE: digest_of(network)}
    path.mkdir(exist_ok=True)
    (path / NETWORK_FILE).write_bytes(network)
    contents = Contents(name=name, cannot_learn=cannot_learn, files=digests)
    save_texts(sources | {HEADER_FILE: contents.header_text(header)}, path)


def sources_of(stored: Stored, header: Header, name: str | None) -> dict[str, str]:
    if name is not None:
        check_name(name)
    model = Model(stored.graph, header)
    program = compile_graph(model.graph, model.input, header.steps)
    return program_files(with_whitening(program, model.graph, stored.whitening), model, name)


def program_files(program: Program, model: Model, name: str | None = PLAIN) -> dict[str, str]:
    sound = render_sound(model.input) if model.input and model.input.front_end else None
    return render(program, model.class_names, model.known_threshold, sound, name)


def save_texts(files: dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", newline="\n")


def _whitening(model: Model, examples: Examples | None) -> Whitening | str:
    """Or the reason why there can be none."""
    graph, header = model.graph, model.metadata
    if header is None or examples is None:
        return "a converted network comes with no samples of its classes"
    if not classifier_shares(graph):
        return f"it does not end in a linear classifier of at most {MOST_FEATURES:,} features"
    raw, labels = examples
    members = [np.flatnonzero(labels == label)[:EXAMPLES_A_CLASS] for label in range(len(header.class_names))]
    if lacking := [
        repr(name) for name, rows in zip(header.class_names, members, strict=True) if not len(rows)
    ]:
        return f"its run keeps no validation samples or exemplars of {some_of(lacking)}"
    kept = np.concatenate(members)
    classes = Classes.of(mean_features(graph, header.input, header.time_steps, raw[kept]), labels[kept])
    whitening = fit_whitening(compile_graph(graph, header.input, header.steps), graph, classes)
    return whitening or "the sums of its features could overflow 32 bits"
