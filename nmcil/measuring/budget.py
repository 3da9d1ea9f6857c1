"""Compression in `nmcil`, steered by a target's model."""

import os
from pathlib import Path
from typing import Any

import numpy as np

import hw_sim
from export.atomic import write_atomically
from export.backends import backend_of_target
from export.model import Model
from export.model.detector import listening_for
from export.model.metadata import Metadata
from export.model.prototypes import Prototypes
from export.passes import lower
from hw_sim.errors import InputError
from nmcil.compress.budget import Budget, Cost, Price
from nmcil.compress.choice import compress
from nmcil.compress.clock import SearchClock
from nmcil.compress.destination import TARGET_FOLDER
from nmcil.compress.job import Job
from nmcil.config.energy import parse_energy
from nmcil.config.settings import Settings
from nmcil.data import InputFormat
from nmcil.errors import UnreachableBudget
from nmcil.execution.network import Network
from nmcil.loop.session import Session
from nmcil.loop.tasks import Task
from nmcil.measuring.pricing import default_target, price
from nmcil.measuring.samples import sample_set
from nmcil.methods.learner import LearnerState
from nmcil.store.run import Run
from nmcil.training.evaluation import HeldOut
from nmcil.training.trainer import AfterTask

MICROCONTROLLER = "cortex-m4"
_LONG_NAME = 32  # characters of flash for a class whose name is not at hand


def keep_within_budget(settings: Settings) -> AfterTask | None:
    """The step that follows each task, if the run has a budget."""
    if settings.target is None:
        return None
    chip = hw_sim.load_target(settings.target)
    budget = make_budget(settings, chip)

    def after_task(learnt: LearnerState, task: Task, validation: HeldOut, session: Session) -> LearnerState:
        cost_of, quick = (pricer(chip, session.inputs.form, measure=each) for each in (True, False))
        job = Job(session, budget, cost_of, quick, SearchClock(session))
        outcome = compress(learnt, lambda: [task.train], task.known, validation, job)
        if outcome.chosen is None:
            raise UnreachableBudget(
                f"Task {task.number} cannot be kept within the budget. {outcome.obstacle}"
            )
        return outcome.applied_to(learnt)

    return after_task


def target_of(run: Run) -> hw_sim.Target:
    """The chip of the run's budget, or else the default one."""
    return hw_sim.load_target(target_source(run) or default_target(run.settings))


def target_source(run: Run) -> str | None:
    """A chip file of the user's own is read from the run's copy, so that both may have moved."""
    name = run.settings.target
    copy = run.path / TARGET_FOLDER / Path(name or "").name
    return str(copy) if copy.is_file() else name


def keep_target(folder: Path, target: str | Path | None, replace: bool = False) -> None:
    """Copies a chip file into a run that lacks it, or has that of an earlier run to `replace`.

    It keeps its name, which may be the chip's.
    """
    copy = folder / TARGET_FOLDER / Path(target or "").name
    if target is not None and is_chip_file(target) and (replace or not copy.exists()):
        write_atomically(copy, Path(target).read_bytes())


def is_chip_file(target: str | Path) -> bool:
    is_built_in = isinstance(target, str) and target.lower() in (each.name for each in hw_sim.list_targets())
    return not is_built_in and Path(target).is_file()


def make_budget(settings: Settings, chip: hw_sim.Target, max_drop: float | None = None) -> Budget:
    """The caps that the settings name, if the chip has such figures and the run can be compressed."""
    on_processor = {name: getattr(settings, name) for name in ("flash", "ram", "instructions")}
    offered = ["--flash", "--ram", "--instructions"] if chip.name == MICROCONTROLLER else []
    if chip.has_energy:
        offered.append("--energy")
    if chip.cores_per_chip:
        offered.append("--cores")
    fix = f"Use {', '.join(offered)} or --max-drop with it."
    if settings.energy is not None and not chip.has_energy:
        raise InputError(f"{chip.name} has no published energy figures. {fix}")
    if settings.cores is not None and chip.cores_per_chip is None:
        raise InputError(f"{chip.name} has no cores to count. {fix}")
    if any(on_processor.values()) and chip.name != MICROCONTROLLER:
        raise InputError(f"Only {MICROCONTROLLER} counts flash, RAM and instructions, not {chip.name}. {fix}")
    if settings.neuron != "lif":
        raise InputError(
            "A budget needs a spiking network, and this one has relu neurons. Train it with lif."
        )
    is_solved = settings.pretrained and settings.method in (
        "ridge",
        "prototypes",
    )  # and judged on its exemplars
    if settings.method == "finetune" or not (settings.validation_per_class or is_solved):
        raise InputError(
            "A cut network relearns from exemplars and is judged on validation samples. Train with a method "
            "that keeps exemplars, and with validation_per_class above 0."
        )
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("The search for a budget runs in one process. Run it without torchrun.")
    bits = chip.weight_bits if chip.weight_bits and chip.weight_bits > 1 else None
    energy = None if settings.energy is None else parse_energy(settings.energy)
    return Budget(energy, settings.cores, max_drop, bits, **on_processor)


def pricer(
    chip: hw_sim.Target, form: InputFormat, class_names: list[str] | None = None, measure: bool = True
) -> Price:
    """Without `measure`, a microcontroller's figures come from its model alone, which is much quicker."""

    def cost_of(network: Network, samples: np.ndarray, prototypes: Prototypes | None) -> Cost:
        graph, steps = lower(network.graph()), form.frames or network.time_steps
        outputs = network.classifier.out_features
        names = class_names[:outputs] if class_names else [str(n).zfill(_LONG_NAME) for n in range(outputs)]
        header = Metadata(
            task=1,
            time_steps=steps,
            class_names=names,
            input=form,
            neurons=0,
            network_id="",
            listening=listening_for(form, None),
        )
        inputs = sample_set("samples", samples, None, form, steps)
        profile = price(
            Model(graph, header).with_header(prototypes=prototypes), inputs, [chip], measure=measure
        )
        return _cost(profile.targets[chip.name], chip)

    return cost_of


def _cost(estimate: dict[str, Any], chip: hw_sim.Target) -> Cost:
    # Identical cores go on from chip to chip, and are priced so. Only `cores` in the budget limits them.
    broken = [each for each in estimate["broken_limits"] if not (chip.cores and each["limit"] == "cores")]
    blocking = [each for each in estimate["unsupported"] if each["blocks"] and estimate["runs"] is False]
    if backend_of_target(chip.name):  # it mends much of what the simulator objects to
        blocking = [each for each in blocking if each["feature"] == "export"]
    return Cost(
        estimate["energy_j"],
        estimate["cores"],
        _what_limits(estimate),
        estimate.get("flash_bytes"),
        estimate.get("ram_bytes"),
        estimate.get("instructions"),
        obstacle=" ".join(each["message"] for each in [*blocking[:3], *broken[:1]]),
        excess=sum(max(each["needed"] / each["available"] - 1, 0.01) for each in broken),
        caveat=_caveat(estimate, chip),
    )


def _what_limits(estimate: dict[str, Any]) -> str:
    reasons = [broken["message"] for broken in estimate["broken_limits"][:1]]
    if estimate["energy_j"]:
        purpose, joules = max(estimate["breakdown"].items(), key=lambda item: item[1])
        reasons.append(
            f"{joules / estimate['energy_j']:.0%} of its energy goes to {purpose.replace('_', ' ')}."
        )
    if estimate.get("instructions"):
        reasons.append("The kernels' code and the input's buffer stay, however small the network.")
    return " ".join(reasons) or "Each layer needs room of its own."


def _caveat(estimate: dict[str, Any], chip: hw_sim.Target) -> str:
    caveats = []
    if (estimate["chips"] or 1) > 1:
        caveats.append(
            f"The network spans {estimate['chips']} chips. --cores {chip.cores_per_chip} keeps it on one."
        )
    if estimate["runs"] is None:
        features = ", ".join(name.replace("_", " ") for name in estimate["unverified"])
        caveats.append(f"It is not known whether {chip.name} has all that the network needs: {features}.")
    if estimate.get("measured") is False:
        caveats.append(
            f"Its figures are modelled, not measured: {estimate['not_measured']}".rstrip(".") + "."
        )
    return " ".join(caveats)
