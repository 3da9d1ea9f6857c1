"""What `listen` prints."""

from collections import Counter

from export.text import counted
from nmcil.show.text import Result, say, short_path, show_table


def show_listen(result: Result, verbose: bool = False) -> None:
    detections = result["detections"]
    if detections and detections[0]["input"] != "microphone":  # whose detections were shown as they came
        headings = ["Input", "Class", "Start", "End", "Familiarity"]
        rows = [
            [short_path(each["input"]), each["class"], *_times(each), f"{each['familiarity']:.2f}"]
            for each in detections
        ]
        shown = slice(None if verbose else -1)
        show_table(headings[shown], [row[shown] for row in rows], left=(0, 1))
    counts = Counter(each["class"] for each in detections).most_common()
    listed = ": " + ", ".join(f"{count:,} of {name}" for name, count in counts) if counts else ""
    say(f"{counted(len(detections), 'detection')} in {duration(result['seconds'])}{listed}.", "bold")


def show_detection(detection: Result) -> None:
    say(f"{_times(detection)[0]}  {detection['class']}")


def duration(seconds: float) -> str:
    return f"{seconds:.1f} seconds" if seconds < 120 else f"{seconds / 60:,.1f} minutes"


def _times(detection: Result) -> list[str]:
    """As minutes:seconds."""
    parts = (divmod(round(10 * detection[key]), 600) for key in ("start", "end"))
    return [f"{minutes}:{tenths / 10:04.1f}" for minutes, tenths in parts]
