"""What `inspect` prints."""

from export.text import counted
from nmcil.show.text import Result, say, say_whole, short_path, show_notes, show_table

_CLASSES = 20


def show_inspect(result: Result, verbose: bool = False) -> None:
    """Loading has logged each warning already."""
    classes, samples = result["classes"], result["train_samples"] + result["test_samples"]
    say(f"{result['kind'].capitalize()}: {samples:,} in {counted(len(classes), 'class')}.", "bold")
    shown = len(classes) if verbose else _CLASSES
    rows = [[each["name"], f"{each['train']:,}", f"{each['test']:,}"] for each in classes[:shown]]
    if rest := classes[shown:]:
        rows.append(
            [f"{len(rest):,} more", *(f"{sum(each[key] for each in rest):,}" for key in ("train", "test"))]
        )
    show_table(["Class", "Training", "Test"], rows)
    low, high = result["range"]
    show_notes(
        [
            ("Source", short_path(result["source"])),
            ("Test samples", f"{result['test_samples']:,}: {result['split']}"),
            ("A sample", f"{'x'.join(map(str, result['shape']))}, with values from {low:.5g} to {high:.5g}"),
            *_preparation(result["input"]),
            *(("Note", note["text"]) for note in result["notes"] if not note["warning"]),
            *(("Affected", item) for note in result["notes"] if verbose for item in note["items"]),
        ]
    )
    if result["sheet"]:
        say_whole(f"Contact sheet: {result['sheet']}")


def _preparation(form: Result) -> list[tuple[str, str]]:
    notes = []
    if binning := form["binning"]:
        ways = {"time": "of equal time", "count": "of as many events"}
        way = ways.get(binning["by"]) or f"of {1000 * binning['bin_width']:g} ms"
        notes.append(
            ("Frames", f"{form['frames']} {way}, from a sensor of {'x'.join(map(str, form['sensor_size']))}")
        )
    if front_end := form["front_end"]:
        notes.append(("Sound", f"{front_end['bands']} bands at {front_end['rate']:,} Hz, levelled"))
    if form["channels"]:
        notes.append(("Channels", ", ".join(form["channels"])))
    if form["levels"]:
        notes.append(("16 bits", "{:,} is black and {:,} is white".format(*form["levels"])))
    return notes
