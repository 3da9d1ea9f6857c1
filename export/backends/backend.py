"""What a back end answers: what it cannot run, how to write a model, and how to run what it wrote."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from export.model import Graph, Model
from export.model.trace import Batch, Runner
from export.passes import lower
from export.passes.converting import convert


@dataclass(frozen=True)
class Obstacle:
    node: str
    reason: str  # a clause that follows the node's name, as in "resets by subtraction"

    def __str__(self) -> str:
        return f"'{self.node}' {self.reason}"


@dataclass(frozen=True)
class Consumer:
    """A program that runs an export, for `verify` to compare with the reference."""

    name: str
    load: Callable[[], Runner]
    package: str | None = None  # the Python package that it needs, and whose version is reported
    missing: str | None = None  # why it cannot run here, with the line that installs it
    causes: Callable[[], list[str]] = list  # the known reasons why it would differ
    most_samples: int | None = None  # for one that is slow, such as an emulator


class Backend(Model, ABC):
    """The class writes models. An instance is something that it wrote, opened as a Model."""

    suffix: ClassVar[str] = ""  # of its file; none for a folder
    target: ClassVar[str | None] = None  # the device that runs it, for `profile` and `fit`
    bits: ClassVar[int | None] = None  # the precision that it needs the weights rounded to
    own_arithmetic: ClassVar[bool] = False  # its device computes unlike the run, so it is its own reference
    named: ClassVar[bool] = False  # `write` takes a `name` for its symbols
    learns: ClassVar[bool] = False  # `write` takes labelled `examples` to go on learning from
    advice: ClassVar[str] = ""  # a sentence on how to get a network without obstacles
    variants: ClassVar[tuple[str, ...]] = ()  # the flags of the header that it honours

    is_foreign = False  # another framework wrote it, so its header is made up and has no checksum
    trusted = False  # whether code in it may be built and run although nmcil would not write that code

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    @abstractmethod
    def read_graph(self) -> Graph:
        """The network in it. An InputError says why it cannot be read as a graph of ours."""

    @cached_property
    def graph(self) -> Graph:  # type: ignore[override]
        return lower(self.read_graph())

    @classmethod
    def wrote(cls, path: Path) -> bool:
        """Whether the path is of its kind."""
        return path.suffix.lower() == cls.suffix and not path.is_dir()

    @classmethod
    @abstractmethod
    def obstacles(cls, model: Model) -> list[Obstacle]:
        """The nodes that it cannot express."""

    @classmethod
    @abstractmethod
    def write(cls, model: Model, path: Path) -> None:
        """Writes a model that has no obstacles, with the header sealed over its `digests`."""

    @classmethod
    def converted(cls, model: Model, bits: int | None = None) -> Model:
        """An opened file's network, ready for `write`. It is rounded to `bits`, or else as this format needs."""
        return convert(model, cls.bits if bits is None else bits)

    @classmethod
    def approximations(cls, model: Model) -> list[str]:
        """Where it only comes close."""
        return []

    @classmethod
    def costs(cls, model: Model, samples: Batch, measure: bool = True) -> dict[str, Any]:
        """What it knows of its `target` beyond the simulator, as keys for `profile`. Without `measure`, quickly."""
        return {}

    def as_written(self, rounded: Runner) -> Runner:
        """What gives its results, for `export` to measure. `rounded` runs the graph that it was written from."""
        return self.trace if self.own_arithmetic else rounded

    def expected(self, reference: Runner, graph: Graph) -> Runner:
        """What its consumers should give, where `reference` runs `graph`."""
        return reference

    def facts(self) -> dict[str, Any]:
        """Keys of its own for the result of `export`."""
        return {}

    @abstractmethod
    def digests(self) -> dict[str, str]:
        """A hash of each part, by name."""

    def matches_checksum(self) -> bool:
        return self.header.sealed(self.digests()).checksum == self.header.checksum

    def changes(self) -> list[str] | None:
        """A sentence for each way in which it differs from what nmcil wrote, if it can tell more than its checksum."""
        return None

    def distrust(self) -> str | None:
        """Why its code must not be run, with the remedy."""
        return None

    @abstractmethod
    def consumers(self, has_run: bool) -> list[Consumer]:
        """Without its run to compare with, whatever serves as the `reference` is left out."""

    @abstractmethod
    def reference(self) -> tuple[str, Runner]:
        """What defines its results where there is no run: a description, and a way to run that."""
