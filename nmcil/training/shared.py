"""The steps that `train` and `learn` share."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from nmcil.backbones.chips import check_chip
from nmcil.config.few import needs_test
from nmcil.config.registry import methods
from nmcil.config.resolve import IN_MEMORY
from nmcil.config.settings import Settings
from nmcil.data import Data, InputFormat, load_data, locate
from nmcil.loop.processes import Processes
from nmcil.loop.tasks import fingerprint
from nmcil.store.manifest import DataSource
from nmcil.store.writer import Writer, writing


def load(source: Any, settings: Settings, like: InputFormat | None, processes: Processes) -> Data:
    """The leader reads first, since reading may download, unpack and fill a cache."""
    read = partial(
        load_data, source, settings, seed=settings.seed, like=like, needs_test=needs_test(settings)
    )
    loaded: list[Data] = []
    processes.once(lambda: loaded.append(read()))
    return loaded[0] if processes.leads else read()


def check_classes(settings: Settings, data: Data, classes: int) -> None:
    method = methods.find(settings.method)
    method.check(method.settings_class.of(settings), classes)
    check_chip(settings, data.input, classes)


def source_of(data: Any, loaded: Data) -> DataSource:
    """Where a task's data is, for `fit` to look for it later, and how to know it again."""
    return {
        "data": locate(data) if isinstance(data, str | Path) else IN_MEMORY,
        "fingerprint": fingerprint(loaded),
    }


@contextlib.contextmanager
def leader_writing(path: Path, processes: Processes) -> Iterator[Writer | None]:
    with writing(path) if processes.leads else contextlib.nullcontext() as writer:
        yield writer
