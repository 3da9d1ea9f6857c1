"""The figures of docs/motion.md, on people who were left out. Runs are kept under --out, and never repeated."""

import argparse
import contextlib
import itertools
import shutil
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import nmcil
from benchmarks.measure import print_table
from benchmarks.motion import hands, hapt
from benchmarks.motion.hapt import LASTING, RATE, by_row, overlapping
from export.backends.c.running import Board, Host, Lesson
from nmcil import InputError
from nmcil.data import DataOptions, load_test_data, read_pieces
from nmcil.data.sources import read_source

TAUGHT_SECONDS = 30


def trained(options, name, keep=lambda activity: True, logs=None, **settings):
    data = options.out / f"{logs or name}-logs"
    if not data.exists():
        hapt.split(data, options.tested, keep)
    out = options.out / f"{name}-{options.seed}"
    return nmcil.train("motion", data=data, out=out, seed=options.seed, resume=True, quiet=True, **settings)


def exported(run):
    if not (folder := run.path / "network").exists():
        nmcil.export(run, "c", out=folder)
    return folder


def shares(truth, answers):
    """Right among the windows of lasting activities, and among those of transitions."""
    lasts = np.isin(truth, LASTING)
    return [f"{100 * (truth == answers)[rows].mean():.1f}" for rows in (lasts, ~lasts)]


def window_accuracy(run, logs):
    samples, names, _ = load_test_data(logs, like=run.input)
    answers = [each["class"] for each in nmcil.predict(run, samples.x)["predictions"]]
    return shares(np.array(names)[samples.y], np.array(answers))


def statistics(windows):
    """Of each channel and of each sensor's magnitude, with the correlations of the channels."""
    x = np.stack([window.values for window in windows])
    x = np.dstack([x, *(np.linalg.norm(part, axis=2) for part in np.split(x, 2, axis=2))])
    centred = (x - x.mean(1, keepdims=True)) / (x.std(1, keepdims=True) + 1e-9)
    correlations = (centred.swapaxes(1, 2) @ centred)[:, *np.triu_indices(6, 1)]
    spectrum = np.add.reduceat(abs(np.fft.rfft(centred, axis=1)) ** 2, [1, 4, 8, 16, 32], axis=1)
    parts = [
        x.mean(1),
        x.std(1),
        *np.quantile(x, [0, 0.25, 0.75, 1], axis=1),
        abs(np.diff(x, axis=1)).mean(1),
    ]
    return np.hstack([*parts, correlations, spectrum.reshape(len(x), -1)])


def windows(options):
    run, logs = trained(options, "all"), options.out / "all-logs"
    source = read_source(logs, False, DataOptions(encoding="stream"), None)
    forest = RandomForestClassifier(200, random_state=options.seed).fit(
        statistics(source.train.x), source.train.y
    )
    names = np.array(source.class_names)
    rows = [
        ["motion", *window_accuracy(run, logs)],
        ["Random forest", *shares(names[source.test.y], names[forest.predict(statistics(source.test.x))])],
    ]
    for rewrite in hapt.faster, hapt.stamped, hapt.reordered:
        for file in hapt.recordings(options.tested):
            hapt.write(options.out / rewrite.__name__ / file.name, *rewrite(*hapt.rows_of(file)))
        rows.append([rewrite.__name__, *window_accuracy(run, options.out / rewrite.__name__)])
    print_table(["Windows", "Lasting", "Transitions"], rows)


def tasks(options):
    run = trained(options, "tasks", logs="all", tasks=4)
    print_table(
        ["Windows", "Lasting", "Transitions"],
        [["Four tasks", *window_accuracy(run, options.out / "all-logs")]],
    )


def listened(run, log):
    return [(each["class"], each["start"], each["end"]) for each in nmcil.listen(run, log)["detections"]]


def heard(run, options):
    """Each test recording, and the spans that `listen` finds in it."""
    for piece in read_pieces(hapt.recordings(options.tested), run.input):
        yield piece, listened(run, piece.name)


def spans(options):
    pairs = list(heard(trained(options, "all"), options))
    truth, answers = (
        np.concatenate([by_row(found if own else piece.spans, len(piece.readings)) for piece, found in pairs])
        for own in (False, True)
    )
    lasts = np.isin(truth, LASTING)
    figures = [(answers == truth)[lasts], (answers == "")[lasts], (answers == "")[truth == ""]]
    headings = ["Lasting time: right", "Lasting time: nothing", "Unlabelled time: nothing"]
    for kind, is_kind in (
        ("Lasting", LASTING.__contains__),
        ("Transition", lambda label: label not in LASTING),
    ):
        headings.append(f"{kind} spans found")
        figures.append([hit for piece, found in pairs for hit in hits(piece.spans, found, is_kind)])
    print_table(headings, [[f"{100 * np.mean(each):.1f}" for each in figures]])


def hits(spans, found, is_wanted):
    return [
        span[0] in [other[0] for other in overlapping(span, found)] for span in spans if is_wanted(span[0])
    ]


def gestures(options):
    """Only the transitions are labelled, so that they are gestures in a stream of other things."""
    run = trained(options, "gestures", hapt.TRANSITIONS.__contains__)
    right, touched, false, seconds = [], [], 0, 0
    for piece, found in heard(run, options):
        made = [span for span in piece.spans if span[0] not in LASTING]
        right += hits(made, found, bool)
        touched += [bool(overlapping(span, found)) for span in made]
        false += sum(not overlapping(span, made) for span in found)
        seconds += len(piece.readings) / RATE
    figures = [100 * np.mean(touched), 100 * np.mean(right), false * 3600 / seconds]
    print_table(
        ["Gestures noticed", "Named rightly", "False alarms an hour"], [[f"{each:.1f}" for each in figures]]
    )


def taught(host, run, lesson, name, readings):
    """The spans that the C finds in the readings, before and after it is taught the lesson that precedes them."""
    names, step, seconds = [*run.class_names(), name], run.input.step_seconds, len(lesson) / RATE
    for lessons in [], [Lesson(0, name, int(seconds))]:
        with (
            contextlib.suppress(InputError) if lessons else contextlib.nullcontext()
        ):  # it may find no gesture
            found = host.listen(np.concatenate([lesson, readings]), lessons).detections
        spans = [
            (names[each.label], each.start * step - seconds, each.end * step - seconds) for each in found
        ]
        yield [span for span in spans if span[2] > 0]


def both_ways(run, options):
    """Each wearer's two recordings, in both orders. The phone was put on anew between them."""
    for wearer in sorted(set(map(hapt.person, hapt.recordings(options.tested)))):
        yield from itertools.permutations(read_pieces(hapt.recordings({wearer})[:2], run.input))


def teaching(options):
    """Each wearer teaches the C with the activity's rows from one recording, and is tested on the other."""
    rows = []
    for activity in options.activity or LASTING:
        run = trained(options, f"without-{activity}", activity.__ne__)
        host, results = Host(exported(run)), []
        for first, second in both_ways(run, options):
            lesson = first.readings[by_row(first.spans, len(first.readings)) == activity]
            found = taught(host, run, lesson[: TAUGHT_SECONDS * RATE], activity, second.readings)
            results.append([by_row(spans, len(second.readings)) for spans in (second.spans, *found)])
        truth, before, after = np.hstack(results)
        own, others = truth == activity, np.isin(truth, LASTING) & (truth != activity)
        figures = [
            (before == "")[own],
            (after == truth)[own],
            (before == truth)[others],
            (after == truth)[others],
        ]
        rows.append([activity, *(f"{100 * each.mean():.1f}" for each in figures)])
    print_table(["Left out", "Unknown before", "Right after", "Others before", "Others after"], rows)


def gesture_figures(trials, trained_names):
    """From each trial's new gesture, its true spans, and the spans that were found before and after teaching."""
    figures = [[], [], [], []]
    for name, made, before, after in trials:
        figures[0] += hits(made, after, name.__eq__)
        figures[1] += hits(made, before, trained_names.__contains__)
        figures[2] += hits(made, after, trained_names.__contains__)
        figures[3] += hits([(name, *span[1:]) for span in made if span[0] != name], after, bool)
    return [f"{100 * np.mean(each):.1f}" for each in figures]


def new_gestures(options):
    """Made-up gestures, taught by making each five times; and transitions, taught by the one that a recording has."""
    known, first = list(hands.GESTURES)[:4], 100 if options.validation else 200
    if not (takes := options.out / "hands-logs").exists():
        hands.write_takes(takes, [hands.Hand(seed) for seed in range(6)], known, 5)
    run = trained(options, "hands")
    host, readings, on_device, on_host = Host(exported(run)), run.input.sensors.readings, [], []
    for index, name in enumerate(2 * [name for name in hands.GESTURES if name not in known]):
        hand, folder = hands.Hand(first + index), options.out / f"hand-{index}"
        rows, made = hand.log(hand.random.permutation(4 * [*hands.GESTURES, "fidget"]).tolist(), (2, 4))
        before, after = taught(host, run, readings(hand.log(5 * [name], (1, 2))[0]), name, readings(rows))
        on_device.append((name, made, before, after))
        copy = shutil.copytree(run.path, folder / "run")
        learnt = nmcil.learn(copy, hands.write_takes(folder / "takes", [hand], [name], 5), quiet=True)
        on_host.append((name, made, before, listened(learnt, hands.write(folder / "day.csv", rows))))
        shutil.rmtree(folder)
    rows = [
        ["Made up, in C", *gesture_figures(on_device, known)],
        ["With learn", *gesture_figures(on_host, known)],
    ]

    known, later = hapt.TRANSITIONS[::2], hapt.TRANSITIONS[1::2]
    run = trained(options, "some-gestures", known.__contains__)
    host, trials = Host(exported(run)), []
    for first, second in both_ways(run, options):
        for name, start, end in (span for span in first.spans if span[0] in later):
            lesson = first.readings[max(round((start - 3) * RATE), 0) : round((end + 4) * RATE)]
            trials.append((name, second.spans, *taught(host, run, lesson, name, second.readings)))
    rows.append(["Transitions, in C", *gesture_figures(trials, known)])
    print_table(["", "New found", "Trained before", "Trained after", "Other spans taken for the new"], rows)


def firmware(options):
    """The cost is higher once a class has been taught, so it is also measured with one, and with a full table."""
    rows = []
    for run in trained(options, "all"), trained(options, "gestures", hapt.TRANSITIONS.__contains__):
        (piece,) = read_pieces(hapt.recordings(options.tested)[:1], run.input)
        board, step, names = Board(exported(run)), run.input.step_seconds, run.class_names()
        plain, lessons = (
            board.listen(piece.readings),
            [Lesson(1000 * each, str(each), 19) for each in range(8)],
        )
        counts = [plain.instructions]
        for some in lessons[:1], lessons:
            once, twice = (board.listen(np.tile(piece.readings, (times, 1)), some) for times in (1, 2))
            counts.append(twice.instructions - once.instructions)
        costs = (f"{each.sum() * RATE / len(piece.readings):,.0f}" for each in counts)
        found = [(names[d.label], round(d.start * step, 3), round(d.end * step, 3)) for d in plain.detections]
        is_same = found == listened(run, piece.name)
        rows.append([run.path.name, *costs, plain.flash_bytes, plain.ram_bytes, len(found), is_same])
    headings = ["Instructions a second", "One taught", "Eight", "Flash", "RAM", "Detections", "As in Python"]
    print_table(["", *headings], rows)


if __name__ == "__main__":
    studies = {
        each.__name__: each for each in (windows, tasks, spans, gestures, teaching, new_gestures, firmware)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=studies, metavar="|".join(studies))
    parser.add_argument("--out", type=Path, default=Path("runs/studies/motion"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--activity", action="append", choices=LASTING, help="teach only this one")
    parser.add_argument(
        "--validation", action="store_true", help="test on training people, to choose settings"
    )
    options = parser.parse_args()
    options.tested = hapt.TUNED_ON if options.validation else hapt.TESTED
    options.out /= "validation" if options.validation else "test"
    for name in options.studies:
        studies[name](options)
