"""`demo`: the whole path on the embedded digits."""

from pathlib import Path
from typing import TypedDict, cast

from export.backends.c.running import Host
from nmcil.api.export import ExportResult, export
from nmcil.api.learn import LearnResult, learn_result
from nmcil.api.profile import ProfileResult, profile
from nmcil.api.report import ReportResult, write_report
from nmcil.api.train import TrainResult
from nmcil.api.verify import VerifyResult, verify
from nmcil.data import load_data
from nmcil.progress import progress_bars
from nmcil.show.notebook import displayed
from nmcil.store.run import RUNS
from nmcil.training.learning import learn_task
from nmcil.training.starting import free_folder, train_run

NAME, ADDED = "digits", 9
# With more 9s the network gets more of them right, but takes some of the other digits for 9s too.
ADDED_SAMPLES, ADDED_EPOCHS = 20, 30


class DemoResult(TypedDict):
    run: str
    train: TrainResult  # of all five tasks
    learn: LearnResult
    added_samples: int  # the 9s that it learnt from
    export: list[ExportResult]  # NIR, ONNX and C
    verify: list[VerifyResult]  # C only where there is a compiler
    profile: ProfileResult
    report: ReportResult
    passed: bool


@displayed
def demo(
    out: str | Path | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    quiet: bool = False,
) -> DemoResult:
    """Learns nine digits into the folder `out` and adds the tenth, then exports, verifies, profiles and reports."""
    out = out or (RUNS / NAME if overwrite else free_folder(NAME, resume))
    with progress_bars(quiet) as bars:
        bar = bars.add_task("Learning 0 to 8", total=5)
        run = train_run("demo", out=out, resume=resume, overwrite=overwrite, device=device, quiet=True)
        bars.update(bar, advance=1, description="Adding 9")
        if str(ADDED) not in run.class_names():
            run = learn_task(
                run,
                _samples_of(ADDED),
                device=device,
                quiet=True,
                samples_per_class=ADDED_SAMPLES,
                epochs=ADDED_EPOCHS,
            )
        bars.update(bar, advance=1, description="Exporting")
        exports = [export(run, format, overwrite=True) for format in ("nir", "onnx", "c")]
        bars.update(bar, advance=1, description="Verifying")
        runnable = [each for each in exports if each["format"] != "c" or not Host.missing()]
        verifications = [verify(each["files"][0]["path"], run) for each in runnable]
        bars.update(bar, advance=1, description="Counting the cost")
        return {
            "run": str(run.path),
            "train": {"run": str(run.path), **run.metrics},
            "learn": learn_result(run),
            "added_samples": ADDED_SAMPLES,
            "export": exports,
            "verify": verifications,
            "profile": cast(ProfileResult, profile(run)),
            "report": write_report([run], verifications=verifications),
            "passed": all(verification["passed"] for verification in verifications),
        }


def _samples_of(digit: int) -> dict[str, object]:
    digits = load_data(NAME)
    train, test = (part[part.y == digit] for part in (digits.train, digits.test))
    return {"x_train": train.x, "y_train": train.y, "x_test": test.x, "y_test": test.y}
