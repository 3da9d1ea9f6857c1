"""The search for a cheaper network: distil a small fresh one, then cut greedily while accuracy holds."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from nmcil.compress.budget import Cost
from nmcil.compress.channels import channel_groups, keep_channels, keep_extractors
from nmcil.compress.distiller import Distiller
from nmcil.compress.job import Job
from nmcil.compress.judge import Judge, guessing, sample_size_warnings
from nmcil.compress.outcome import Outcome, Point, shortfall
from nmcil.compress.steps import GRADUAL_STEPS, STEPS
from nmcil.compress.student import macs, student
from nmcil.data import Samples, sample_fingerprints
from nmcil.data.samples import join
from nmcil.execution.network import Network
from nmcil.methods.learner import LearnerState
from nmcil.methods.nothing import learn_nothing
from nmcil.store.files import with_prefix_removed
from nmcil.training.evaluation import HeldOut

KEEP = 0.5  # the share of the cost that a round aims to keep
MAX_ROUNDS = 24
PATIENCE = 3  # cuts past the allowed drop before a walk gives up
HARMLESS = 0.4  # a rise of the distiller's loss that a full recovery usually undoes
PRICED_SAMPLES, QUICKLY_PRICED_SAMPLES = 256, 16
LARGE = 1e8  # dense MACs a sample
FAR = 4  # times over its caps: nearer than that, a network is only cut
STUDENT_SIZES, CAPPED_STUDENT = (1 / 16, 1 / 4, 1), 1 / 4  # in MACs of the newest extractor
STUDENT_RECOVERIES = 3  # a fresh network trains for as long as this many
EXTRA_TRAININGS = 2  # further trainings of a fresh network that misses narrowly

Attempt = Callable[[], tuple[str, Network] | None]


class Search:
    """`data` is the training samples of each task that still has them."""

    def __init__(
        self, learnt: LearnerState, data: list[Samples], known: int, validation: HeldOut, job: Job
    ) -> None:
        self.learnt, self.known, self.job = learnt, known, job
        self.session, self.budget, self.clock = job.session, job.budget, job.clock
        self.replayed = job.journal.rounds(learnt.network) if job.journal else []
        self.rounds, self.stopped = 0, False
        has_delays = any(extractor.has_delays for extractor in learnt.network.extractors)
        self.is_static = not (self.session.inputs.form.frames or has_delays)

        self.judge = Judge(learnt.network, validation, self.session)
        is_complete = len(data) >= sum(len(part) > 0 for part in validation.parts)
        self.training_set = self._training_set(learnt, data, is_complete)
        self.samples = np.random.default_rng(0).permutation(join(validation.parts).x)[:PRICED_SAMPLES]
        self.original = replace(self._point(learnt.network, "as trained"), guessing=-1)
        self.curve = [self.original]

    def run(self) -> Outcome:
        budget, warnings = self.budget, sample_size_warnings(self.judge.correct, self.budget.max_drop)
        for warning in warnings:
            self.session.say(f"Warning: {warning}")
        obstacle = None
        if not budget.is_reached(self.original.cost) and not (obstacle := self._why_unreachable()):
            self._explore()
        chosen = self._best()
        if chosen is None and obstacle is None:
            obstacle = shortfall(self.curve, budget, self.stopped)
        judges = len(self.judge.correct) - self.judge.held_back, self.judge.held_back
        learnt = self._state_for(chosen.network) if chosen and chosen is not self.original else None
        return Outcome(self.curve, chosen, obstacle, not self.stopped, *judges, tuple(warnings), learnt)

    def _state_for(self, network: Network) -> LearnerState:
        """Without what was tied to the original's shape or to its logits."""
        state = {name: tensor for name, tensor in self.learnt.state.items() if not name.startswith("model.")}
        if importances := with_prefix_removed(self.learnt.state, "model.importance."):
            state |= self.distiller.importance(network, like=importances)
        notes = {key: value for key, value in self.learnt.notes.items() if key != "known_threshold"}
        return LearnerState(learn_nothing(network, self.training_set.x, self.session), state, notes)

    def _explore(self) -> None:
        """Prunes the first student that is good enough or, failing that, the original."""
        budget = self.budget
        sizes: tuple[float, ...] = STUDENT_SIZES
        if budget.caps_cost:
            sizes = (CAPPED_STUDENT,) if budget.load(self.original.cost) > FAR else ()
        for size in sizes:
            # The largest costs about four times the one before, and pays only far under the original's cost.
            if size == 1 and 4 * FAR * budget.load(self.curve[-1].cost) > budget.load(self.original.cost):
                break
            point = self._trained_student(size)
            if point and point.within(budget.max_drop):
                self._walk(point)
                best = self._best()
                if best and (budget.max_drop is not None or best.drop <= best.drop_error):
                    return
                break
        self._walk(self.original)

    def _trained_student(self, size: float) -> Point | None:
        """A narrow miss is trained on, which costs less than the next size and needs no more energy."""
        later_rounds = (1 if self.budget.caps_cost else PATIENCE + 2) / STUDENT_RECOVERIES
        point = self._round(partial(self._student, size), 1.25, later_rounds)
        for _ in range(EXTRA_TRAININGS):
            if point and point.narrowly_misses(self.budget.max_drop):
                point = self._round(partial(self._more_training, point), 1.25, later_rounds)
        return point

    def _walk(self, start: Point) -> None:
        """Cuts again and again. A cut that loses too much is undone, and its step is eased or given up."""
        budget, rival = self.budget, self._best() if self.budget.caps_cost else None
        keeps, failures = dict.fromkeys(STEPS, KEEP), 0
        for _ in range(MAX_ROUNDS):
            if budget.is_reached(start.cost) or (rival and start.accuracy <= rival.accuracy):
                return
            least = 0.95 / budget.load(start.cost) if budget.caps_cost else 0
            needed = math.ceil(math.log(least, KEEP)) if least else 1
            attempt = partial(self._best_cut, start, {name: max(keep, least) for name, keep in keeps.items()})
            point = self._round(attempt, needed, needed - 1 if least else PATIENCE - failures)
            if not point and least > KEEP:  # so small a cut was lost in the firing's noise
                point = self._round(partial(self._best_cut, start, keeps), 1, 0)
            if not point:
                return
            if point.within(budget.max_drop):
                start = point
            elif (failures := failures + 1) == PATIENCE:
                return
            elif keeps.pop(point.change) == KEEP and point.change in GRADUAL_STEPS:
                keeps[point.change] = math.sqrt(KEEP)

    def _round(self, attempt: Attempt, needed: float, later_rounds: float) -> Point | None:
        """Trains, aligns and judges what `attempt` makes. A resumed search finds its first rounds done."""
        if self.rounds < len(self.replayed):
            point = self.replayed[self.rounds]
        elif self.clock.is_late:
            self.stopped = True
            return None
        else:
            distiller = self.distiller
            self.session.seed("round", self.rounds)
            self.clock.begin(needed, later_rounds)
            point = self._finish(*made, distiller) if (made := attempt()) else None
            if point:
                scores = f"{point.cost}, {point.accuracy:.1f}% on validation samples"
                self.session.say(f"{point.change}: {scores}; {self.clock.left()}")
            if self.job.journal:
                self.job.journal.add(point)
        self.rounds += 1
        self.curve += [point] if point else []
        return point

    def _finish(self, change: str, network: Network, distiller: Distiller) -> Point:
        steps = distiller.recovery_steps(network) * (1 if change in STEPS else STUDENT_RECOVERIES)
        distiller.train(network, steps, self.budget.bits, self.clock)
        network = min(network, distiller.aligned(network), key=self.judge.loss)
        return self._point(network, change)

    def _student(self, size: float) -> tuple[str, Network]:
        """Under caps, the size is halved until the student is within them."""
        for halvings in range(MAX_ROUNDS):
            network = student(self.original.network, size * KEEP ** (halvings / 2), self.is_static)
            self.distiller.recalibrate(network)
            if not self.budget.caps_cost or self._quick_load(network) <= 1:
                break
        return "fresh network", network

    def _more_training(self, start: Point) -> tuple[str, Network] | None:
        """None if the last training was cut short, since a still shorter one would undo more than it adds."""
        return None if self.clock.cut_short else ("more training", self._copy(start))

    def _copy(self, start: Point) -> Network:
        """One that is ready to be trained or cut."""
        network = deepcopy(start.network)
        self.distiller.recalibrate(network, keep_function=True)
        return network

    def _best_cut(self, start: Point, keeps: dict[str, float]) -> tuple[str, Network] | None:
        """Tries each step with a brief recovery, and takes the one that loses least for what it saves.

        Trials of a large network are slow, and the first cuts shrink it most. So there, the first harmless
        cut is taken at once.
        """
        distiller, whole = self.distiller, self._copy(start)
        load, loss, trials = self._quick_load(whole), distiller.probe_loss(whole), []
        large = macs(whole) > LARGE
        for change, keep in keeps.items():
            if not (network := STEPS[change](deepcopy(whole), keep, distiller, self._quick_load)):
                continue
            distiller.recalibrate(network)
            if self._quick_load(network) > 0.99 * load:
                continue
            distiller.train(network, max(2, distiller.recovery_steps(network) // 16))
            saved = min(math.log(load / self._quick_load(network)), -math.log(keep))
            lost = max(distiller.probe_loss(network) - loss, 0)
            if saved > 0.01 and ((large and lost < HARMLESS) or self.clock.is_late):
                return change, network
            if saved > 0.01:  # the second term prefers the larger saving where no cut hurts
                trials.append(((lost + 0.1 * loss) / saved, change, network))
        return min(trials, key=lambda trial: trial[0])[1:] if trials else None

    def _best(self) -> Point | None:
        """Of the points within the budget, the most accurate if it has caps, and else the cheapest."""
        budget = self.budget
        points = [each for each in self.curve if each.within(budget.max_drop) and budget.allows(each.cost)]
        return min(points, key=lambda p: p.drop if budget.caps_cost else budget.load(p.cost), default=None)

    def _why_unreachable(self) -> str | None:
        """Why the least that compression can leave is not enough: one channel a layer, and no spikes."""
        if self.budget.allows(self.original.cost):
            return None
        network = self.original.network
        newest = deepcopy(keep_extractors(network, [len(network.extractors) - 1]))
        if self.is_static:
            newest.extractors[0].time_steps = 1
        self.session.seed("floor")
        floors = [self._least_cost(each) for each in (newest, student(network, KEEP, self.is_static))]
        floor = min(floors, key=lambda cost: (bool(cost.obstacle), self.budget.load(cost)))
        if floor.obstacle:
            return f"No size of this network suits the target. {floor.obstacle}"
        if self.budget.allows(floor):
            return None
        limit = (
            "The pretrained trunk is never cut. Train with fewer stages." if network.trunk else floor.limit
        )
        return f"Even one channel a layer would need {floor}. {limit}"

    def _least_cost(self, network: Network) -> Cost:
        least = keep_channels(network, [[torch.arange(1) for _ in channel_groups(network.extractors[0])]])
        return self.job.price(least.eval(), self.samples[:QUICKLY_PRICED_SAMPLES], None)

    def _training_set(self, learnt: LearnerState, data: list[Samples], is_complete: bool) -> Samples:
        """All that there is to relearn on, but for what the judge holds back."""
        kept = [Samples(*(part.cpu().numpy() for part in pair)) for pair in [learnt.exemplars()] if pair]
        if not data:
            return join(kept)
        spare = join(data)
        for exemplars in kept:
            spare = spare[~np.isin(sample_fingerprints(spare.x), sample_fingerprints(exemplars.x))]
        if is_complete and self.budget.max_drop is not None:
            spare = self.judge.hold_back(spare)
        return join([*kept, spare])

    @cached_property
    def distiller(self) -> Distiller:
        self.session.seed("compression")
        return Distiller(
            self.original.network, *self.session.tensors(self.training_set), self.known, self.session
        )

    def _quick_load(self, network: Network) -> float:
        return self.budget.load(
            self.job.quick_price(network.eval(), self.samples[:QUICKLY_PRICED_SAMPLES], None)
        )

    def _point(self, network: Network, change: str) -> Point:
        cost = self.job.price(network, self.samples, None)
        return Point(network, change, cost, *self.judge.score(network), guessing(self.judge.labels))
