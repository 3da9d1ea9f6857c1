"""The display of `fit`."""

from export.wording import percent, quantity
from nmcil.show.text import Result, say, say_whole, show_notes, show_table, warn

# The heading and unit of each cost that a target may have.
_COSTS = {
    "energy_j": ("Energy", "J"),
    "cores": ("Cores", ""),
    "instructions": ("Instructions", ""),
    "flash_bytes": ("Flash", "B"),
    "ram_bytes": ("RAM", "B"),
}
_NO_GAIN = (
    "The network is unchanged, since no cheaper one was surely within the drop. "
    "Raise --max-drop or --effort, or cap the cost instead."
)


def show_fit(result: Result, verbose: bool = False) -> None:
    counts = {
        "validation samples": "validation_samples",
        "left-out training samples": "held_back_samples",
    }
    judges = " and ".join(f"{result[key]:,} {kind}" for kind, key in counts.items() if result[key])
    say(f"{result['source']} on {result['target']}, judged on {judges}", "bold")
    curve = result["curve"]
    everything = verbose or not result["passed"] or curve[0]["chosen"]
    _show_curve([point for point in curve if everything or point is curve[0] or point["chosen"]])
    if result["passed"]:
        _show_outcome(result)
    else:
        verdict = "cannot be met, and nothing was written" if result["finished"] else "is not met yet"
        say(f"The budget {verdict}. {result['obstacle']}", "bold red")
    for warning in result["warnings"]:
        warn(warning)


def _show_curve(curve: list[Result]) -> None:
    costs = {key: named for key, named in _COSTS.items() if any(point[key] for point in curve)}
    rows = [
        [
            point["change"]
            + (" *" if point["chosen"] else "")
            + ("" if point["within_drop"] else ", undone"),
            *(quantity(point[key], unit) for key, (_, unit) in costs.items()),
            quantity(point["weights"]),
            f"{point['extractors']} x {point['time_steps']}",
            percent(point["validation_accuracy"]),
            f"{point['drop']:.2f} ± {1.96 * point['drop_error']:.2f}",
        ]
        for point in curve
    ]
    headings = [heading for heading, _ in costs.values()]
    show_table(["Last change", *headings, "Weights", "Extractors x steps", "Accuracy", "Drop, 95%"], rows)


def _show_outcome(result: Result) -> None:
    before, after = result["before"], result["after"]
    notes = [("Test accuracy", f"{before['accuracy']:.2f}% before, {after['accuracy']:.2f}% after (*)")]
    if after["energy_j"]:
        notes.append(("Energy", f"{before['energy_j'] / after['energy_j']:.1f} times lower, as estimated"))
    if not result["curve"][0]["chosen"]:
        notes.append(("Relearnt on", _material(result)))
    if not result["finished"]:
        notes.append(("Search", "The time ran out. --resume goes on from here."))
    elif result["curve"][0]["chosen"] and len(result["curve"]) > 1:
        notes.append(("Search", _NO_GAIN))
    show_notes(notes)
    say()
    say_whole(f"Run: {result['run']}")
    say_whole(f"Plot: {result['plot']}")


def _material(result: Result) -> str:
    tasks = result["relearnt_on_tasks"]
    if len(tasks) > result["used_newest_data"]:
        return (
            f"the exemplars and the data of task{'s' * (len(tasks) > 1)} {', '.join(map(str, tasks))}. So this "
            "accuracy is not a class-incremental result; --no-earlier-data gives one."
        )
    return "the exemplars and the newest task's data" if tasks else "the exemplars alone"
