"""What run.json holds, beside its format version and its checksum. Files are named as under tensors/."""

from typing import Any, NotRequired, TypedDict


class StoredGraph(TypedDict):
    graph: list[dict[str, Any]]  # the nodes, without their arrays
    file: str


class StoredPrototypes(TypedDict):
    constants: dict[str, Any]  # the space's, without its arrays
    space: str
    table: str
    trained: int


class DataSource(TypedDict):
    """Where a task's data was, for `fit` to look for it, and how to know it again."""

    data: str
    fingerprint: str
    settings: NotRequired[dict[str, Any]]  # those that `learn` changed for the task


class TaskRecord(TypedDict, total=False):
    """A record is filled in as its task is stored. A stored one may lack only the last six keys."""

    source: DataSource
    results: dict[str, Any]  # its part of metrics.json, to which a method may add
    time_steps: int
    extractors: list[StoredGraph]
    classifier: str
    state: str
    test: str
    validation: str
    curves: list[dict[str, Any]]
    trunk: StoredGraph
    features: list[list[str]]  # of the test samples, by extractor and task
    prototypes: StoredPrototypes
    background: str  # the user's samples of no class
    dropped: list[int]  # the outputs that `forget` took out


Rename = TypedDict("Rename", {"after": int, "output": int, "from": str, "to": str})


class Manifest(TypedDict, total=False):
    """Empty for a folder that holds no run yet. A stored one may lack only `renames`."""

    settings: dict[str, Any]
    input: dict[str, Any]
    fingerprint: str  # of the data of the first training
    planned_tasks: int
    tasks: list[TaskRecord]
    renames: list[Rename]
