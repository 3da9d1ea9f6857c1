"""`report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from export.display.text import counted, percent, quantity
from export.reporting import plots
from export.reporting.findings import SAMPLES, examine
from export.trained import open_run
from nmcil.errors import InputError
from nmcil.store.files import write_atomically
from nmcil.store.run import Run

SIGNATURE = b'<!doctype html>\n<html lang="en" data-generator="nmcil">'
CHIPS_SHOWN = 6


def report(
    *runs: str | Path | Run, out: str | Path | None = None, target: str | Path | None = None
) -> dict[str, Any]:
    """Writes one HTML page about the runs, by default the newest, to `out` or the first run's report.html.

    The plots price each run on `target`: by default that of its budget, or else Loihi.
    """
    return write_report([open_run(run) for run in runs or [None]], out, target)


def write_report(
    runs: Sequence[Run],
    out: str | Path | None = None,
    target: str | Path | None = None,
    verifications: list[dict[str, Any]] | None = None,
) -> dict[str, Any]:
    path = (
        runs[0].path / ("report.html" if len(runs) == 1 else "comparison.html") if out is None else Path(out)
    )
    if path.is_dir():
        path /= "report.html"
    if path.exists() and not _is_report(path):
        raise InputError(f"{path} already exists, and is not a report. Choose another --out.")
    findings = [examine(run, target, verifications) for run in runs]
    environment = Environment(
        loader=PackageLoader("export.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "quantity": quantity, "counted": counted}
    page = environment.get_template("page.html").render(
        runs=findings, plots=plots, samples=SAMPLES, chips_shown=CHIPS_SHOWN
    )
    write_atomically(path, page.encode(errors="backslashreplace"))
    return {"path": str(path), "runs": [str(run.path) for run in runs]}


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE
