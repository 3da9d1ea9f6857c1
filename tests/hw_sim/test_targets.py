import json
import re
from pathlib import Path

import nir
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.graphs import DT, chain, full, lif, random_events, random_graph

import hw_sim
from hw_sim import InputError

DOCS = (Path(__file__).parents[2] / "docs/targets.md").read_text(encoding="utf-8")
OWN = """
weight_bits = 4
[cores]
per_chip = 2
neurons = 8
[operations]
synaptic_op_pj = 2
neuron_update_pj = 0.5
"""
# Two of four inputs spike in each of two steps: 12 operations, 6 updates and 6 spikes.
LAYER = chain([4], nir.Linear(full((3, 4), 1)), lif([3]))
EVENTS = np.array([[[1, 1, 0, 0], [0, 0, 1, 1]]])


def price(target, graph=LAYER):
    return next(iter(hw_sim.profile(graph, [EVENTS], dt=DT, targets=[target]).targets.values()))


def test_the_targets_give_a_source_for_every_figure():
    targets = hw_sim.list_targets()
    assert [t.name for t in targets if not t.has_energy] == [
        "cortex-m4",
        "loihi2",
        "speck",
        "xylo",
        "xylo-audio2",
        "xylo-audio3",
    ]
    assert [t.name for t in targets if t.has_energy] == [
        "cmos45",
        "loihi",
        "odin",
        "rolls",
        "spinnaker2",
        "truenorth",
    ]
    assert all(t.description and t.leaves_out and not t.unsourced() for t in targets)


@given(seed=st.integers(0, 10**6), analog=st.booleans())
def test_every_target_gives_the_documented_keys_and_sums_that_add_up(seed, analog):
    graph = random_graph(seed)
    inputs = random_events(graph, 2, 3) * (0.5 if analog else 1)
    result = hw_sim.profile(graph, [inputs], dt=DT, targets=hw_sim.list_targets()).to_json()
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    for target in result["targets"].values():
        assert target.keys() == result["targets"]["loihi"].keys() and all(
            f"`{key}`" in DOCS for key in target
        )
        if target["model"] == "fit only":
            assert target["energy_j"] is target["breakdown"] is target["latency_s"] is None
        else:
            for parts in (target["breakdown"], target["layer_energy_j"]):
                assert sum(parts.values()) == pytest.approx(target["energy_j"], rel=1e-9, abs=0)


@pytest.mark.parametrize(
    "graph", [chain([4]), chain([4], nir.Linear(full((2, 4), 0))), chain([4], nir.LI(*[full(4, 1)] * 3))]
)
def test_graphs_with_nothing_to_place_or_fire_are_priced_too(graph):
    for inputs in (EVENTS, EVENTS / 2):
        result = hw_sim.profile(graph, [inputs], dt=DT, targets=hw_sim.list_targets())
        json.dumps(result.to_json(), allow_nan=False)
        assert result.targets["loihi"]["fits"] and result.per_sample["spikes"] == 0


@pytest.mark.parametrize(
    ("name", "picojoules"),
    [("rolls", 12 * 0.077), ("truenorth", 12 * 26), ("spinnaker2", 12 * 450 + 6 * 2190)],
)
def test_prices_for_each_operation(name, picojoules):
    assert 1e12 * price(name)["energy_j"] == pytest.approx(picojoules)


def test_a_fixed_tick_gives_the_latency_with_one_step_for_each_layer():
    assert price("truenorth")["latency_s"] == pytest.approx(3e-3)


def test_cmos45_on_a_case_worked_out_by_hand():
    result = price("cmos45")  # every memory is under 8 KiB, so four bytes cost 10 pJ
    expected = {"synapses": 12 * 0.9, "macs": 0, "neurons": 6 * 4.6, "memory": 12 * 30 + 6 * 20 + 6 * 20}
    assert {key: 1e12 * joules for key, joules in result["breakdown"].items()} == pytest.approx(expected)
    fp32, int8 = result["non_spiking"]["baselines"]
    assert result["non_spiking"]["macs"] == 12
    assert [1e12 * fp32[key] for key in ("arithmetic_j", "energy_j")] == pytest.approx([55.2, 55.2 + 27 * 10])
    assert [1e12 * int8[key] for key in ("arithmetic_j", "energy_j")] == pytest.approx(
        [2.76, 2.76 + 27 * 2.5]
    )
    fixed, at_full_rate = 6 * 24.6, 12 * 30.9 + 6 * 20
    assert fp32["break_even_firing_rate"] == pytest.approx((325.2 - fixed) / at_full_rate)
    assert int8["break_even_firing_rate"] == 0


@pytest.mark.parametrize(
    ("weights", "too_fine"),
    [
        ([-8, 7, 1, 0], False),
        ([0.75, -0.5, 0.25, 0], False),
        ([0.7, -0.1, 0.3, 0], False),
        ([9, 1, 0, 0], True),
    ],
)
def test_weights_are_checked_against_four_bits(tmp_path, weights, too_fine):
    (path := tmp_path / "chip.toml").write_text(OWN)
    result = price(path, chain([4], nir.Linear(np.array([weights], np.float32)), lif([1])))
    assert [item["feature"] for item in result["unsupported"]] == ["weight_precision"] * too_fine


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_users_own_target(tmp_path, encoding, newline):
    (path := tmp_path / "my-chip.toml").write_text(OWN, encoding=encoding, newline=newline)
    target, result = hw_sim.load_target(str(path)), price(path)
    assert (target.name, target.has_energy, target.cores_per_chip, target.weight_bits) == (
        "my-chip",
        True,
        2,
        4,
    )
    assert 1e12 * result["energy_j"] == pytest.approx(27) and result["fill"] == {"neurons": 3 / 8}
    assert result["sources"][0]["citation"] == "The target file gives no source."


def test_the_example_in_the_docs_loads(tmp_path):
    (path := tmp_path / "my-chip.toml").write_text(
        re.search(r"```toml\n(.*?)```", DOCS, re.S)[1], encoding="utf-8"
    )
    assert price(path)["energy_j"] > 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("synaptic_op_pj = 2", "", "operations.synaptic_op_pj is missing"),
        ("op_pj = 2", "op_pj = -2", "operations.synaptic_op_pj should be greater than or equal to 0"),
        ("op_pj = 2", "op_pj = nan", "operations.synaptic_op_pj should be a finite number"),
        ("op_pj = 2", 'op_pj = "2 pJ"', "operations.synaptic_op_pj should be a valid number"),
        ("neurons = 8", "neurons = 0", "cores.neurons should be greater than 0"),
        ("neurons = 8", "neurons = 8\nneuron = 9", "cores.neuron is not a known key"),
        ("[cores]", "[cores", "cannot be read as TOML"),
        (OWN, "", "needs one of"),
    ],
)
def test_bad_target_files_are_refused_by_figure(tmp_path, old, new, message):
    (path := tmp_path / "chip.toml").write_text(OWN.replace(old, new))
    with pytest.raises(InputError, match=message):
        hw_sim.load_target(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("lohi", "Did you mean 'loihi'"), ("gpu", "Choose from cmos45"), ("a.toml", "no target file")],
)
def test_unknown_targets(name, message):
    with pytest.raises(InputError, match=message):
        hw_sim.load_target(name)


def test_two_targets_of_one_name_are_not_merged(tmp_path):
    (path := tmp_path / "loihi.toml").write_text(OWN)
    with pytest.raises(InputError, match="Two different targets"):
        hw_sim.profile(LAYER, [EVENTS], dt=DT, targets=["loihi", path])
