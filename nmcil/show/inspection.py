"""What `inspect` prints."""

from export.text import counted
from nmcil.show.text import Result, say, say_whole, short_path, show_notes, show_table

_CLASSES = 20


def show_inspect(result: Result, verbose: bool = False) -> None:
    """Loading has logged each warning already."""
    classes, samples = result["classes"], result["train_samples"] + result["test_samples"]
    kind = "Windows" if result["spans"] else result["kind"].capitalize()
    say(f"{kind}: {samples:,} in {counted(len(classes), 'class')}.", "bold")
    headings, counts = (
        ["Class", "Training", "Test"],
        {each["name"]: [each["train"], each["test"]] for each in classes},
    )
    if spans := result["spans"]:
        headings += ["Spans", "Seconds"]
        for name, own in counts.items():
            lengths = [span["end"] - span["start"] for span in spans if span["class"] == name]
            own += [len(lengths), round(sum(lengths))]
    rows = list(counts.items())
    if not verbose and (rest := rows[_CLASSES:]):
        rows[_CLASSES:] = [
            (f"{len(rest):,} more", list(map(sum, zip(*(own for _, own in rest), strict=True))))
        ]
    show_table(headings, [[name, *(f"{count:,}" for count in own)] for name, own in rows])
    low, high = result["range"]
    show_notes(
        [
            ("Source", short_path(result["source"])),
            (
                "Test samples",
                f"{result['test_samples']:,}: {result['split']}"
                if result["test_samples"]
                else result["split"],
            ),
            ("A sample", f"{'x'.join(map(str, result['shape']))}, with values from {low:.5g} to {high:.5g}"),
            *_preparation(result["input"]),
            *(("Note", note["text"]) for note in result["notes"] if not note["warning"]),
            *(("Affected", item) for note in result["notes"] if verbose for item in note["items"]),
        ]
    )
    if result["sheet"]:
        say_whole(f"{'Plot' if spans else 'Contact sheet'}: {result['sheet']}")
    elif spans:
        say("To plot the logs, add --sheet logs.png.")


def _preparation(form: Result) -> list[tuple[str, str]]:
    notes = []
    if binning := form["binning"]:
        ways = {"time": "of equal time", "count": "of as many events"}
        way = ways.get(binning["by"]) or f"of {1000 * binning['bin_width']:g} ms"
        notes.append(
            ("Frames", f"{form['frames']} {way}, from a sensor of {'x'.join(map(str, form['sensor_size']))}")
        )
    if front_end := form["front_end"]:
        how = "of Xylo's front end" if "chip" in front_end else f"at {front_end['rate']:,} Hz, levelled"
        notes.append(("Sound", f"{front_end['bands']} bands {how}"))
    if sensors := form["sensors"]:
        step = sensors["rows"] / sensors["rate"]
        notes.append(("Rate", f"{sensors['rate']:g} rows a second, in steps of {step:.2g} s"))
        notes.append(("A window", f"{form['frames'] * step:.3g} s"))
    if form["channels"]:
        notes.append(("Channels", ", ".join(form["channels"])))
    if form["levels"]:
        notes.append(("16 bits", "{:,} is black and {:,} is white".format(*form["levels"])))
    return notes
