import logging
import shutil
import sys

import nir
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.networks import backbones, image_format, random_network, save_run

import hw_sim
import nmcil
from export.model.trace import Trace
from nmcil import InputError
from nmcil.measuring.comparison import Comparison


def statuses(result):
    return {name: consumer["status"] for name, consumer in result["consumers"].items()}


def edited(run, edit, **options):
    nmcil.export(run, out="model.nir", **options)
    graph = nir.read("model.nir")
    edit(graph)
    nir.write("model.nir", graph)
    return "model.nir"


def nudge(array):
    array.flat[0] = np.nextafter(array.flat[0], np.float32(9))


def test_trained_weights_pass_in_silence(digits_run, capfd):
    handlers = logging.getLogger().handlers[:]
    for format in ("nir", "onnx"):
        nmcil.export(digits_run, out=f"model.{format}")
        result = nmcil.verify(f"model.{format}", digits_run)
        assert result["passed"]
        assert result["samples"] == len(digits_run.test_samples())
        assert all(consumer["agreement"] >= 99.5 for consumer in result["consumers"].values())
    assert capfd.readouterr() == ("", "")
    assert logging.getLogger().handlers == handlers


def test_a_file_that_was_only_saved_again_passes(run):
    assert nmcil.verify(edited(run, lambda graph: None), run)["passed"]


@pytest.mark.parametrize(("node", "field"), [("03_e1_conv2", "weight"), ("04_e1_lif2", "v_threshold")])
def test_the_smallest_change_to_a_nir_file_fails(run, node, field):
    file = edited(run, lambda graph: nudge(getattr(graph.nodes[node], field)))
    with_run, alone = nmcil.verify(file, run), nmcil.verify(file)
    assert with_run["consumers"]["hw_sim"]["agreement"] == 100
    assert with_run["problems"] == [f"The file differs from the run's export in {node}."]
    assert "checksum" in alone["problems"][0]
    assert not with_run["passed"]
    assert not alone["passed"]


@pytest.mark.parametrize("name", ["e1_conv2.weight", "threshold"])
def test_the_smallest_change_to_an_onnx_file_fails(run, name):
    nmcil.export(run, out="model.onnx")
    assert nmcil.verify("model.onnx")["passed"]
    model = onnx.load("model.onnx")
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    nudge(values := numpy_helper.to_array(tensor).copy())
    tensor.CopyFrom(numpy_helper.from_array(values, name))
    onnx.save(model, "model.onnx")
    assert name in nmcil.verify("model.onnx", run)["problems"][0]
    assert not nmcil.verify("model.onnx")["passed"]


def test_a_large_change_fails_in_every_consumer(run):
    def halve_thresholds(graph):
        graph.nodes["04_e1_lif2"].v_threshold /= 2

    result = nmcil.verify(edited(run, halve_thresholds), run)
    assert set(statuses(result).values()) == {"failed"}
    assert all(consumer["differing_spikes"] > 0 for consumer in result["consumers"].values())


def test_swapped_class_names_fail(run):
    def swap(graph):
        graph.metadata["nmcil"] = graph.metadata["nmcil"].replace(
            '"class 0","class 1"', '"class 1","class 0"'
        )

    assert "its metadata" in nmcil.verify(edited(run, swap), run)["problems"][0]


def test_a_file_that_lost_its_metadata_is_compared_with_the_named_run(run):
    result = nmcil.verify(edited(run, lambda graph: graph.metadata.clear()), run)
    assert result["passed"]
    assert len(result["consumers"]) == 4


def test_the_run_is_found_by_its_weights(run, tmp_path):
    form = run.input
    save_run(tmp_path / "runs/a", random_network(backbones("convnet", form), form), form)
    nmcil.export(run, out="model.onnx")
    assert nmcil.verify("model.onnx")["run"] is None
    assert "another network" in nmcil.verify("model.onnx", "runs/a")["problems"][0]
    shutil.move(run.path, "runs/b")
    result = nmcil.verify("model.onnx")
    assert (result["run"], result["reference"]) == ("runs/b", "the network of runs/b after task 1")


def test_a_run_of_another_shape_is_refused(run, tmp_path):
    form = image_format((3, 4, 4))
    other = save_run(tmp_path / "other", random_network(backbones("mlp", form), form), form)
    nmcil.export(run, out="model.onnx")
    with pytest.raises(InputError, match="exported from"):
        nmcil.verify("model.onnx", other)


def test_what_cannot_run_is_not_run(run, monkeypatch):
    nmcil.export(run, out="plain.nir", plain=True)
    nmcil.export(run, out="model.onnx")
    monkeypatch.setitem(sys.modules, "snntorch", None)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = nmcil.verify("plain.nir", run)
    assert list(statuses(result).values()) == ["not run", "not run", "passed", "passed"]
    assert result["passed"]
    result = nmcil.verify("model.onnx", run)
    assert statuses(result) == {"onnxruntime": "not run"}
    assert not result["passed"]


def test_wrong_logits_fail_even_with_the_right_classes():
    comparison, logits = Comparison(), np.eye(3, dtype=np.float32)[:, None]
    comparison.add(Trace(logits * 1.1), Trace(logits))
    assert comparison.to_json()["agreement"] == 100
    assert not comparison.close


def write_stranger(extra_nodes=None, extra_edges=(), **changes):
    values = {"tau": 5e-4, "r": 1, "v_leak": 0, "v_threshold": 0.31, "v_reset": 0} | changes
    weight = np.random.default_rng(0).normal(0.2, 0.5, (4, 4)).astype(np.float32)
    nodes = {
        "input": nir.Input(np.array([4])),
        "linear": nir.Affine(weight, np.zeros(4, np.float32)),
        "lif": nir.LIF(**{name: np.full(4, value, np.float32) for name, value in values.items()}),
        "output": nir.Output(np.array([4])),
    }
    edges = [("input", "linear"), ("linear", "lif"), ("lif", "output"), *extra_edges]
    nir.write("stranger.nir", nir.NIRGraph(nodes | (extra_nodes or {}), edges, type_check=False))
    return "stranger.nir"


def second_path():
    return {"side": nir.Affine(np.eye(4, dtype=np.float32), np.zeros(4, np.float32))}


@pytest.mark.parametrize(
    ("changes", "dt", "causes"),
    [
        ({}, 1e-4, {}),
        ({"r": 5}, 1e-4, {"Norse": "ignores r"}),
        ({"tau": 5e-3}, 1e-3, {"snnTorch": "fixes dt"}),
        ({"v_reset": -0.5}, 1e-4, {"snnTorch": "v_reset", "Norse": "v_reset", "SpikingJelly": "v_leak"}),
        ({"v_threshold": [0.1, 0.2, 0.3, 0.4]}, 1e-4, {"snnTorch": "differ", "SpikingJelly": "differ"}),
        (
            {"extra_nodes": second_path(), "extra_edges": [("input", "side"), ("side", "lif")]},
            1e-4,
            {"Norse": "depth first"},
        ),
    ],
)
def test_a_strangers_file_names_the_cause_of_each_difference(changes, dt, causes):
    result = nmcil.verify(write_stranger(**changes), dt=dt)
    failed = {
        name: each["causes"] for name, each in result["consumers"].items() if each["status"] == "failed"
    }
    assert failed.keys() == causes.keys()
    assert all(causes[name] in failed[name][0] for name in causes)
    assert result["passed"] == (not causes)


def test_a_loose_end_does_not_hang_the_peers():
    result = nmcil.verify(write_stranger(second_path(), [("lif", "side")]), dt=1e-4)
    assert "loose ends" in result["consumers"]["SpikingJelly"]["error"]


def test_a_strangers_file_needs_dt_and_some_spikes():
    with pytest.raises(hw_sim.InputError, match="`dt`"):
        nmcil.verify(write_stranger())
    result = nmcil.verify("stranger.nir", dt=1e-4, input=np.zeros((2, 5, 4), np.uint8))
    assert "silent" in result["problems"][0]
    assert not result["passed"]


def test_the_nir_papers_neuron_runs_alike_everywhere(real_data):
    recorded = np.loadtxt(real_data / "nir-paper/lif_norse.csv", delimiter=",")
    result = nmcil.verify(real_data / "nir-paper/lif_norse.nir", dt=1e-4, input=recorded[None, :, :1])
    assert [(each["spikes"], each["identical"]) for each in result["consumers"].values()] == [(4, True)] * 3
