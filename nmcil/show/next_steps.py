"""The command that most likely follows another."""

import shlex
from pathlib import Path

from nmcil.show.text import Result, say_whole

# Of the targets that have their own
_FORMATS = {"cortex-m4": "c", "speck": "speck", "xylo": "xylo", "xylo-audio3": "xylo"}


def show_next(words: list[str]) -> None:
    if words:
        say_whole(f"Next: {shlex.join(words)}")


def after_inspect(source: str, preset: str | None, run: str | None, settings: list[str]) -> list[str]:
    """The command that reads the data as `inspect` has."""
    command = ["learn", run] if run else ["train", preset] if preset else ["train"]
    return ["nmcil", *command, "--data", source, *(word for each in settings for word in ("--set", each))]


def after(command: str, result: Result) -> list[str]:
    """No words where nothing follows, or where the output has said what to mend."""
    match command:
        case _ if result.get("passed") is False:
            return []
        case "presets" | "demo":
            return ["nmcil", "train", "--data", "FOLDER"]
        case "targets":
            return ["nmcil", "profile", "--target", "cortex-m4"]
        case "train" | "learn" if result.get("last_accuracy", 0) is None:  # no sample to report on
            return ["nmcil", "export", result["run"]]
        case "train" | "learn":
            return ["nmcil", "report", *(result.get("runs") or [result["run"]])]
        case "forget" | "rename" | "undo":
            return ["nmcil", "eval", result["run"]]
        case "evaluate" | "predict" if _is_run(result["source"]):
            return ["nmcil", "export", result["source"]]
        case "listen" if _is_run(result["source"]):
            return _export_for(result["source"], "cortex-m4")
        case "report":
            return ["nmcil", "export", result["runs"][0]]
        case "export":
            return ["nmcil", "verify", result["files"][-1]["path"]]
        case "verify" if "host" in result["consumers"]:
            return ["make", "-C", result["file"]]
        case "verify" if result["run"]:
            return ["nmcil", "profile", result["run"]]
        case "profile" if _is_run(result["source"]):
            return _after_profile(result["source"], result.get("tasks", [result])[-1]["targets"])
        case "fit":
            return _export_for(result["run"], result["target"])
    return []


def _after_profile(run: str, estimates: Result) -> list[str]:
    """The export for a device that takes the network, or else a cheaper network."""
    usable = [name for name, each in estimates.items() if each["runs"] is not False]
    for name in usable:
        if name in _FORMATS and estimates[name]["fits"] is not False:
            return _export_for(run, name)
    target = ["--target", usable[0]] if usable else []
    return target and ["nmcil", "fit", run, *target, "--max-drop", "1", "--out", f"{run}-lean"]


def _export_for(run: str, target: str) -> list[str]:
    return ["nmcil", "export", run, "--format", _FORMATS.get(target, "nir")]


def _is_run(source: str) -> bool:
    return Path(source, "run.json").is_file()
