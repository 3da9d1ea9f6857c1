"""Loading a NIR file."""

from collections.abc import Callable
from pathlib import Path

import h5py
import nir
import numpy as np

from hw_sim.errors import InputError
from hw_sim.graph.flat import flatten_graph
from hw_sim.graph.hdf5 import Entries, GroupReader
from hw_sim.graph.limits import MAX_EDGES, MAX_NEURONS, MAX_NODE_VALUES, check_limit
from hw_sim.graph.nodes import NEURONS, repeats_to

_PARAMETERS = {  # the arrays whose values decide no shape
    *("weight", "bias", "scale", "delay", "threshold"),
    *("r", "tau", "tau_syn", "tau_mem", "w_in", "v_leak", "v_threshold", "v_reset"),
}


def read_graph(path: str | Path) -> nir.NIRGraph:
    """Load a NIR file with its metadata. One that cannot be run is refused with an InputError."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a .nir file.")
    try:
        graph = _read(path)
        network = flatten_graph(graph)
    except InputError as error:
        raise InputError(f"{path}: {error.args[0]}") from None
    # nir's own inference would fill these in, but it refuses grouped and non-square convolutions.
    for node in network.nodes:
        if node.op.output_type.get("output") is None:
            node.op.input_type = {"input": np.array(node.input_shape)}
            node.op.output_type = {"output": np.array(node.shape)}
    return graph


def _read(path: Path) -> nir.NIRGraph:
    try:
        if not h5py.is_hdf5(path):
            raise InputError("This is not a NIR file: it is not HDF5. Export the network with nir.write.")
        with h5py.File(path, "r") as file:
            if not isinstance(file.get("node", getlink=True), h5py.HardLink) or "nodes" not in file["node"]:
                raise InputError("This HDF5 file holds no NIR graph. Export a NIRGraph with nir.write.")
            reader = GroupReader(file["node"])
            outline = _outline(reader.entries, reader)
            _check_sizes(outline)
            # A graph whose parameters have their shapes, and take no memory, meets most limits and mismatches.
            flatten_graph(nir.dict2NIRNode(_filled(outline, _stand_in)))
            return nir.dict2NIRNode(_filled(outline, reader.read))
    except InputError:
        raise
    except PermissionError:
        raise InputError("The file may not be read. Check its permissions.") from None
    except OSError as error:
        raise InputError(f"The file is cut short or damaged ({error}). Copy or export it again.") from None
    except Exception as error:  # nir reports a malformed node by whatever fails first, asserts included
        cause = f"{type(error).__name__}: {error}"[:300]
        raise InputError(f"The file is not a valid NIR graph ({cause}). Export it again.") from None


def _outline(entries: Entries, reader: GroupReader, is_metadata: bool = False) -> Entries:
    """The entries with everything read but the arrays of parameters."""
    outline = {}
    for name, item in entries.items():
        if isinstance(item, dict):
            is_node = "type" in item and "type" not in entries  # a node may be called "metadata"
            outline[name] = _outline(item, reader, is_metadata or (name == "metadata" and not is_node))
        elif name in _PARAMETERS and not is_metadata and item.dtype.kind in "biuf" and item.shape:
            outline[name] = item
        else:
            if name == "edges" and item.shape:
                check_limit("the number of edges", len(item), MAX_EDGES)
            outline[name] = reader.read_other(item)
    return outline


def _check_sizes(graph: Entries) -> int:
    """Gives the number of neurons. nir makes some of a neuron's arrays itself, before any shape is compared."""
    neurons = 0
    for name, node in graph["nodes"].items():
        _check_type(name, str(node["type"]))
        if node["type"] == "NIRGraph":
            neurons += _check_sizes(node)
        elif getattr(nir, node["type"]) in NEURONS:
            size = max(np.size(value) for value in node.values())
            check_limit(f"the size of node {name!r}", size, MAX_NODE_VALUES)
            neurons += size
    check_limit("the number of neurons", neurons, MAX_NEURONS)
    return neurons


def _stand_in(data: h5py.Dataset) -> np.ndarray:
    return np.broadcast_to(np.uint8(1), data.shape)


def _filled(node: Entries, read: Callable[[h5py.Dataset], np.ndarray]) -> Entries:
    """The node with its parameters, spared nir's checks: those refuse groups, and a number beside an array."""
    node = {name: read(item) if isinstance(item, h5py.Dataset) else item for name, item in node.items()}
    if node.get("type", "NIRGraph") == "NIRGraph":
        nodes = {name: _filled(inner, read) for name, inner in node["nodes"].items()}
        return node | {"nodes": nodes, "type_check": False}
    if getattr(nir, node["type"]) in NEURONS:
        arrays = {name: value for name, value in node.items() if name not in ("type", "metadata")}
        shape = np.shape(max(arrays.values(), key=lambda value: (np.size(value), np.ndim(value))))
        for name, value in arrays.items():
            if np.shape(value) != shape and (np.size(value) == 1 or repeats_to(np.shape(value), shape)):
                repeated = np.broadcast_to(value, shape)
                node[name] = repeated if read is _stand_in else repeated.copy()
    return node


def _check_type(name: str, kind: str) -> None:
    known = getattr(nir, kind, None)
    if not (isinstance(known, type) and issubclass(known, nir.NIRNode)):
        raise InputError(
            f"Node {name!r} has the unknown type {kind[:50]!r}. Export it with nir {nir.version}."
        )
