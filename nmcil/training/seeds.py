"""The same run over several seeds."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from nmcil.config.resolve import resolve_settings
from nmcil.errors import InputError
from nmcil.store.files import MANIFEST, json_bytes, write_atomically
from nmcil.store.run import Run
from nmcil.store.writer import is_vacant
from nmcil.training.commands import default_name, free_folder
from nmcil.training.processes import join_processes

SUMMARISED = ("average_incremental_accuracy", "last_accuracy", "average_accuracy", "average_forgetting")


def train_seeds(
    train: Callable[..., Run],
    seeds: int,
    preset: str | Path | None,
    settings: dict[str, Any],
    *,
    out: str | Path | None,
    resume: bool,
    device: str,
    **options: Any,
) -> dict[str, Any]:
    """Calls `train` for each seed from the settings' own upward, into OUT/seed-N, and writes OUT/summary.json.

    The summary has the `runs`, their `seeds`, and each metric's `mean`, sample deviation `std` and `values`.
    """
    if seeds < 1:
        raise InputError("--seeds must be at least 1.")
    named = isinstance(options.get("data"), str | Path)
    resolved = resolve_settings(preset, settings | ({"data": str(options["data"])} if named else {}))
    numbers = list(range(resolved.seed, resolved.seed + seeds))

    def choose_folder() -> Path:
        folder = free_folder(f"{default_name(preset, resolved)}-seeds", resume) if out is None else Path(out)
        if (folder / MANIFEST).exists() or not (resume or is_vacant(folder)):
            raise InputError(f"{folder} already exists. Choose another --out, or --resume a set of seeds.")
        return folder

    with join_processes(device) as processes:
        folder = processes.once(choose_folder)
        options |= settings | {"resume": resume, "device": device}
        try:
            runs = [train(preset, **options | {"out": folder / f"seed-{n}", "seed": n}) for n in numbers]
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"To go on, repeat the command with --out {folder} --resume.") from None
        summary: dict[str, Any] = {"runs": [str(run.path) for run in runs], "seeds": numbers}
        for name in SUMMARISED:
            values = [run.metrics[name] for run in runs]
            summary[name] = {
                "mean": fmean(values),
                "std": stdev(values) if seeds > 1 else None,
                "values": values,
            }
        processes.once(lambda: write_atomically(folder / "summary.json", json_bytes(summary)))
    return summary
