"""Knowledge distillation from the original network into a smaller one."""

import contextlib
import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from export.model import OUTPUT
from hw_sim.errors import InputError
from nmcil.compress.clock import SearchClock
from nmcil.compress.student import macs
from nmcil.execution.network import Network, linear
from nmcil.loop.inputs import Inputs
from nmcil.loop.session import Session
from nmcil.methods.alignment import train_classifier
from nmcil.methods.bdt_smt import by_parameter
from nmcil.methods.exemplars import balanced_subset
from nmcil.methods.importance import SENSITIVITY_SAMPLES, sensitivity
from nmcil.methods.losses import DISTILLATION_TEMPERATURE, distillation_loss
from nmcil.store.files import Tensors

BATCH = 64
VIEWS = 8192  # augmented samples that the teacher labels, once; fewer where true samples abound
PROBE = 256  # further ones that no network trains on, to compare candidates by
ALIGNED_VIEWS = 2048
LEARNING_RATE, SETTLING_STEPS = 0.008, 300  # a shorter training cannot settle from so high a rate
FIRING_PENALTY = 1.0
OPTIMISER = {"optimizer": "adam", "weight_decay": 0.01, "schedule": "cosine", "warmup": 0.05}
OPTIMISER |= {"first_task_length": 1, "firing_penalty": 0}

# A recovery spends this many dense MACs for each sample at hand, so a smaller network gets more passes.
MACS_PER_SAMPLE, ENOUGH_SAMPLES = 2.5e8, 2560
FEWEST_PASSES, FEWEST_STEPS, MOST_STEPS = 3, 60, 600


class Distiller:
    """Samples with their labels, and a bank of fixed views of them, each with the teacher's logits."""

    def __init__(self, teacher: Network, x: Tensor, y: Tensor, known: int, session: Session) -> None:
        self.x, self.y, self.known, self.session, settings = x, y, known, session, session.settings
        self.has_bias = bool(teacher.classifier.bias.any())  # some chips can add none
        if not settings.augment:  # few samples need some variety, and a slight shift suits any image
            shift = max(1, min(session.inputs.form.shape[-2:]) // 12)
            settings = settings.model_copy(update={"augment": True, "shift": shift, "flip": False})
        self.inputs = Inputs(session.inputs.form, settings, x.device)
        # Every class gets its share of most draws. The rest go where the samples are, for their variety.
        by_class = 1 / y.bincount().double()[y].cpu()
        self.chances = 0.7 * by_class / by_class.sum() + 0.3 / len(y)
        drawn = y.cpu().bincount(self.chances, minlength=teacher.classifier.out_features)
        self.class_weights = (1 / drawn.clamp(min=1e-6)).float().to(x.device)

        views_per_sample = min(max(3 * _passes(teacher), 2), 16)  # labelling takes a third of a training step
        wanted = max(VIEWS - len(y) / 2, VIEWS / 4) * min(1, settings.fit_effort)
        views = max(BATCH, int(min(wanted, views_per_sample * len(y))))
        probe = min(PROBE, max(BATCH, len(y) // 4))
        self.rows = self._draw_rows(probe + views)
        self.labels, self.moves = y[self.rows], self.inputs.draw_moves(probe + views)
        self.probe, self.training_views = torch.arange(probe + views).split([probe, views])
        self.targets = self._infer(teacher, torch.arange(probe + views))

    def recovery_steps(self, network: Network) -> int:
        """In proportion to the samples, until there are enough of them; and at most 600, or one pass."""
        samples = len(self.y)
        steps = max(
            _passes(network) * min(samples, ENOUGH_SAMPLES) / BATCH,
            min(FEWEST_STEPS, FEWEST_PASSES * samples / BATCH),
        )
        return math.ceil(self.session.settings.fit_effort * min(steps, max(MOST_STEPS, samples / BATCH)))

    def view(self, indices: Tensor) -> Tensor:
        return self.inputs.augmented(self.x[self.rows[indices]], self.moves[indices])

    def draw(self, count: int) -> Tensor:
        return self.training_views[torch.randint(len(self.training_views), (count,))]

    def loss(self, logits: Tensor, views: Tensor, rows: Tensor | None = None) -> Tensor:
        """For logits [batch, classes] of views and then of samples: distillation on the views, and cross-entropy
        on all, with all classes weighing alike."""
        labels = self.y[self.rows[views] if rows is None else torch.cat([self.rows[views], rows])]
        distilled = distillation_loss(logits[None, : len(views)], self.targets[None, views])
        weight = DISTILLATION_TEMPERATURE**2 * len(views) / len(labels)
        return weight * distilled + functional.cross_entropy(logits.float(), labels, self.class_weights)

    def probe_loss(self, network: Network) -> float:
        return self.loss(self._infer(network.eval(), self.probe), self.probe).item()

    def features(self, network: Network, indices: Tensor) -> Tensor:
        """Time-mean features [views, features]."""
        return self._infer(network.eval().features, indices)

    @torch.no_grad()
    def recalibrate(self, network: Network, keep_function: bool = False) -> None:
        """Sets the running batch norm to that of one batch, as after a cut has changed what layers receive.

        A frozen extractor's statistics are those of its own task, and simply replacing them would wreck it. So
        a network is recalibrated with `keep_function` before it is cut or trained.
        """
        for layer in network.layers:
            if layer.norm:
                layer.norm.restart(keep_function)
        network.train()(self.view(self.training_views[:BATCH]))
        network.eval()

    def train(
        self, network: Network, steps: int, bits: int | None = None, clock: SearchClock | None = None
    ) -> None:
        """Trains all weights. Zeros stay zero, and a penalty keeps the firing from growing back.

        With `bits`, the last fifth of the steps has batch norm fixed and the weights rounded, as on the chip.
        """
        layers, firing_cap = network.layers, 0.0
        masks = [(layer.weight.detach(), layer.weight != 0) for layer in layers if not layer.weight.all()]
        network.train().requires_grad_().classifier.bias.requires_grad_(self.has_bias)
        rate = LEARNING_RATE * math.sqrt(min(1, steps / SETTLING_STEPS))
        settings = self.session.settings.model_copy(update=OPTIMISER | {"learning_rate": rate})
        optimiser = replace(self.session.without_checkpoints(), settings=settings).optimiser(network)

        def loss(inputs: Tensor, views: Tensor, rows: Tensor) -> Tensor:
            nonlocal firing_cap
            logits, spikes = _logits_and_spikes(network, inputs)
            firing_cap = firing_cap or max(spikes.item(), 1.0)
            return self.loss(logits.float(), views, rows) + FIRING_PENALTY * (spikes / firing_cap - 1).relu()

        for share in clock.shares(steps) if clock else (step / steps for step in range(steps)):
            if bits and share >= 0.8 and network.training:
                _round(network.eval(), bits)
            with contextlib.suppress(InputError):  # a network that falls silent is for the judge to refuse
                optimiser.step(share + 0.5 / steps, loss, *self._batch())
            for weight, mask in masks:
                weight.mul_(mask)
        network.eval().requires_grad_(False).zero_grad()
        _round(network, bits)
        for layer in layers:
            layer.fix_rounding()

    def aligned(self, network: Network) -> Network:
        """The network with its classifier put through ALADE-SNN's stage 2, from where it stands."""
        some = self.training_views[: min(ALIGNED_VIEWS, 2 * len(self.y))]
        views = some[balanced_subset(self.labels[some], self.known)]
        features = self.features(network, views)
        head = linear(network.classifier.weight, network.classifier.bias)
        head.bias.requires_grad_(False)
        train_classifier(
            head,
            lambda _, batch: features[batch],
            self.labels[views],
            self.known,
            self.session.without_checkpoints(),
        )
        return Network(network.extractors, head).eval()

    def importance(self, network: Network, like: Tensors) -> Tensors:
        """Each weight's Fisher information as BDT-SMT stores importances, scaled to the mean of those in `like`."""
        copy, views = deepcopy(network).eval().requires_grad_(), self.training_views[:SENSITIVITY_SAMPLES]
        values = sensitivity("ewc", copy, self.view(views), self.labels[views])
        mean = parameters_to_vector(like.values()).abs().mean()
        return by_parameter(copy, values * mean / values.mean().clamp(min=1e-30))

    def _batch(self) -> tuple[Tensor, Tensor, Tensor]:
        """Inputs, and the views and samples that they are. The more samples, the less the teacher is needed."""
        count = math.ceil(BATCH * len(self.training_views) / (len(self.training_views) + len(self.y)))
        views, rows = self.draw(min(count, BATCH - 1)), self._draw_rows(max(BATCH - count, 1))
        return torch.cat([self.view(views), self.session.inputs.augmented(self.x[rows])]), views, rows

    def _draw_rows(self, count: int) -> Tensor:
        return torch.multinomial(self.chances, count, replacement=True)

    def _infer(self, model: Callable[[Tensor], Tensor], views: Tensor) -> Tensor:
        session = replace(self.session, inputs=self.inputs)
        with session.autocast():
            return session.infer(model, self.x[self.rows[views]], self.moves[views]).float().mean(0)


def _passes(network: Network) -> float:
    return MACS_PER_SAMPLE / macs(network)


def _round(network: Network, bits: int | None) -> None:
    for layer in network.layers:
        layer.bits = bits


def _logits_and_spikes(network: Network, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Time-mean logits, and the spikes of all layers a sample."""
    features, spikes = [], inputs.new_zeros(())
    for extractor in network.extractors:
        activity = dict(extractor.activity(inputs))
        features.append(activity.pop(OUTPUT))
        spikes = spikes + sum(layer.sum(dtype=torch.float32) for layer in activity.values())
    return network.classifier(torch.cat(features, dim=-1)).mean(0), spikes / len(inputs)
