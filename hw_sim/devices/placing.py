"""Placing a network with event input on a chip, without running it."""

import nir

from hw_sim.chip.estimate import Estimate
from hw_sim.chip.fit import Fit
from hw_sim.chip.target import load_target
from hw_sim.chip.wiring import build_wiring
from hw_sim.engine.program import Program
from hw_sim.graph.network import build_network


def place(graph: nir.NIRGraph, target: str, dt: float | None = None) -> Fit:
    """`target` is a chip with cores."""
    program = Program(build_network(graph), dt, analog_input=False)
    fit = Estimate(load_target(target), program, build_wiring(program, graded_spikes=False)).fit
    assert fit
    return fit
