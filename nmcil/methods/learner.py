"""What a method is: a step from what was known before a task to what is known after it."""

from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from export.model import OUTPUT, Graph, Norm
from export.model.prototypes import Prototypes
from hw_sim.errors import InputError
from nmcil.backbones.builder import Builder
from nmcil.backbones.chips import as_on_chip
from nmcil.backbones.plain import adapter
from nmcil.config.registry import backbones
from nmcil.config.settings import Settings
from nmcil.execution.extractor import Extractor
from nmcil.execution.network import Network, linear
from nmcil.execution.trunk import Trunk, make_extractor
from nmcil.loop.session import Session
from nmcil.loop.tasks import Task
from nmcil.store.files import Tensors, with_prefix_removed

CALIBRATION_SAMPLES = 64


@dataclass(frozen=True)
class LearnerState:
    """All that passes from one task to the next, and all that a run stores of a task.

    `network` is the deployable one, in eval mode, and is never changed again. In `state`, exemplars are
    `memory.x` and `memory.y`. Entries under `model.` are tied to the network's shape: compression drops
    them, and the method starts them afresh from `network`.
    """

    network: Network
    state: Tensors = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)  # diagnostics for metrics.json
    companions: dict[str, Network] = field(default_factory=dict)  # other models whose accuracy is reported
    frozen: bool = (
        False  # the next task keeps these extractors alone, so their test features are worth storing
    )
    prototypes: Prototypes | None = None  # of all classes, or with an empty table only the backbone's space
    left_out: Tensor | None = None  # the scores of the task's training samples, each while it was left out

    @property
    def table(self) -> Prototypes | None:
        """The prototypes, if they decide any class."""
        return self.prototypes if self.prototypes and self.prototypes.learnt else None

    def exemplars(self) -> tuple[Tensor, Tensor] | None:
        if "memory.y" not in self.state:
            return None
        filled = self.state["memory.y"] >= 0
        return (self.state["memory.x"][filled], self.state["memory.y"][filled]) if filled.any() else None


class Learner(ABC):
    """Learns one task. `outputs` is the number of classes that the run is known to reach."""

    settings_class: ClassVar[type[Settings]] = Settings  # a subclass declares the method's own settings
    batches_with_replay = False  # whether replayed samples share a pass with the task's

    def __init__(self, task: Task, before: LearnerState | None, session: Session, outputs: int) -> None:
        self.task, self.before, self.session, self.outputs = task, before, session, outputs
        self.settings = self.settings_class.of(session.settings)
        self.inputs, self.processes = session.inputs, session.processes
        self.x, self.y = session.tensors(task.train)
        self.trunk = before.network.trunk if before else None

    @classmethod  # noqa: B027 - most methods have nothing to check
    def check(cls, settings: Settings, classes: int) -> None:
        """Refuses, before any work, settings under which it cannot learn this many classes."""

    @abstractmethod
    def learn(self) -> LearnerState: ...

    def new_extractor(self) -> Extractor:
        """The backbone, untrained. A pretrained one becomes a frozen trunk, with a small extractor behind it."""
        settings, graph, trunk = self.settings, None, None
        if settings.pretrained:
            trunk = self.trunk or Trunk(self.backbone_graph(), settings.cache_mb)
            graph = adapter(Builder(trunk.shape, settings))
        return make_extractor(graph or self.backbone_graph(), self.time_steps(), trunk).to(
            self.processes.device
        )

    def time_steps(self) -> int:
        return self.x.shape[1] if self.x.ndim > len(self.inputs.form.shape) + 1 else self.settings.time_steps

    def groups(self) -> Tensor:
        """For each of the task's samples, a number below their count, which it shares with its relatives."""
        groups = self.task.train.groups
        numbers = np.arange(len(self.task.train)) if groups is None else np.unique_inverse(groups)[1]
        return torch.as_tensor(numbers, device=self.y.device)

    def require_exemplars(self, first: int = 0) -> None:
        """For a method that would lose an old class of which it has no sample, from the `first` on."""
        kept = self.before.exemplars() if self.before else None
        have = {*self.y.tolist(), *(kept[1].tolist() if kept else [])}
        if missing := len(set(range(first, self.task.known)) - have):
            raise InputError(
                f"The method {self.settings.method} needs samples of each old class, and this run kept none of "
                f"{missing} of them. Give some beside the new ones with --update, or leave --method and --epochs out."
            )

    def add_exemplars(self) -> int:
        """Puts the kept samples of every old class before the task's in `x` and `y`, and gives their number."""
        self.require_exemplars()
        if self.before and (kept := self.before.exemplars()):
            self.x, self.y = torch.cat([kept[0], self.x]), torch.cat([kept[1], self.y])
        return len(self.y) - len(self.task.train)

    def backbone_graph(self) -> Graph:
        name = self.settings.backbone
        graph = backbones.find(name)(
            Builder(self.inputs.form.shape, self.settings, self.calibration_samples())
        )
        if not (isinstance(graph, Graph) and OUTPUT in graph.nodes and graph.synapses and graph.neurons):
            raise InputError(
                f"The backbone {name} must add synapses and neurons, and return `net.output(x)`."
            )
        is_alone = self.settings.batch_size == 1 and not self.batches_with_replay
        has_flat_norm = any(graph.size(each) == graph.shapes[each][0] for each in graph.of(Norm))
        if is_alone and self.x.ndim == len(self.inputs.form.shape) + 1 and has_flat_norm:
            raise InputError(
                f"With a batch_size of 1, the batch norm of {name} would erase each sample. "
                "Raise batch_size, or set batch_norm to false."
            )
        return graph

    def calibration_samples(self) -> Tensor:
        """Preprocessed samples from all over the task."""
        rows = torch.linspace(0, len(self.x) - 1, min(CALIBRATION_SAMPLES, len(self.x))).long()
        return self.inputs.plain(self.x[rows])

    def fixed_network(self, name: str = "working") -> Network:
        """A trainable copy of the stored model of this name, or a new one. Its head has all `outputs`."""
        extractors = deepcopy(self.before.network.extractors) if self.before else [self.new_extractor()]
        features = sum(extractor.feature_count for extractor in extractors)
        self.session.seed("head")  # models that start together start equal
        weight = nn.init.xavier_uniform_(torch.empty(self.outputs, features))
        network = Network(extractors, linear(weight, torch.zeros(self.outputs))).to(self.processes.device)
        if self.before:
            kept = (
                with_prefix_removed(self.before.state, f"model.{name}.") or self.before.network.state_dict()
            )
            for key, tensor in network.state_dict().items():  # the head may have grown
                (tensor[: len(kept[key])] if tensor.ndim else tensor).copy_(kept[key])
        network.train().requires_grad_()
        return as_on_chip(network) if self.settings.chip else network

    def deployable(self, network: Network) -> Network:
        """A copy with only the classes seen so far."""
        head, seen = network.classifier, self.task.classes
        copy = Network(deepcopy(network.extractors), linear(head.weight[:seen], head.bias[:seen])).eval()
        for layer in copy.layers:
            layer.fix_rounding()
        return copy


def stored(**parts: nn.Module) -> Tensors:
    """The parts' tensors as `LearnerState.state` names them: `memory` as it is, and the others under `model.`."""
    prefixes = {name: "memory." if name == "memory" else f"model.{name}." for name in parts}
    return {k: v for name, part in parts.items() for k, v in part.state_dict(prefix=prefixes[name]).items()}
