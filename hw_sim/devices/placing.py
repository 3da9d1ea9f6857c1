"""Placing a network with event input on a chip, without running it."""

import nir

from hw_sim.chip.estimate import Estimate
from hw_sim.chip.fit import Fit
from hw_sim.chip.target import load_target
from hw_sim.chip.wiring import build_wiring
from hw_sim.engine.plan import RunPlan
from hw_sim.graph.flat import flatten_graph


def place(graph: nir.NIRGraph, target: str, dt: float | None = None) -> Fit:
    """`target` is a chip with cores."""
    plan = RunPlan(flatten_graph(graph), dt, analog_input=False)
    fit = Estimate(load_target(target), plan, build_wiring(plan, graded_spikes=False)).fit
    assert fit
    return fit
