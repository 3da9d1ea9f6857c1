"""`inspect`: how a source of data is understood, without training on it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack

from hw_sim.errors import InputError
from nmcil.api.keywords import SettingKeywords
from nmcil.config.few import are_few, is_method_open, needs_test, without_hold_out
from nmcil.config.resolve import resolve_settings
from nmcil.config.suited import suited_preset
from nmcil.config.validation import check_names, validate
from nmcil.data import Data, load_data
from nmcil.show.notebook import displayed


class ClassCount(TypedDict):
    name: str
    train: int
    test: int


class Finding(TypedDict):
    text: str
    warning: bool
    items: list[str]  # every file, key, column or sample that it concerns


LabelledSpan = TypedDict("LabelledSpan", {"input": str, "class": str, "start": float, "end": float})


class InspectResult(TypedDict):
    source: str
    kind: str
    train_samples: int
    test_samples: int
    split: str
    shape: list[int]
    range: list[float]
    classes: list[ClassCount]
    input: dict[str, Any]
    spans: list[LabelledSpan]  # of the classes in logs that stream, in seconds
    notes: list[Finding]
    warnings: list[str]
    sheet: str | None


@displayed
def inspect(
    source: Any,
    *,
    preset: str | Path | None = None,
    run: Any = None,
    sheet: str | Path | None = None,
    **settings: Unpack[SettingKeywords],
) -> InspectResult:
    """The kind, classes, counts, splits, shape and range of the data, and all that is passed over or cut.

    It is read as `train` would read it with this `preset` and these `settings`, or as `learn` would for
    `run`. `sheet` names a PNG file for a contact sheet of the samples as the network will see them, or for a
    plot of logs that stream.
    """
    if sheet is not None:
        from nmcil.data.sheet import check_sheet_path, draw_sheet

        check_sheet_path(Path(sheet))
    data = _load(source, preset, run, settings)
    if sheet is not None:
        draw_sheet(data, Path(sheet))
    account = data.account
    counts = zip(account.classes, account.train_counts, account.test_counts, strict=True)
    return {
        "source": account.source,
        "kind": account.kind,
        "train_samples": len(data.train),
        "test_samples": len(data.test),
        "split": account.split,
        "shape": list(account.shape),
        "range": list(account.range),
        "classes": [{"name": name, "train": train, "test": test} for name, train, test in counts],
        "input": data.input.model_dump(mode="json"),
        "spans": [
            {"input": one.name, "class": label, "start": one.seconds(start), "end": one.seconds(stop)}
            for one in (data.stretches if data.input.sensors else ())
            for label, start, stop in one.spans
            if label
        ],
        "notes": [{"text": n.text, "warning": n.is_warning, "items": list(n.items)} for n in account.notes],
        "warnings": account.warnings,
        "sheet": None if sheet is None else str(sheet),
    }


def _load(source: Any, preset: str | Path | None, run: Any, changes: Mapping[str, Any]) -> Data:
    if run is None:
        settings = resolve_settings(preset := preset or suited_preset(source, changes), changes, source)
        data = load_data(source, settings, seed=settings.seed, needs_test=needs_test(settings))
        is_few = is_method_open(settings, preset, changes) and are_few(data, settings)
        return without_hold_out(data) if is_few or settings.method == "prototypes" else data
    if preset is not None:
        raise InputError("A run fixes how its input is prepared. Leave the preset out.")
    from nmcil.measuring.trained import open_run  # which brings torch
    from nmcil.training.learning import takes_prototypes

    run = open_run(run)
    check_names(changes, set(stored := dict(run.settings)))
    settings = validate({**stored, **changes})
    data = load_data(source, settings, seed=settings.seed, like=run.input)
    return without_hold_out(data) if takes_prototypes(run, data, settings, changes) else data
