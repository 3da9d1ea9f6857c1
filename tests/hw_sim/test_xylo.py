import numpy as np
import pytest

from hw_sim import InputError
from hw_sim.devices.xylo import simulate_xylo

ONE = {
    "weights_in": [[10]],
    "weights_out": [[8]],
    "threshold": [4],
    "threshold_out": [100],
    **{name: [1] for name in ("dash_syn", "dash_mem", "dash_syn_out", "dash_mem_out")},
}


def random_specification(seed, shift):
    rng = np.random.default_rng(seed)
    hidden, outputs = rng.integers(8, 40), rng.integers(1, 11)

    def weights(*shape):
        return (rng.integers(-128, 128, shape) * (rng.random(shape) < 0.3)).astype(np.int8)

    specification = {
        "weights_in": weights(16, hidden - 3, 1),
        "weights_rec": weights(hidden, hidden, 1) // 8,
        "weights_out": weights(hidden - 2, outputs),
    }
    for suffix, size in ("", hidden), ("_out", outputs):
        specification |= {
            f"dash_syn{suffix}": rng.integers(0, 3, size),
            f"dash_mem{suffix}": rng.integers(0, 4, size),
            f"threshold{suffix}": rng.integers(20, 900, size),
            f"bias{suffix}": rng.integers(-20, 20, size) * (seed % 2),
        }
    return specification | {f"weight_shift_{name}": rng.integers(shift + 1) for name in ("in", "rec", "out")}


def in_xylosim(xylosim, given, counts):
    """Hidden spikes, output spikes and output voltages, each [steps, neurons]."""

    def synapses(weights):
        rows = np.atleast_3d(weights)
        return [[xylosim.XyloSynapse(*at, row[tuple(at)]) for at in np.argwhere(row)] for row in rows]

    hidden = len(given["threshold"])
    # The layer only points at its synapses, so they must outlive its run.
    entering, recurrent, leaving = (synapses(given[f"weights_{name}"]) for name in ("in", "rec", "out"))
    layer = xylosim.XyloLayer(
        synapses_in=entering,
        synapses_rec=recurrent,
        synapses_out=[[]] * (hidden - len(leaving)) + leaving,
        aliases=[[]] * hidden,
        has_bias=bool(given["bias"].any() or given["bias_out"].any()),
        weight_shift_inp=given["weight_shift_in"],
        dash_syns=given["dash_syn"][:, None].tolist(),
        dash_syns_out=given["dash_syn_out"][:, None].tolist(),
        name="test",
        **{name: given[name] for name in ("weight_shift_rec", "weight_shift_out")},
        **{
            n + end: given[n + end].tolist()
            for n in ("threshold", "bias", "dash_mem")
            for end in ("", "_out")
        },
    )
    output_spikes = layer.evolve(counts.tolist())
    return layer.rec_recurrent_spikes, output_spikes, np.transpose(layer.rec_v_mem_out)


def test_it_equals_xylosim_bit_for_bit_saturated_or_not():
    xylosim = pytest.importorskip("xylosim.v2")
    saturated, most = [], 0
    for seed in range(120):
        specification = random_specification(seed, shift=seed % 6)
        rng = np.random.default_rng(seed)
        inputs = rng.integers(1, 20, (2, 20, 16)) * (rng.random((2, 20, 16)) < 0.1)
        run = simulate_xylo(specification, inputs)
        ours = map(np.concatenate, (run.spikes, run.output_spikes, run.output_voltages))
        theirs = in_xylosim(xylosim, specification, np.concatenate(inputs))
        assert all(map(np.array_equal, ours, theirs))
        saturated.append(run.saturated.any())
        most = max(most, run.spikes[1].max() * (not saturated[-1]))
    assert 10 < sum(saturated) < 80 and most == 31


def test_a_case_worked_out_by_hand():
    """The current halves to 10, 5, 3, 2, 1 and the voltage reaches 10, 6, 4, 2, 2 before any reset."""
    run = simulate_xylo(ONE, np.array([2, 0, 0, 0, 0]).reshape(1, 5, 1))
    assert run.spikes.ravel().tolist() == [2, 1, 1, 0, 0]
    assert run.output_voltages.ravel().tolist() == [0, 8, 12, 14, 11]
    assert (run.synaptic_ops.tolist(), run.peak.tolist()) == ([2 + 4], [20])


def test_a_sample_finds_what_the_last_one_left_unless_it_is_reset():
    inputs = np.array([2, 0, 0, 0]).reshape(2, 2, 1)
    assert simulate_xylo(ONE, inputs).output_voltages.ravel().tolist() == [0, 8, 12, 14]
    assert simulate_xylo(ONE, inputs, reset=True).output_voltages.ravel().tolist() == [0, 8, 0, 0]


def test_sums_that_cancel_are_saturated_too():
    specification = ONE | {"weights_in": [[100], [-100]], "weight_shift_in": 7}
    assert simulate_xylo(specification, np.array([[[2, 2]], [[3, 3]]])).saturated.tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights_in": [[128]]}, "-128 to 127 as its weights_in"),
        ({"weights_out": [[0.5]]}, "integers .* weights_out"),
        ({"weights_out": [[1], [1]]}, "all the neurons"),
        ({"weights_in": [1]}, "a matrix"),
        ({"weights_in": [[1], [1]]}, r"\[samples, steps, 2\]"),
        ({"threshold": None}, "no threshold"),
        ({"dash_mem": [1, 1]}, "1 values as its dash_mem"),
        ({"aliases": [[0]]}, "aliases"),
    ],
)
def test_what_the_chip_cannot_hold_is_named(change, message):
    with pytest.raises(InputError, match=message):
        simulate_xylo(ONE | change, np.ones((1, 2, 1), int))
