"""A plain loop over NIR's equations by forward Euler, in float64. It shares no code with the simulator."""

import nir
import numpy as np


def _flat(graph, prefix=""):
    """The nodes and edges, with those of a nested graph as `outer.inner`."""
    nodes, edges = {}, []

    def end(name, side):
        node = graph.nodes[name]
        return prefix + (
            f"{name}.{next(iter(getattr(node, side)))}" if isinstance(node, nir.NIRGraph) else name
        )

    for name, node in graph.nodes.items():
        inner = (
            _flat(node, f"{prefix}{name}.") if isinstance(node, nir.NIRGraph) else ({prefix + name: node}, [])
        )
        nodes, edges = nodes | inner[0], edges + inner[1]
    return nodes, edges + [(end(source, "outputs"), end(target, "inputs")) for source, target in graph.edges]


def by_nirs_equations(graph, x, dt, subtract=False):
    """The outputs [samples, steps, outputs] and each spiking node's spikes, for x [samples, steps, inputs].

    It knows dense layers, delays, LIF and CubaLIF. Feedback is computed from the spikes of the step before, unless
    its loop has a delay. With `subtract`, a spike takes the threshold off in the next step, as in snnTorch.
    """
    nodes, edges = _flat(graph)
    current, voltage, fired = (dict.fromkeys(nodes, 0) for _ in range(3))
    sent = []  # in each step, by node

    def value(name, step, asking=()):
        node = nodes[name]
        if name in asking:  # a loop closes here
            return sent[step - 1][name] if step else np.zeros((len(x), node.v_threshold.size))
        if name in sent[step]:
            return sent[step][name]
        if isinstance(node, nir.Delay):
            result = np.zeros((len(x), node.delay.size))
            for index, lag in enumerate(np.rint(node.delay / dt).astype(int)):
                if step >= lag:
                    result[:, index] = given(name, step - lag, () if lag else asking)[:, index]
        else:
            result = given(name, step, (*asking, name))
        if isinstance(node, nir.Affine | nir.Linear):
            result = result @ node.weight.T + getattr(node, "bias", 0)
        if isinstance(node, nir.CubaLIF):
            result = current[name] = current[name] + dt / node.tau_syn * (node.w_in * result - current[name])
        if isinstance(node, nir.LIF | nir.CubaLIF):
            tau = node.tau if isinstance(node, nir.LIF) else node.tau_mem
            v = voltage[name] if subtract else np.where(fired[name], node.v_reset, voltage[name])
            v = v + dt / tau * (node.v_leak - v + node.r * result)
            voltage[name] = v - fired[name] * node.v_threshold if subtract else v
            result = fired[name] = voltage[name] > node.v_threshold
        sent[step][name] = result
        return result

    def given(name, step, asking):
        return sum(1.0 * value(source, step, asking) for source, target in edges if target == name)

    spiking = [name for name, node in nodes.items() if hasattr(node, "v_threshold")]
    for step in range(x.shape[1]):
        sent.append({next(iter(graph.inputs)): x[:, step].reshape(len(x), -1)})
        for name in [*spiking, *nodes]:
            value(name, step)
    outputs, *spikes = (np.stack([each[name] for each in sent], 1) for name in [*graph.outputs, *spiking])
    return outputs, dict(zip(spiking, spikes, strict=True))
