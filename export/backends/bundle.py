"""What the chips' folders share: arrays in an .npz, and a JSON file that describes them."""

import json
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np

from export.backends.backend import Backend, Obstacle
from export.backends.stream import Stream
from export.model import INPUT, Graph, Model
from export.model.metadata import KEY, Header, Metadata, digest, parse_header
from export.model.trace import Batch
from hw_sim.chip.fit import Fit
from hw_sim.errors import InputError

BITS = 8
MAX_BYTES = 1 << 24  # of a file, unpacked: several times what either chip holds
Arrays = Mapping[str, np.ndarray]


class Bundle(Backend):
    """A folder with CHIP.npz, CHIP.json and its `scripts`, which nmcil checks and never runs."""

    chip: ClassVar[str]
    manner: ClassVar[str]  # in which it is simulated
    key: ClassVar[str]  # of its figures in a profile
    scripts: ClassVar[tuple[Path, ...]] = ()
    takes_other_neurons: ClassVar[bool] = False  # by putting its own in their place
    bits = BITS
    own_arithmetic = True

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            description, arrays = path / f"{self.chip}.json", path / f"{self.chip}.npz"
            with zipfile.ZipFile(arrays) as archive:
                sizes = description.stat().st_size, sum(entry.file_size for entry in archive.infolist())
            if max(sizes) > MAX_BYTES:
                raise ValueError("it holds more than the chip can")
            self.description = json.loads(description.read_bytes())
            header = parse_header(json.dumps(self.description.pop(KEY)), path)
            with np.load(arrays) as stored:
                # Under NumPy 2.0 and 2.1, an earlier release stored this keyword as an array.
                self.arrays = {name: stored[name] for name in stored if name != "allow_pickle"}
            assert header is not None
            self.header = header
            self.logit_scale = float(self.description["logit_scale"])
            self.open()

    def open(self) -> None:
        """Reads what is the chip's own. A ValueError means that the folder is damaged."""

    @classmethod
    def tune(cls, model: Model, examples: Batch) -> dict[str, Any]:
        """Further arguments for `write`, chosen on labelled samples in a mixed order."""
        return {}

    @classmethod
    def approximations(cls, model: Model) -> list[str]:
        prototypes = model.metadata and model.metadata.prototypes
        linear = "Its prototypes become rows of the classifier, and one threshold decides what is known"
        return [linear] if prototypes and prototypes.learnt else []

    @classmethod
    def holding(cls, model: Model, **tuning: Any) -> Self:
        """The folder that `write` would give, in memory, so that what is measured is what is written."""
        with TemporaryDirectory() as scratch:
            cls.write(model, path := Path(scratch, cls.chip), **tuning)
            return cls(path)

    def read_graph(self) -> Graph:
        raise InputError(f"{self.path} holds only the chip's integers. Give what it was exported from.")

    @abstractmethod
    def stream(self, samples: Batch, seconds: np.ndarray | None = None) -> Stream:
        """Runs all samples in `mixed_order` with no reset. `seconds` are their lengths, NaN where unknown."""

    @classmethod
    def wrote(cls, path: Path) -> bool:
        return (path / f"{cls.chip}.json").is_file()

    @classmethod
    def save(cls, path: Path, header: Header, description: dict[str, Any], arrays: Arrays) -> None:
        path.mkdir(parents=True)
        for script in cls.scripts:
            (path / script.name).write_bytes(script.read_bytes())
        np.savez(path / f"{cls.chip}.npz", **arrays)  # type: ignore[arg-type]
        if isinstance(
            header, Metadata
        ):  # a chip gives only its outputs, and not the features that these need
            header = header.model_copy(update={"prototypes": None, "listening": None})
        sealed = header.sealed(cls._digests(path, description, arrays)).model_dump(mode="json")
        (path / f"{cls.chip}.json").write_text(json.dumps(description | {KEY: sealed}, indent=1) + "\n")

    def facts(self) -> dict[str, Any]:
        return {"chip": self.chip}

    def digests(self) -> dict[str, str]:
        with self._reading():
            return self._digests(self.path, self.description, self.arrays)

    @classmethod
    def _digests(cls, path: Path, description: dict[str, Any], arrays: Arrays) -> dict[str, str]:
        texts = {script.name: (path / script.name).read_text("utf-8") for script in cls.scripts}
        texts[f"{cls.chip}.json"] = json.dumps(description, sort_keys=True)
        return {name: digest(part) for name, part in {**arrays, **texts}.items()}

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} is missing. Export the network again.") from None
        except (ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(f"{self.path} is damaged. Export the network again.") from None


def unsuited_numbers(model: Model) -> list[Obstacle]:
    """Both chips take only events, and weights of 8 bits."""
    obstacles = []
    if model.input and model.input.kind != "events":
        obstacles.append(Obstacle(INPUT, "is analog, and the chip takes only events"))
    if (model.header.bits or 0) > BITS:
        obstacles += [
            Obstacle(name, f"has weights of more than {BITS} bits") for name in model.graph.synapses
        ]
    return obstacles


def misfits(fit: Fit) -> list[Obstacle]:
    """The limits that the simulator finds broken. It puts a number before each node's name."""
    messages = ((limit.layer.partition("_")[2], limit.to_json()["message"]) for limit in fit.broken)
    return [Obstacle(node, f"does not fit ({message.removesuffix('.')})") for node, message in messages]


def event_counts(batch: Batch) -> np.ndarray:
    """[samples, steps, ...] as integers, which is how the simulators know them for events."""
    values = batch.values
    if values.dtype.kind != "f":
        return values
    if (values % 1).any():
        raise InputError(
            "A chip takes whole counts of events, and these samples hold fractions. Give counts."
        )
    return values.astype(np.int32)
