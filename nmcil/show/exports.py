"""What `export`, `verify` and `report` print."""

from rich.text import Text

from export.text import counted
from export.wording import MISSING, accuracy_of, percent, quantity
from nmcil.show.seeds import group_tables
from nmcil.show.text import Result, say, say_whole, show_notes, show_table, warn

SHOWN_LAYERS = 10
_LAYER_KEYS = "error", "agreement", "accuracy"
_STYLES = {"passed": "green", "failed": "bold red", "not run": "yellow"}


def show_export(result: Result, verbose: bool = False) -> None:
    for file in result["files"]:
        contents = (
            f"task {file['task']}, {counted(file['classes'], 'class')}"
            if file["task"]
            else counted(file["classes"], "output")
        )
        say_whole(f"Wrote {file['path']} ({contents}, {quantity(file['bytes'], 'B')} on disk)")
        if file.get("agreement") is not None:
            say(
                f"On random input it picks the same class as the original for {percent(file['agreement'])}, "
                f"with a largest error of {file['largest_error']:.2g}."
            )
        if "conversion" in file:
            _show_conversion(file["conversion"], verbose)
        if "bits" in file:
            _show_rounding(file, verbose)
        for approximation in file.get("approximations", []):
            warn(f"Approximate: {approximation}")
        if file.get("cannot_learn"):
            warn(f"It cannot learn on the device, since {file['cannot_learn']}.")


def _show_conversion(cost: Result, verbose: bool) -> None:
    form, layers, samples = cost["input"], cost["layers"], cost["samples"]
    mean, std = (", ".join(f"{value:.3g}" for value in form[each]) for each in ("mean", "std"))
    if form["scale"] == 1:
        say(f"It takes {'x'.join(map(str, form['shape']))} values as they are.")
    else:
        say(f"It takes {'x'.join(map(str, form['shape']))} bytes, as (x / 255 - [{mean}]) / [{std}].")
    if cost["accuracy_after"] is not None:
        before, after = percent(cost["accuracy_before"]), accuracy_of(cost["accuracy_after"], samples)
        where = "test" if cost["held_out"] else "calibration"
        say(f"Accuracy on the {where} samples: {after} as spikes, and {before} before")
    say(
        f"It picks the same class as the original for {percent(cost['agreement'])} of {counted(samples, 'sample')}."
    )
    stride = 1 if verbose else -(-len(layers) // SHOWN_LAYERS)
    rows = [
        [layer["name"], *(MISSING if layer[key] is None else percent(layer[key]) for key in _LAYER_KEYS)]
        for layer in layers[::-1][:: stride or 1][::-1]
    ]
    show_table(["Converted up to", "Its error", "Same class", "Accuracy"], rows)
    more = " --verbose lists every layer." if len(rows) < len(layers) else ""
    say(f"The table is from {counted(cost['layer_samples'], 'sample')}.{more}")


def _show_rounding(file: Result, verbose: bool) -> None:
    measured = file["accuracy_after"] is not None
    after = (
        accuracy_of(file["accuracy_after"], file["samples"], file["independent_samples"])
        if measured
        else "not measured"
    )
    before = percent(file["accuracy_before"])
    if chip := file.get("chip"):
        say(
            f"Test accuracy on a simulated {chip.title()}, back to back with no reset: {after}, and {before} as trained"
        )
    else:
        say(f"Test accuracy: {after}, and {before} before rounding")
    if verbose:
        exact = "guaranteed" if file["exact"] else "not guaranteed: float32 may round a membrane"
        step = [("Input step", str(file["input_step"]))] if file["input_step"] else []
        show_notes([("Weights", f"{file['bits']} bits"), *step, ("Identical results", exact)])


def show_verify(result: Result, verbose: bool = False) -> None:
    consumers = result["consumers"]
    say_whole(f"File: {result['file']}")
    ran = any(consumer["status"] != "not run" for consumer in consumers.values())
    if ran:
        say(f"Compared with {result['reference']}, on {result['samples']:,} {result['data']}.")
    if ran and (verbose or not result["passed"]):
        headings = ["Consumer", "Result", "Samples", "Same class", "Largest error", "Differing spikes"]
        show_table(headings, [_consumer_row(*each) for each in consumers.items()], left=(0, 1))
    for name, consumer in consumers.items():
        if consumer["status"] == "failed" and (explanation := _explanation(consumer)):
            show_notes([(name, explanation)])
    for problem in result["problems"]:
        say(problem, "red")
    if result["passed"]:
        say(f"Verified in {verified_in(result)}.", "bold green")
    else:
        say("Verification failed.", "bold red")
    if ran and result["task"] and not result["run"]:
        warn("Its run was not found; --run names one.")
    warn_of_absent_consumers(result)


def verified_in(result: Result) -> str:
    """As in "2 consumers, bit for bit: host, cortex-m4 (50 samples)"."""
    ran = {name: each for name, each in result["consumers"].items() if each["status"] == "passed"}
    names = [
        f"{name} ({counted(each['samples'], 'sample')})" if each["samples"] < result["samples"] else name
        for name, each in ran.items()
    ]
    manner = ", bit for bit" if all(each["identical"] for each in ran.values()) else ""
    return f"{counted(len(ran), 'consumer')}{manner}: {', '.join(names)}"


def warn_of_absent_consumers(result: Result) -> None:
    by_cause: dict[str, list[str]] = {}
    for name, consumer in result["consumers"].items():
        if consumer["status"] == "not run":
            by_cause.setdefault("; ".join(consumer["causes"]), []).append(name)
    for cause, names in by_cause.items():
        warn(f"Not run in {' or '.join(names)}: {cause}")


def show_report(result: Result, verbose: bool = False) -> None:
    if verbose:
        say(f"It is about {', '.join(result['runs'])}.")
    for table in group_tables(result["groups"]):
        say(table.title, "bold")
        show_table(table.headings, table.rows)
    say_whole(f"Report: {result['path']}")


def _consumer_row(name: str, consumer: Result) -> list[str | Text]:
    cells: list[str | Text] = [name, Text(consumer["status"], _STYLES[consumer["status"]])]
    if "agreement" not in consumer:
        return [*cells, *[MISSING] * 4]
    differing = consumer["differing_spikes"]
    spikes = "not shown" if differing is None else f"{differing:,} of {consumer['spikes']:,}"
    agreement, error = percent(consumer["agreement"]), f"{consumer['largest_error']:.2g}"
    return [*cells, f"{consumer['samples']:,}", agreement, error, spikes]


def _explanation(consumer: Result) -> str:
    causes = f"Known cause: {'; '.join(consumer['causes'])}. " if consumer["causes"] else ""
    return causes + (f"It stopped with {consumer['error']}" if "error" in consumer else "")
