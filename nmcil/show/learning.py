"""What `train`, `learn`, `forget`, `rename` and `undo` print."""

from export.text import counted, some_of
from export.wording import METRIC_NAMES, MISSING, accuracy_of, percent, quantity
from nmcil.show.seeds import NOT_MEASURED
from nmcil.show.text import Result, say, say_whole, show_table, warn

_TRACES = {
    "trained": "The weights were trained on them, and still hold what they learnt. Only a new run is free of that.",
    "calibrated": "The backbone's weights were not trained on them, but its scales were set on some of them.",
    "summed": "The classifier's sums still include some of them, as examples of no class.",
}
NAMES_SHOWN, LOSSES_SHOWN = 10, 5


def show_train(result: Result, verbose: bool = False) -> None:
    if "seeds" in result:
        _show_seeds(result, verbose)
        return
    tasks = result["tasks"]
    if verbose:
        _show_tasks(result)
    classes = sum(len(task["new_classes"]) for task in tasks)
    say(f"Learnt {counted(classes, 'class')} in {counted(len(tasks), 'task')}.", "bold")
    samples = sum(tasks[-1].get("class_samples", []))  # runs of format 1 did not count them
    say(
        f"Test accuracy: {accuracy_of(result['last_accuracy'], samples, tasks[-1].get('independent_samples'))}"
    )
    say_whole(f"Run: {result['run']}")


def show_learn(result: Result, verbose: bool = False) -> None:
    before, after, last = result["before"], result["after"], result["tasks"][-1]
    if verbose:
        _show_tasks(result)
    added = counted(len(last["new_classes"]), "new class") if last["new_classes"] else "more samples"
    say(f"Learnt {added} as task {after['task']}.", "bold")
    old = sum(last["class_samples"][: before["classes"]])
    new, worth = after["samples"] - old, last.get("independent_samples", 0) / max(after["samples"], 1)
    rows = [
        ["Classes", str(before["classes"]), str(after["classes"])],
        [
            "Test accuracy",
            *(
                accuracy_of(side["accuracy"], side["samples"], task.get("independent_samples"))
                for side, task in zip((before, after), result["tasks"][-2:], strict=True)
            ),
        ],
        [
            "  on the old classes",
            percent(before["accuracy"]),
            accuracy_of(last["old_accuracy"], old, worth * old),
        ],
        ["  on the new classes", MISSING, accuracy_of(last["new_accuracy"], new, worth * new)],
        [f"Energy on {after['target']}", *(quantity(side["energy_j"], "J") for side in (before, after))],
    ]
    show_table(["", "Before", "After"], rows)
    say_whole(f"Run: {result['run']}")
    if result["worse"]:
        shown = len(result["worse"]) if verbose else LOSSES_SHOWN
        warn(f"{got_worse(result, shown)} `nmcil undo` takes the task back.")


def got_worse(result: Result, shown: int) -> str:
    falls = [
        f"{each['name']} ({each['before']:.0f} to {each['after']:.0f}% of {each['samples']})"
        for each in result["worse"]
    ]
    return f"Got worse: {some_of(falls, shown)}."


def show_edit(result: Result, verbose: bool = False) -> None:
    classes = result["classes"]
    say(f"{result['change']}.", "bold")
    say(
        f"It knows {counted(len(classes), 'class')}: {some_of(classes, len(classes) if verbose else NAMES_SHOWN)}."
    )
    if "traces" in result:
        say(
            "Their samples and file names are erased from the run. Earlier tasks and exports keep their outputs."
        )
        say(
            " ".join(_TRACES[each] for each in result["traces"])
            or "No weight that stays was trained on them."
        )
    say_whole(f"Run: {result['run']}")


def _show_seeds(result: Result, verbose: bool) -> None:
    say(f"Trained with {counted(len(result['seeds']), 'seed')}.", "bold")
    headings = ["Metric", "Mean", "Deviation", "Each seed"]
    rows = [
        [
            name,
            percent(result[key]["mean"]),
            percent(result[key]["std"]),
            ", ".join(map(percent, result[key]["values"])),
        ]
        for key, name in METRIC_NAMES.items()
        if result[key]
    ]
    shown = slice(None if verbose else -1)
    show_table(headings[shown], [row[shown] for row in rows])
    for run in result["runs"]:
        say_whole(f"Run: {run}")


def _show_tasks(result: Result) -> None:
    rows = [
        [
            str(task["task"]),
            some_of(task["new_classes"], 3) or MISSING,
            *(percent(task[key]) for key in ("accuracy", "old_accuracy", "new_accuracy")),
            f"{task['weights']:,}",
            f"{task['seconds']:.0f} s",
        ]
        for task in result["tasks"]
    ]
    show_table(["Task", "New classes", "Accuracy", "Old", "New", "Weights", "Time"], rows, left=(1,))
    if len(rows) > 1:
        figures = [NOT_MEASURED if result[key] is None else percent(result[key]) for key in METRIC_NAMES]
        show_table(["Metric", "Value"], zip(METRIC_NAMES.values(), figures, strict=True))
