"""`demo`: the whole path on the embedded digits."""

from pathlib import Path
from typing import Any

from export.exporting import export_run
from export.formats import FORMATS
from export.learning import train
from export.profiling import profile
from export.reporting.page import write_report
from export.verification import verify
from nmcil.store.run import Run


def demo(out: str | Path | None = None, *, resume: bool = False, quiet: bool = False) -> dict[str, Any]:
    """Trains five tasks into the folder `out`, then exports, verifies, profiles and reports the last."""
    training = train("digits", out=out, resume=resume, quiet=quiet)
    run = training["run"]
    exports = [export_run(run, format) for format in FORMATS]
    verifications = [verify(file["path"], run) for export in exports for file in export["files"]]
    return {
        "run": run,
        "train": training,
        "export": exports,
        "verify": verifications,
        "profile": profile(run),
        "report": write_report([Run(run)], verifications=verifications),
        "passed": all(verification["passed"] for verification in verifications),
    }
