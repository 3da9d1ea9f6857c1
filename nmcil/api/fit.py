"""`fit`: compressing a run to a budget."""

import math
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import hw_sim
from hw_sim.errors import InputError
from nmcil.compress.refit import Request, refit
from nmcil.config.validation import validate
from nmcil.measuring.budget import is_chip_file, keep_target, make_budget, pricer, target_source
from nmcil.measuring.trained import open_run
from nmcil.show.notebook import displayed
from nmcil.show.report.curve import save_curve
from nmcil.store.run import Run


class FitResult(TypedDict):
    source: str
    run: str | None
    target: str
    budget: dict[str, float | None]
    passed: bool
    finished: bool  # or stopped by `minutes`
    obstacle: str | None
    warnings: list[str]
    used_newest_data: bool
    relearnt_on_tasks: list[int]  # those whose training data was used, beside the exemplars
    validation_samples: int
    held_back_samples: int  # training samples that judged beside those
    curve: list[dict[str, Any]]
    before: dict[str, Any]
    after: dict[str, Any] | None
    plot: str | None


@displayed
def fit(
    run: str | Path | Run,
    *,
    target: str | Path,
    out: str | Path,
    energy: str | None = None,
    cores: int | None = None,
    flash: str | int | None = None,
    ram: str | int | None = None,
    instructions: str | int | None = None,
    max_drop: float | None = None,
    effort: float | None = None,
    minutes: float | None = None,
    resume: bool = False,
    earlier_data: bool = True,
    device: str = "auto",
    quiet: bool = False,
) -> FitResult:
    """Compresses the run's last network into a new run `out`, and leaves the original as it is.

    With caps, such as `energy="50uJ"` or `flash="256kB"`, it stops once a network is within them. With `max_drop`
    alone it takes the cheapest that loses at most that many points. Unless it has `passed`, no run is written.
    After `minutes` it takes the best so far, and `resume` goes on from there. Without `earlier_data` it relearns
    on no more than the run's last task had, so that its accuracy is still a class-incremental result.
    """
    run, chip = open_run(run), hw_sim.load_target(target)
    caps = {"energy": energy, "cores": cores, "flash": flash, "ram": ram, "instructions": instructions}
    has_caps = any(cap is not None for cap in caps.values())
    _check(has_caps, cores, max_drop, minutes)
    name = str(Path(target).resolve()) if is_chip_file(target) else str(target)
    asked = caps | {"target": name if has_caps else None}
    budget = make_budget(validate(run.settings.model_dump() | asked), chip, max_drop)
    request = Request(
        budget,
        price=pricer(chip, run.input, run.class_names()),
        quick_price=pricer(chip, run.input, run.class_names(), measure=False),
        target=chip.model_dump(mode="json"),
        # The new run keeps the caps, or else the original's, so that `learn` stays within them.
        settings=(asked if has_caps else {}) | ({} if effort is None else {"fit_effort": effort}),
        add_files=partial(keep_target, target=target if has_caps else target_source(run)),
        earlier_data=earlier_data,
        minutes=minutes,
        resume=resume,
    )
    outcome, tasks = refit(run, Path(out), request, device, quiet)

    first, chosen = outcome.curve[0], outcome.chosen
    result: FitResult = {
        "source": str(run.path),
        "run": None,
        "target": chip.name,
        "budget": {
            "energy_j": budget.energy,
            "cores": budget.cores,
            "flash_bytes": budget.flash,
            "ram_bytes": budget.ram,
            "instructions": budget.instructions,
            "max_drop": max_drop,
        },
        "passed": chosen is not None,
        "finished": outcome.finished,
        "obstacle": outcome.obstacle,
        "warnings": [*outcome.warnings, *([chosen.cost.caveat] if chosen and chosen.cost.caveat else [])],
        "used_newest_data": run.tasks in tasks,
        "relearnt_on_tasks": tasks,
        "validation_samples": outcome.validated,
        "held_back_samples": outcome.held_back,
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


def _check(has_caps: bool, cores: int | None, max_drop: float | None, minutes: float | None) -> None:
    if not has_caps and max_drop is None:
        raise InputError(
            "Say what to fit: give --max-drop, --energy or --cores, or --flash, --ram or --instructions."
        )
    if cores is not None and cores < 1:
        raise InputError("--cores starts at 1.")
    if max_drop is not None and not (math.isfinite(max_drop) and max_drop >= 0):
        raise InputError(f"--max-drop is in points of accuracy, from 0 up. It cannot be {max_drop}.")
    if minutes is not None and not minutes > 0:
        raise InputError(f"--minutes must be above 0. It cannot be {minutes}.")
