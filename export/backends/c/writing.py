"""From a rounded graph to the files of a folder."""

from pathlib import Path

from export.backends.c.compiler import compile_graph
from export.backends.c.contents import HEADER_FILE, NETWORK_FILE, Contents, digest_of
from export.backends.c.learning import Classes, with_learning
from export.backends.c.migration import Examples, Migration, fit_migration
from export.backends.c.naming import PLAIN, check_name
from export.backends.c.program import Program
from export.backends.c.source import render
from export.backends.c.stored import Stored
from export.model import Model
from export.model.metadata import Header
from export.model.prototypes import classifier_shares
from export.text import some_of


def write_folder(model: Model, path: Path, examples: Examples | None, name: str | None) -> None:
    header, cannot_learn = model.header, _why_it_cannot_learn(model, examples)
    network = Stored(model.graph, None if cannot_learn else fit_migration(model, examples)).to_bytes()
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
    return program_files(compile_model(model), model, name, stored.migration)


def compile_model(model: Model) -> Program:
    program = compile_graph(model.graph, model.input, model.header.steps)
    return with_learning(program, model.graph, model.prototypes)


def program_files(
    program: Program, model: Model, name: str | None = PLAIN, migration: Migration | None = None
) -> dict[str, str]:
    return render(program, Classes.of(model, migration), model.metadata, name)


def save_texts(files: dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8", newline="\n")


def _why_it_cannot_learn(model: Model, examples: Examples | None) -> str | None:
    if model.metadata is None:
        return "a converted network comes with no samples of its classes"
    if not classifier_shares(model.graph):
        return "it does not end in a linear classifier"
    if model.metadata.prototypes is None:
        kept = set(examples[1].tolist() if examples else ())
        lacking = [repr(name) for label, name in enumerate(model.class_names) if label not in kept]
        return f"its run keeps no validation samples or exemplars of {some_of(lacking) or 'other classes'}"
    return None if compile_model(model).prototypes else "the sums of its features could overflow 32 bits"
