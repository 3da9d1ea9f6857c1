"""What `eval` and `predict` print."""

from export.text import counted
from export.wording import MISSING, YES_NO, accuracy_of, percent
from nmcil.show.text import Result, say, short_path, show_table, warn

MATRIX_CLASSES, WORST_SHOWN, MISTAKES_SHOWN = 12, 5, 5


def show_eval(result: Result, verbose: bool = False) -> None:
    if len(result["class_names"]) <= MATRIX_CLASSES:
        _show_matrix(result)
    else:
        _show_worst(result, len(result["classes"]) if verbose else WORST_SHOWN)
    if mistakes := result["mistakes"]:
        shown = mistakes if verbose else mistakes[:MISTAKES_SHOWN]
        say(counted(len(mistakes), "mistake") + ("." if shown == mistakes else "; --verbose lists them all."))
        rows = [[short_path(each["input"]), each["actual"], each["predicted"]] for each in shown]
        show_table(["Input", "Class", "Taken for"], rows, left=(0, 1, 2))
    say(f"{_source(result)}, on the {result['data']}")
    accuracy, on_chip = _accuracy(result), result["on_chip"]
    if on_chip is None:
        say(f"Accuracy: {accuracy}", "bold")
    else:
        if on_chip["accuracy"] != result["accuracy"]:
            say(f"Accuracy as trained, each sample from rest: {accuracy}")
        accuracy = accuracy_of(
            on_chip["accuracy"], on_chip["samples"], min(result["independent_samples"], on_chip["samples"])
        )
        say(
            f"Accuracy on a simulated {result['chip'].title()}, back to back with no reset: {accuracy}",
            "bold",
        )
    if "background_known" in result or result["known"] < 100:
        right = accuracy_of(result["right_and_known"], result["samples"], result["independent_samples"])
        say(f"Right and known: {right}. It takes {percent(100 - result['known'])} for none of its classes.")
    if "background_known" in result:
        false = accuracy_of(result["background_known"], result["background_samples"])
        say(f"Background taken for a class: {false}", "bold")
    if "false_alarms_per_hour" in result:
        say(f"False alarms while listening to it: {result['false_alarms_per_hour']:,.1f} an hour", "bold")
    show_left_out(result)


def show_left_out(result: Result) -> None:
    if result["skipped"]:
        warn(f"Left out {counted(result['skipped'], 'sample')} of classes that the network does not know.")
    if result["seen_in_training"]:
        warn(f"Left out {counted(result['seen_in_training'], 'sample')} that the network was trained on.")


def show_predict(result: Result, verbose: bool = False) -> None:
    say(_source(result), "bold")
    headings, rows = ["Input", "Nearest class", "Probability", "Known", "Familiarity"], []
    for each in result["predictions"]:
        probability, known = percent(100 * each["probability"]), YES_NO[each["known"]]
        rows.append([each["input"], each["class"], probability, known, f"{each['familiarity']:.2f}"])
    shown = slice(None if verbose else -1)
    show_table(headings[shown], [row[shown] for row in rows], (0, 1, 3))
    if strangers := sum(not each["known"] for each in result["predictions"]):
        warn(f"{counted(strangers, 'input')} may belong to no class that the network knows.")


def _accuracy(measured: Result) -> str:
    return accuracy_of(measured["accuracy"], measured["samples"], measured["independent_samples"])


def _source(result: Result) -> str:
    return f"{result['source']}, task {result['task']}" if result["task"] else result["source"]


def _show_matrix(result: Result) -> None:
    names, measured = result["class_names"], {each["name"]: each for each in result["classes"]}
    rows = [
        [
            f"{number}: {name}",
            _accuracy(measured[name]) if name in measured else MISSING,
            *(str(count or ".") for count in counts),
        ]
        for number, (name, counts) in enumerate(zip(names, result["confusion_matrix"], strict=True))
    ]
    say("Each numbered column counts the samples that were taken for that class.")
    show_table(["Class", "Accuracy", *map(str, range(len(names)))], rows)


def _show_worst(result: Result, shown: int) -> None:
    worst = sorted(result["classes"], key=lambda each: each["accuracy"])[:shown]
    say("The weakest classes and commonest confusions; --json has the whole matrix.")
    show_table(
        ["Class", "Accuracy"],
        [[each["name"], _accuracy(each)] for each in worst],
    )
    if confusions := result["confusions"][:shown]:
        rows = [[each["actual"], each["predicted"], f"{each['samples']:,}"] for each in confusions]
        show_table(["Class", "Taken for", "Samples"], rows, left=(0, 1))
