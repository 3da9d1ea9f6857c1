"""Compressing a pretrained network under ridge. No gradient is taken: each cut is calibrated and solved anew.

Each exemplar judges a network while it is left out of its classifier, so no sample needs to be held back.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from hw_sim.errors import InputError
from nmcil.backbones.features import stage_names, with_feature_layer
from nmcil.backbones.pretrained.conversion import with_fewer_spikes
from nmcil.compress.budget import Budget, Price
from nmcil.compress.clock import SearchClock
from nmcil.compress.journal import Journal
from nmcil.compress.judge import paired, sample_size_warnings
from nmcil.compress.outcome import Outcome, Point, shortfall
from nmcil.execution.extractor import Extractor
from nmcil.loop.session import Session
from nmcil.methods.learner import CALIBRATION_SAMPLES, LearnerState
from nmcil.methods.ridge_model import RidgeModel, has_sums

PRICED_SAMPLES = 16
FEWEST_FEATURES = 128


@dataclass(frozen=True)
class Design:
    stages: int
    max_spikes: int
    random_features: int

    def cuts(self) -> dict[str, "Design"]:
        cuts = {
            "fewer stages": replace(self, stages=self.stages - 1),
            "fewer levels": replace(self, max_spikes=self.max_spikes // 2),
            "fewer features": replace(self, random_features=self.random_features // 2),
        }
        possible = self.stages > 1, self.max_spikes > 1, self.random_features > FEWEST_FEATURES
        return {change: cut for (change, cut), allowed in zip(cuts.items(), possible, strict=True) if allowed}


@dataclass(frozen=True)
class SolvedDesign:
    design: Design
    learnt: LearnerState
    point: Point
    correct: Tensor  # for each exemplar, 100 or 0
    error: float  # the mean squared error of the held-out outputs, which is steadier than accuracy


def suits(learnt: LearnerState) -> bool:
    extractors = learnt.network.extractors
    is_solved = has_sums(learnt) or learnt.prototypes is not None
    return is_solved and len(extractors) == 1 and bool(stage_names(extractors[0].graph()))


def search(
    learnt: LearnerState,
    session: Session,
    price: Price,
    budget: Budget,
    clock: SearchClock | None = None,
    journal: Journal | None = None,
) -> Outcome:
    """Takes, again and again, the cut that loses least for what it saves. A journal holds the cuts taken."""
    clock, cutter, stopped = clock or SearchClock(session), _Cutter(learnt, session, price), False
    trials, warnings = [cutter.first], sample_size_warnings(cutter.first.correct, budget.max_drop, "memory")
    for warning in warnings:
        session.say(f"Warning: {warning}")
    for change in journal.changes() if journal else []:
        trials.append(cutter.tried(change, trials[-1].design.cuts()[change]))
    while (last := trials[-1]).point.within(budget.max_drop) and not budget.is_reached(last.point.cost):
        if stopped := clock.is_late:
            break
        load = budget.load(last.point.cost)
        clock.begin(1, max(math.log2(load) - 1, 0) if budget.caps_cost else 2)
        options = [cutter.tried(change, design) for change, design in last.design.cuts().items()]
        if not (cheaper := [each for each in options if budget.load(each.point.cost) < 0.99 * load]):
            break
        trials.append(min(cheaper, key=partial(_loss_per_saving, last, budget)))
        point = trials[-1].point
        session.say(f"{point.change}: {point.cost}, {point.accuracy:.1f}% on exemplars; {clock.left()}")
        if journal:
            journal.add_change(point.change)
    curve = [trial.point for trial in trials]
    best = [trial for trial in trials if trial.point.within(budget.max_drop)][-1]
    outcome = Outcome(curve, None, None, not stopped, 0, len(cutter.y), tuple(warnings))
    if budget.allows(best.point.cost):
        return replace(outcome, chosen=best.point, solved=best.learnt)
    return replace(outcome, obstacle=shortfall(curve, budget, stopped))


def _loss_per_saving(last: SolvedDesign, budget: Budget, trial: SolvedDesign) -> tuple[bool, float]:
    """What a cut loses for what it saves. A saving beyond the caps is worth nothing."""
    saved = math.log(
        budget.load(last.point.cost) / max(budget.load(trial.point.cost), 0.99 if budget.caps_cost else 0)
    )
    lost = max(trial.error - last.error, 0) + 0.01 * last.error
    return not trial.point.within(budget.max_drop), lost / saved


class _Cutter:
    def __init__(self, learnt: LearnerState, session: Session, price: Price) -> None:
        exemplars, classes = learnt.exemplars(), learnt.network.classifier.out_features
        if not exemplars or int(exemplars[1].bincount(minlength=classes).min()) < 2:
            raise InputError(
                "A cut network is solved anew from the exemplars, and needs two of each class. "
                "Train with a larger memory."
            )
        self.session, self.price, (self.x, self.y) = session, price, exemplars
        session.seed("compression")
        shuffled = self.x[torch.randperm(len(self.x))]
        self.priced, self.samples = (
            shuffled[:PRICED_SAMPLES].cpu().numpy(),
            session.inputs.plain(shuffled[:CALIBRATION_SAMPLES]),
        )
        graph = learnt.network.extractors[0].graph()
        stages = stage_names(graph)
        design = Design(
            len(stages),
            graph.neurons[stages[0]].max_spikes,
            graph.size("random_lif") if "random_lif" in graph.nodes else 0,
        )
        whole = graph.finish(stages[-1])
        self.backbone = cache(
            lambda spikes: (
                whole if spikes == design.max_spikes else with_fewer_spikes(whole, self.samples, spikes)
            )
        )
        model = RidgeModel.of(learnt, session, self.x)
        self.groups = model.rows.groups[model.exemplars]
        first = self._judged("as trained", design, model, None)
        self.first = replace(first, point=replace(first.point, network=learnt.network))

    def tried(self, change: str, design: Design) -> SolvedDesign:
        self.session.seed("random features")
        backbone = self.backbone(design.max_spikes).finish(f"stage{design.stages}")
        graph = with_feature_layer(backbone, 1, self.samples, design.random_features, design.max_spikes)
        model = RidgeModel([Extractor(graph, 1).to(self.x.device).eval()], self.session, self.x)
        model.add(self.x, self.y, self.groups)
        return self._judged(change, design, model, self.first.correct)

    def _judged(self, change: str, design: Design, model: RidgeModel, before: Tensor | None) -> SolvedDesign:
        solved = model.solve()
        outputs = solved[1][model.exemplars]
        learnt = model.learnt(solved=solved)
        correct = 100.0 * (outputs.argmax(1) == self.y).double()
        figures = paired(correct if before is None else before, correct)
        point = Point(learnt.network, change, self.price(learnt.network, self.priced), *figures)
        error = float((outputs - functional.one_hot(self.y, outputs.shape[1])).square().mean())
        return SolvedDesign(design, learnt, point, correct, error)
