"""`fit`, and training under a budget: compression in `nmcil`, steered by a chip's model in `hw_sim`."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

import hw_sim
from export.curve import save_curve
from export.profiling import profile_network
from export.trained import open_run
from nmcil.compress.budget import Budget, Cost, Price
from nmcil.compress.refit import refit
from nmcil.compress.search import Search
from nmcil.config.energy import parse_energy
from nmcil.config.settings import Settings
from nmcil.data import InputFormat
from nmcil.errors import InputError, UnreachableBudget
from nmcil.methods.learner import Knowledge
from nmcil.models.network import Network
from nmcil.store.run import Run
from nmcil.training.course import AfterTask
from nmcil.training.evaluation import HeldOut
from nmcil.training.session import Session
from nmcil.training.tasks import Task


def fit(
    run: str | Path | Run,
    *,
    target: str | Path,
    out: str | Path,
    energy: str | None = None,
    cores: int | None = None,
    max_drop: float | None = None,
    effort: float | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> dict[str, Any]:
    """Compresses the run's last network into a new run `out`, and leaves the original as it is.

    With `energy` (as in "50uJ") or `cores` it stops at the first network within them. With `max_drop` alone
    it takes the cheapest that loses at most that many points. Unless it has `passed`, nothing is written.
    """
    run, chip = open_run(run), hw_sim.load_target(target)
    if energy is None and cores is None and max_drop is None:
        raise InputError("Say what to fit: give --energy, --cores or --max-drop.")
    if max_drop is not None and not (math.isfinite(max_drop) and max_drop >= 0):
        raise InputError(f"--max-drop is in points of accuracy, from 0 up. It cannot be {max_drop}.")
    budget = _budget(run.settings, chip, energy, cores, max_drop)
    # The new run keeps a cap, so that `learn` stays within it.
    changes: dict[str, Any] = (
        {"target": _name(target), "energy": energy, "cores": cores} if budget.caps_cost else {}
    )
    changes |= {} if effort is None else {"fit_effort": effort}
    outcome, had_data = refit(run, Path(out), _price(chip, run.input), budget, changes, device, quiet)

    first, chosen = outcome.curve[0], outcome.chosen
    result: dict[str, Any] = {
        "source": str(run.path),
        "run": None,
        "target": chip.name,
        "budget": {"energy_j": budget.energy, "cores": cores, "max_drop": max_drop},
        "passed": chosen is not None,
        "obstacle": outcome.obstacle,
        "used_newest_data": had_data,
        "validation_samples": run.metrics["tasks"][-1]["validation_samples"],
        "curve": [
            point.to_json() | {"within_drop": point.within(max_drop), "chosen": point is chosen}
            for point in outcome.curve
        ],
        "before": first.to_json() | {"accuracy": run.metrics["last_accuracy"]},
        "after": None,
        "plot": None,
    }
    if chosen is not None:
        result |= {
            "run": str(out),
            "after": chosen.to_json() | {"accuracy": Run(out).metrics["last_accuracy"]},
        }
        result["plot"] = str(save_curve(result, Path(out) / "fit.png"))
    return result


def keep_within_budget(settings: Settings) -> AfterTask:
    """The step that follows each task of a run with a budget."""
    assert settings.target is not None
    chip = hw_sim.load_target(settings.target)
    budget = _budget(settings, chip, settings.energy, settings.cores, None)

    def compress(knowledge: Knowledge, task: Task, validation: HeldOut, session: Session) -> Knowledge:
        price, newest = _price(chip, session.inputs.form), session.tensors(task.train)
        outcome = Search(knowledge, newest, task.known, validation, session, price, budget).run()
        if outcome.chosen is None:
            raise UnreachableBudget(
                f"Task {task.number} cannot be kept within the budget. {outcome.obstacle}"
            )
        return outcome.applied_to(knowledge)

    return compress


def _budget(
    settings: Settings, chip: hw_sim.Target, energy: str | None, cores: int | None, max_drop: float | None
) -> Budget:
    if energy is not None and not chip.has_energy:
        raise InputError(f"{chip.name} has no published energy figures. Use --cores or --max-drop with it.")
    if cores is not None and (chip.cores_per_chip is None or cores < 1):
        raise InputError(
            f"{chip.name} has no cores to count. Use --energy." if cores > 0 else "--cores starts at 1."
        )
    if settings.neuron != "lif":
        raise InputError(
            "A budget needs a spiking network, and this one has relu neurons. Train it with lif."
        )
    if settings.method == "finetune" or not settings.validation_per_class:
        raise InputError(
            "A cut network relearns from exemplars and is judged on validation samples. Train with a method "
            "that keeps exemplars, and with validation_per_class above 0."
        )
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("The search for a budget runs in one process. Run it without torchrun.")
    bits = chip.weight_bits if chip.weight_bits and chip.weight_bits > 1 else None
    return Budget(None if energy is None else parse_energy(energy), cores, max_drop, bits)


def _price(chip: hw_sim.Target, form: InputFormat) -> Price:
    def price(network: Network, samples: np.ndarray) -> Cost:
        estimate = profile_network(network, form, samples, [chip]).targets[chip.name]
        return Cost(estimate["energy_j"], estimate["cores"], _what_limits(estimate))

    return price


def _what_limits(estimate: dict[str, Any]) -> str:
    reasons = [broken["message"] for broken in estimate["broken_limits"][:1]]
    if estimate["energy_j"]:
        purpose, joules = max(estimate["breakdown"].items(), key=lambda item: item[1])
        reasons.append(
            f"{joules / estimate['energy_j']:.0%} of its energy goes to {purpose.replace('_', ' ')}."
        )
    return " ".join(reasons) or "Each layer needs room of its own."


def _name(target: str | Path) -> str:
    return str(Path(target).resolve()) if str(target).lower().endswith(".toml") else str(target)
