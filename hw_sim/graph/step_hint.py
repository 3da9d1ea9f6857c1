"""Which length of step a graph was probably written for. NIR stores none, but each exporter leaves a trace."""

import nir
import numpy as np

from hw_sim.graph.flat import FlatGraph

# For time constants that come with r = 1. Norse 1.1 multiplies them by its own step of 1e-3.
_USUAL_STEPS = {
    1.0: "from Sinabs",
    1e-3: "if they are in seconds and a step is a millisecond",
    1e-4: "from SpikingJelly",
    1e-6: "from Norse 1.1",
}
_MOST_STEPS = 500  # in a plausible time constant


def suggest_step(network: FlatGraph) -> str:
    """A sentence for the user, or nothing for a graph without NIR's neurons."""
    taus, scaled, unit_gains = [], [], []
    for op in (node.op for node in network.nodes):
        if isinstance(op, (nir.I, nir.IF)):
            unit_gains += [1 / gain] if (gain := float(np.max(np.abs(op.r)))) else []
        elif isinstance(op, (nir.LI, nir.LIF, nir.CubaLI, nir.CubaLIF)):
            tau, r = np.broadcast_arrays(op.tau if hasattr(op, "tau") else op.tau_mem, op.r)
            taus.append(float(min(tau.min(), np.min(getattr(op, "tau_syn", np.inf)))))
            scaled += (tau[r > 1] / r[r > 1]).tolist()
    if scaled and np.allclose(scaled, scaled[0], rtol=1e-3, atol=0):
        return (
            f"Its neurons have r = tau / dt for a dt of {scaled[0]:.3g}, as snnTorch and SpikingJelly write."
        )
    if taus:
        shortest = min(taus)
        usual = [
            f"{dt:g} {who}" for dt, who in _USUAL_STEPS.items() if 0.9999 <= shortest / dt <= _MOST_STEPS
        ]
        guess = f", which suits a dt of {', or '.join(usual)}" if usual else ", and dt can be no longer"
        return f"The shortest of its time constants is {shortest:.3g}{guess}."
    if unit_gains:
        return f"Its neurons add up their input unscaled at a dt of {unit_gains[0]:.3g}."
    return ""
