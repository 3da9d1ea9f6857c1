"""Every kind of neuron as one rule. NIR's equations are stepped by forward Euler, in float32."""

from dataclasses import dataclass, replace

import nir
import numpy as np

from hw_sim.errors import InputError
from hw_sim.graph.extensions import Neuron, subtracts
from hw_sim.graph.nodes import Node

Values = np.ndarray | float  # one for each of a node's neurons, or one for all


class StepError(InputError):
    """The length of a step is missing, or does not suit a node."""


@dataclass(frozen=True)
class NeuronRule:
    """A neuron starts with v = rest, and in each step does this with its input x:

        i = synaptic_decay * i + synaptic_gain * x
        v = max(decay * v + gain * i + drift, floor)

    It fires where v > threshold. That sets v to `reset` or, with `subtract`, lowers it by that for each spike.
    A neuron that may fire several times does so for each whole `unit` in v.
    One that never fires sends min(v, ceiling), which is rounded down if it is `whole`.
    """

    decay: Values
    gain: Values = 1
    drift: Values = 0
    floor: Values = -np.inf
    threshold: Values = np.inf
    reset: Values = 0
    rest: Values = 0
    unit: Values = 1
    synaptic_decay: Values = 0
    synaptic_gain: Values = 1
    subtract: bool = False
    ceiling: float | None = None
    whole: bool = False


def rule_of(node: Node, dt: float | None) -> NeuronRule:
    op, values = node.op, node.constants
    if isinstance(op, Neuron):
        return _own_rule(node, op)
    if isinstance(op, nir.Threshold):
        return NeuronRule(0, threshold=values("threshold"))
    step = required_step(node, dt)
    if isinstance(op, nir.I | nir.IF):
        rule = NeuronRule(1, _gain(step * values("r")))
    else:
        rate, rest = _rate(node, "tau" if hasattr(op, "tau") else "tau_mem", step), values("v_leak")
        rule = NeuronRule(1 - rate, _gain(rate * values("r")), rate * rest, rest=rest)
    if hasattr(op, "tau_syn"):
        rate = _rate(node, "tau_syn", step)
        rule = replace(rule, synaptic_decay=1 - rate, synaptic_gain=_gain(rate * values("w_in")))
    if not node.spiking:
        return rule
    threshold, reset = values("v_threshold"), values("v_reset")
    if not subtracts(op):
        return replace(rule, threshold=threshold, reset=reset)
    if not np.all(rule.decay):
        raise node.error(
            "keeps no voltage from step to step, so there is none to subtract from. Reset to zero"
        )
    # What is due after the next leak is subtracted at once, divided by the decay.
    return replace(rule, threshold=threshold, reset=(threshold - reset) / rule.decay, subtract=True)


def required_step(node: Node, dt: float | None) -> np.float32:
    if dt is None:
        raise StepError(
            f"Node {node.name!r} ({node.type}) depends on the length of a step, which NIR does not store. "
            "Pass --dt, in the graph's unit of time.",
        )
    return np.float32(dt)


def _own_rule(node: Node, op: Neuron) -> NeuronRule:
    if op.kind == "relu":
        return NeuronRule(0, floor=0, ceiling=op.ceiling)
    if op.kind == "quantiser" and op.ceiling:
        return NeuronRule(0, floor=-op.ceiling, ceiling=op.ceiling, whole=True)
    floor = -np.inf if op.floor is None else op.floor
    rule = NeuronRule(node.constants("decay"), floor=floor, synaptic_decay=node.constants("synaptic_decay"))
    if not node.spiking:
        return rule
    drop = 0 if op.reset == "zero" else op.threshold / (op.decay if op.reset == "delayed" else 1)
    unit = node.constants("threshold")
    just_under = np.nextafter(unit, np.float32(0))  # turns > into >=
    return replace(rule, threshold=just_under, unit=unit, reset=np.ravel(drop), subtract=op.reset != "zero")


def _rate(node: Node, tau: str, step: np.float32) -> np.ndarray:
    """dt / tau. Both are float32, so that a tau written as twice dt gives exactly one half."""
    shortest = node.constants(tau).min()
    if step > shortest * 1.0001:
        raise StepError(
            f"Node {node.name!r} ({node.type}) has a {tau} of {shortest:g}, shorter than the step of {step:g}, "
            "so it would oscillate. Pass the --dt that the graph was written for.",
        )
    return np.minimum(step / node.constants(tau), 1)


def _gain(gain: np.ndarray) -> np.ndarray:
    """Frameworks write r = tau / dt for a gain of 1, which float32 misses by its last bits."""
    return np.where(abs(gain - 1) < 5e-7, 1, gain)
