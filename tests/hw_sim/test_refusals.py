import tracemalloc
import zlib

import h5py
import nir
import numpy as np
import pytest
from support.graphs import DT, chain, full, lif

import hw_sim
from hw_sim import InputError

ONES = np.ones((1, 2, 3), np.float32)


@pytest.fixture
def saved(tmp_path):
    graph = nir.NIRGraph.from_list(nir.Affine(full((4, 3), 1), full(4, 0)), lif([4]))
    graph.metadata = {"nmcil": '{"task": 1}'}
    nir.write(tmp_path / "net.nir", graph)
    return tmp_path / "net.nir"


def test_a_good_file_keeps_its_metadata(saved):
    assert hw_sim.read_graph(str(saved)).metadata == {"nmcil": '{"task": 1}'}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "no file"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "cut short"),
        (lambda path: path.write_bytes(b""), "not a NIR file"),
        (lambda path: path.write_text("weights"), "not a NIR file"),
        (lambda path: h5py.File(path, "w").close(), "no NIR graph"),
    ],
)
def test_files_that_are_not_whole_graphs(saved, damage, message):
    damage(saved)
    with pytest.raises(InputError, match=message):
        hw_sim.read_graph(saved)


@pytest.mark.parametrize(
    ("entry", "value", "message"),
    [
        ("edges", [(b"input", b"affine"), (b"affine", b"gone")], "dangles: there is no node 'gone'"),
        ("edges", [(b"input", b"affine"), (b"affine", b"output")], "No path leads .* 'lif'"),
        ("edges", [(b"input", b"affine")] * 2, "listed twice"),
        ("nodes/affine/weight", full((4, 5), 1), r"'affine'.*needs \(5,\) and is given \(3,\)"),
        ("nodes/affine/weight", full((4, 3), np.nan), "'affine'.*NaN"),
        ("nodes/affine/weight", np.full((4, 3), 1e300), "'affine'.*infinite"),
        ("nodes/affine/bias", full(5, 0), "4 outputs and 5 biases"),
        ("nodes/affine/bias", "text", "no numbers in its bias"),
        ("nodes/affine/type", "MaxPool2d", "'affine' has the unknown type 'MaxPool2d'"),
        ("nodes/lif/tau", full(4, 0), "must be positive"),
        ("nodes/lif/tau", full(5, 1), "not a valid NIR graph.*same shape"),
        ("nodes/input/shape", [-3], "whole numbers"),
        ("nodes/input/shape", [10**6, 10**6], "too large"),
        ("nodes/output/shape", [7], "'output'.*mismatched shapes"),
        ("nodes/affine/bias", h5py.ExternalLink("other.nir", "/bias"), "links to data elsewhere"),
    ],
)
def test_damaged_entries_are_named(saved, entry, value, message):
    with h5py.File(saved, "r+") as file:
        del file["node"][entry]
        file["node"][entry] = value
    with pytest.raises(InputError, match=message):
        hw_sim.read_graph(saved)


def test_a_small_file_that_would_unpack_past_the_limit(saved):
    with h5py.File(saved, "r+") as file:
        file["node/nodes/affine"].create_dataset("huge", (10**6, 10**6), "f4", chunks=(100, 100))
    with pytest.raises(InputError, match="too large: the size of its arrays"):
        hw_sim.read_graph(saved)


def claims(shape, dtype="f4", **options):
    return lambda group, name: group.create_dataset(name, shape, dtype, chunks=True, **options)


def stored_as(packed, shape=(4, 3), **options):
    def write(group, name):
        data = group.create_dataset(name, shape, "f4", chunks=shape, compression="gzip", **options)
        data.id.write_direct_chunk((0,) * len(shape), packed())

    return write


def in_a_huge_chunk(group, name):
    group.create_dataset(name, (4, 3), "f4", chunks=(30_000, 30_000), maxshape=(None, None))


def in_a_raw_file(group, name):
    group.create_dataset(name, (4, 3), "f4", external=[("other.bin", 0, 48)])


def as_a_view(group, name):
    layout = h5py.VirtualLayout((4, 3), "f4")
    layout[:] = h5py.VirtualSource("other.nir", "weight", (4, 3))
    group.create_virtual_dataset(name, layout)


def zeros(count):
    return lambda: zlib.compress(bytes(count))


WIDE = {"nodes/input/shape": [20_000], "nodes/affine/weight": claims((4, 20_000))}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"nodes/affine/weight": claims((30_000, 20_000), "f2")}, "number of weights in 'affine'"),
        ({"nodes/affine/weight": claims((20_000, 20_000))}, "mismatched shapes"),
        ({"nodes/affine/bias": claims((10**9,))}, "1000000000 biases"),
        ({"nodes/lif/tau": claims((10**9,))}, "size of node 'lif'"),
        ({"nodes/affine/spare": claims((10**9,))}, "text and metadata"),
        ({"nodes/affine/type": claims((1,), "S1000000000")}, "text and metadata"),
        ({"nodes/input/shape": claims((10**8,), "i8")}, "text and metadata"),
        ({"metadata/weight": claims((10**9,))}, "text and metadata"),
        ({"edges": claims((10**8, 2), h5py.string_dtype())}, "number of edges"),
        ({"edges": claims((10**5, 2), h5py.string_dtype(), fillvalue="x" * 10**4)}, "does not hold"),
        (WIDE, "does not hold"),
        ({"nodes/affine/weight": in_a_huge_chunk}, "chunks of 3,600,000,000 bytes"),
        ({"nodes/affine/weight": stored_as(zeros(10**7))}, "unpacks to more"),
        (WIDE | {"nodes/affine/weight": stored_as(zeros(10**8), (4, 20_000))}, "unpacks to more"),
        ({"nodes/affine/weight": in_a_raw_file}, "links to data elsewhere"),
        ({"nodes/affine/weight": as_a_view}, "links to data elsewhere"),
        ({"metadata/note": h5py.ExternalLink("other.nir", "/note")}, "links to data elsewhere"),
    ],
)
def test_what_a_small_file_claims_is_refused_before_it_is_loaded(saved, entries, message):
    with h5py.File(saved, "r+") as file:
        for name, value in entries.items():
            if name in file["node"]:
                del file["node"][name]
            if callable(value):
                value(file["node"], name)
            else:
                file["node"][name] = value
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            hw_sim.read_graph(saved)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compression", ["gzip", "lzf", None])
def test_large_arrays_are_read_however_nir_packs_them(tmp_path, compression):
    weight = np.random.default_rng(0).normal(size=(1500, 2000)).astype(np.float32)
    graph = nir.NIRGraph.from_list(nir.Linear(weight))
    graph.metadata = {"authors": ["a", "b"], "loss": np.arange(5.0), "more": {"type": "x", "weight": 3}}
    nir.write(tmp_path / "net.nir", graph, compression)
    read = hw_sim.read_graph(tmp_path / "net.nir")
    np.testing.assert_array_equal(read.nodes["linear"].weight, weight)
    np.testing.assert_equal(read.metadata, nir.read(tmp_path / "net.nir").metadata)


def test_nodes_that_are_too_large_only_together():
    with pytest.raises(InputError, match="number of values in one step"):
        hw_sim.simulate(chain([2**26], *[nir.Scale(np.float32(2))] * 17), ONES, dt=DT)


def test_a_files_name_is_never_rewritten(tmp_path):
    with pytest.raises(InputError, match=r"no file .*my --dt\.nir"):
        hw_sim.read_graph(tmp_path / "my --dt.nir")


def test_nesting_past_the_limit(saved):
    graph = chain([3], lif([3]))
    for _ in range(17):
        graph = chain([3], graph)
    with pytest.raises(InputError, match="depth of nested graphs is 17, and the limit is 16"):
        hw_sim.simulate(graph, ONES, dt=DT)
    with h5py.File(saved, "r+") as file:
        file["node/nodes/itself"] = file["node"]
    with pytest.raises(InputError, match="too large"):
        hw_sim.read_graph(saved)


def test_more_nodes_than_the_limit():
    with pytest.raises(InputError, match="number of nodes"):
        hw_sim.simulate(chain([3], *[lif([3])] * 20_001), ONES, dt=DT)


def test_two_outputs_and_a_loop_of_wires():
    graph = chain([3], nir.Flatten([3], 0, 0))
    graph.edges.append(("n0", "n0"))
    with pytest.raises(InputError, match="only pass values on"):
        hw_sim.simulate(graph, ONES, dt=DT)
    graph.nodes["second"] = nir.Output([3])
    with pytest.raises(InputError, match="2 Output nodes"):
        hw_sim.simulate(graph, ONES, dt=DT)


@pytest.mark.parametrize(
    ("node", "dt", "message"),
    [
        (lif([3]), None, "Pass `dt`"),
        (nir.IF(full(3, 1), full(3, 1)), None, "Pass `dt`"),
        (nir.Delay(full(3, 1)), None, "Pass `dt`"),
        (lif([3]), 0, "positive number"),
        (lif([3]), float("nan"), "positive number"),
        (lif([3]), 1e-3, "shorter than the step"),
        (nir.Delay(full(3, 0.25)), 1, "delay of 0.25 steps"),
        (nir.Delay(full(3, 1e9)), 1, "too large"),
        (nir.SumPool2d(2, 2, 0), 1, "needs 3 axes"),
        (nir.Flatten(None, 1, -1), 1, "no batch axis"),
    ],
)
def test_nodes_that_cannot_be_stepped(node, dt, message):
    with pytest.raises(InputError, match=message):
        hw_sim.simulate(chain([3], node), ONES, dt=dt)


@pytest.mark.parametrize(
    ("batches", "steps", "message"),
    [
        ([ONES[0]], None, r"needs \[samples, steps, 3\]"),
        ([ONES], 4, r"needs \[samples, 3\]"),
        ([ONES[0]], 0, "number of steps"),
        ([ONES * np.nan], None, "NaN"),
        ([ONES.astype(str)], None, "integers for events"),
        ([ONES, ONES > 0], None, "Some batches hold events"),
        ([ONES[:0]], None, "no samples"),
        ([], None, "no samples"),
        (ONES, None, r"Pass \[inputs\]"),
    ],
)
def test_inputs_that_do_not_suit_the_graph(batches, steps, message):
    with pytest.raises(InputError, match=message):
        hw_sim.profile(chain([3], lif([3])), batches, dt=DT, steps=steps)
