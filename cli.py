"""The `nmcil` commands. Each parses its words, calls one function and prints the result."""

import io
import json
import logging
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import hw_sim
import nmcil
from nmcil.config.registry import BACKBONES, METHODS
from nmcil.errors import UnreachableBudget
from nmcil.show import DISPLAYS, next_steps
from nmcil.show.listening import show_detection
from nmcil.show.text import printable, warn


class Warnings(logging.Handler):
    """Tells each warning at once, and keeps it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.told: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.told:
            self.told.append(message)
            tell(f"Warning: {message}")


WARNINGS = Warnings()


class Commands(TyperGroup):
    """Ends bad input with one message and the exit code 2, and Ctrl-C with how to go on and 130."""

    def invoke(self, ctx: Any) -> Any:
        logging.getLogger("nmcil").addHandler(WARNINGS)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            tell(" ".join(["Stopped.", *interrupt.args]))
            raise typer.Exit(130) from None
        except BrokenPipeError:
            raise  # as under `| head`, which typer ends quietly
        except UnreachableBudget as error:
            tell(error.args[0])
            raise typer.Exit(1) from None
        except nmcil.InputError as error:
            tell(f"Error: {error.args[0]}")  # as written, with flags
        except OSError as error:
            tell(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        except MemoryError:
            tell("Error: There is not enough memory. Use fewer samples, or a smaller network.")
        finally:
            logging.getLogger("nmcil").removeHandler(WARNINGS)
            WARNINGS.told.clear()
        raise typer.Exit(2)


app = typer.Typer(
    cls=Commands,
    help="Teach a spiking network class by class, export it, and see what it costs on a device.",
    epilog="To see it all once, run: nmcil demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def names_in(folder: Path) -> Callable[[], list[str]]:
    """For the shell to complete. It reads the files' names, since loading them takes a second."""
    return lambda: sorted(file.stem for file in folder.glob("[!_]*.toml"))


PRESETS = names_in(Path(nmcil.__file__).parent / "config/presets")
TARGETS = names_in(Path(hw_sim.__file__).parent / "targets")
FORMATS = "nir", "onnx", "c", "speck", "xylo"

Text = str | None
Number = int | None
NEWEST = "By default the newest run under ./runs."
SOURCES = "a data set's name, a folder or an .npz file"

Json = Annotated[bool, Option("--json", help="Print everything, as one JSON object.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Print the detail too.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what nmcil wrote there.")]
Run = Annotated[Text, Argument(metavar="RUN", help=NEWEST)]
Out = Annotated[Text, Option(metavar="RUN", help="The run folder. By default a new one under ./runs.")]
Resume = Annotated[bool, Option("--resume", help="Go on with the run if it exists.")]
Device = Annotated[str, Option(metavar="D", help="auto, cpu, cuda or cuda:N.")]
Task = Annotated[Number, Option(metavar="N", help="The network after this task. By default the last.")]
Tasks = Annotated[
    Text, Option("--task", metavar="N|all", help="The network after this task. By default the last.")
]
TestData = Annotated[Text, Option(metavar="SRC", help=f"Test data: {SOURCES}. By default the run's.")]
Input = Annotated[
    Text, Option(metavar="X.npy", help="An array [samples, steps, ...], fed to the graph as it is.")
]
Dt = Annotated[float | None, Option(metavar="S", help="The time step of another framework's NIR file.")]
Reset = Annotated[
    Text,
    Option(
        metavar="zero|subtract",
        help="How the neurons of another framework's NIR file reset. snnTorch's subtract by default.",
        autocompletion=lambda: ["zero", "subtract"],
    ),
]
Method = Annotated[
    Text, Option(metavar="M", help=f"{', '.join(METHODS)}.", autocompletion=lambda: list(METHODS))
]
Epochs = Annotated[Number, Option(metavar="N", help="Epochs for each task.")]
Background = Annotated[Text, Option(metavar="SRC", help="Files or folders that hold none of the classes.")]
Sensitivity = Annotated[float | None, Option(metavar="S", help="From 0 to 1. Above 0.5, more is known.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other setting. May be repeated.")
]
Energy = Annotated[Text, Option(metavar="E", help="The budget for one sample, as in 50uJ.")]
Cores = Annotated[Number, Option(metavar="N", help="The budget in cores.")]
BinWidth = Annotated[Text, Option(metavar="TIME", help="Bin event recordings into frames of, say, 1ms.")]


def show_version(asked: bool) -> None:
    if asked:
        print(f"nmcil {nmcil.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=show_version, is_eager=True)
    ] = False,
) -> None:
    """Those that come before the command."""


@app.command()
def demo(
    out: Out = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    device: Device = "auto",
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Learn digits, add one, export, verify and run as C."""
    result = nmcil.demo(out, resume=resume, overwrite=overwrite, device=device)
    finish("demo", result, verbose, as_json)


@app.command()
def train(
    preset: Annotated[
        Text, Argument(metavar="PRESET|FILE.toml", help="See `nmcil presets`.", autocompletion=PRESETS)
    ] = None,
    data: Annotated[Text, Option(metavar="SRC", help=f"The data: {SOURCES}.")] = None,
    background: Background = None,
    out: Out = None,
    method: Method = None,
    backbone: Annotated[
        Text, Option(metavar="B", help=f"{', '.join(BACKBONES)}, timm:NAME, or a .nir or .onnx file.")
    ] = None,
    dt: Dt = None,
    reset: Reset = None,
    width: Annotated[Number, Option(metavar="W", help="The first layer's channels.")] = None,
    tasks: Annotated[Number, Option(metavar="N", help="Split the classes into this many tasks.")] = None,
    epochs: Epochs = None,
    memory: Annotated[Number, Option(metavar="N", help="Exemplars kept of the old classes.")] = None,
    seed: Annotated[Number, Option(metavar="N", help="The random seed.")] = None,
    no_augment: Annotated[bool, Option("--no-augment", help="Turn augmentation off.")] = False,
    device: Device = "auto",
    assignments: Assignments = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    seeds: Annotated[Number, Option(metavar="N", help="Train with N seeds, and summarise them.")] = None,
    bin_width: BinWidth = None,
    target: Annotated[
        Text, Option(metavar="T", help="The chip that the budget is for.", autocompletion=TARGETS)
    ] = None,
    energy: Energy = None,
    cores: Cores = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Learn a data set task by task. A folder gets the preset for its kind of data."""
    flags = {"data": data, "method": method, "backbone": backbone, "width": width, "tasks": tasks}
    flags |= {"epochs": epochs, "memory": memory, "seed": seed, "augment": False if no_augment else None}
    flags |= {
        "background": background,
        "bin_width": bin_width,
        "target": target,
        "energy": energy,
        "cores": cores,
    }
    settings = settings_from({**flags, "dt": dt, "reset": reset}, assignments)
    result = nmcil.train(
        preset, out=out, seeds=seeds, resume=resume, overwrite=overwrite, device=device, **settings
    )
    finish("train", result, verbose, as_json)


@app.command()
def learn(
    run: Run = None,
    data: Annotated[
        Text, Option(metavar="SRC", help=f"The new classes: {SOURCES}, or one class's folder.")
    ] = None,
    table: Annotated[Text, Option(metavar="FILE", help="A device's saved table, in place of --data.")] = None,
    background: Background = None,
    update: Annotated[bool, Option("--update", help="Take known classes as more samples of them.")] = False,
    method: Method = None,
    epochs: Epochs = None,
    assignments: Assignments = None,
    device: Device = "auto",
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Add new classes to a run, as one more task. Settings hold for this task alone."""
    settings = settings_from({"method": method, "epochs": epochs, "background": background}, assignments)
    result = nmcil.learn(named(run), data, table=table, update=update, device=device, **settings)
    finish("learn", result, verbose, as_json)


@app.command()
def forget(
    run: Annotated[str, Argument(metavar="RUN")],
    classes: Annotated[list[str], Argument(metavar="CLASS...")],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Take classes out of a run, and erase their samples. This cannot be undone."""
    if sys.stdin.isatty() and not yes:
        question = f"Erase {', '.join(classes)} from {run}? This cannot be undone."
        typer.confirm(printable(question), abort=True, err=True)
    finish("forget", nmcil.forget(run, *classes), verbose, as_json)


@app.command()
def rename(
    run: Annotated[str, Argument(metavar="RUN")],
    old: Annotated[str, Argument(metavar="OLD")],
    new: Annotated[str, Argument(metavar="NEW")],
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Give a class another name."""
    finish("rename", nmcil.rename(run, old, new), verbose, as_json)


@app.command()
def undo(
    run: Annotated[str, Argument(metavar="RUN")], verbose: Verbose = False, as_json: Json = False
) -> None:
    """Take back the last learn or rename."""
    finish("undo", nmcil.undo(run), verbose, as_json)


@app.command()
def inspect(
    source: Annotated[str, Argument(metavar="SRC", help=f"The data: {SOURCES}.")],
    preset: Annotated[
        Text, Option(metavar="P", help="Read it as this preset or settings file would.")
    ] = None,
    run: Annotated[
        Text, Option("--run", metavar="RUN", help="Read it as `learn` would for this run.")
    ] = None,
    sheet: Annotated[Text, Option(metavar="FILE.png", help="Draw samples as the network sees them.")] = None,
    bin_width: BinWidth = None,
    assignments: Assignments = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Show how data is understood, before any training."""
    settings = settings_from({"bin_width": bin_width}, assignments)
    result = nmcil.inspect(source, preset=preset, run=run, sheet=sheet, **settings)
    given = list(assignments or [])
    if bin_width:
        given.append(f"bin_width={bin_width}")
    following = next_steps.after_inspect(source, preset, run, given)
    finish("inspect", result, verbose, as_json, following)


@app.command("eval")
def evaluate(
    source: Annotated[Text, Argument(metavar="RUN|FILE", help=NEWEST)] = None,
    data: TestData = None,
    background: Background = None,
    sensitivity: Sensitivity = None,
    task: Task = None,
    dt: Dt = None,
    reset: Reset = None,
    bin_width: BinWidth = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Measure accuracy by class, and list the confusions and the mistakes."""
    result = nmcil.evaluate(
        named(source),
        data,
        background=background,
        sensitivity=sensitivity,
        task=task,
        dt=dt,
        reset=reset,
        bin_width=bin_width,
    )
    finish("evaluate", result, verbose, as_json)


@app.command()
def predict(
    source: Annotated[str, Argument(metavar="RUN|FILE", help="A run, an export or a NIR file.")],
    inputs: Annotated[list[str], Argument(metavar="INPUT", help="Images, recordings, arrays or folders.")],
    sensitivity: Sensitivity = None,
    task: Task = None,
    dt: Dt = None,
    reset: Reset = None,
    bin_width: BinWidth = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Name the nearest class of each input, and say whether it is known."""
    result = nmcil.predict(
        source, inputs, sensitivity=sensitivity, task=task, dt=dt, reset=reset, bin_width=bin_width
    )
    finish("predict", result, verbose, as_json)


@app.command()
def listen(
    source: Annotated[str, Argument(metavar="RUN|FILE", help="A run or an export.")],
    recordings: Annotated[
        list[str] | None, Argument(metavar="RECORDING...", help="Sounds or sensor logs, or folders of them.")
    ] = None,
    microphone: Annotated[bool, Option("--microphone", help="Listen live, until Ctrl-C.")] = False,
    sensitivity: Sensitivity = None,
    task: Task = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Find the classes in an unbroken stream, as a device would."""
    live = show_detection if microphone and not as_json else None
    result = nmcil.listen(
        source, recordings, microphone=microphone, sensitivity=sensitivity, task=task, on_detection=live
    )
    finish("listen", result, verbose, as_json)


@app.command("export")
def export(
    run: Annotated[Text, Argument(metavar="RUN|FILE", help=NEWEST)] = None,
    format: Annotated[
        Text,
        Option(
            metavar="|".join(FORMATS),
            help="By default the suffix of --out, the run's chip, or nir, or onnx where nir cannot hold it.",
            autocompletion=lambda: list(FORMATS),
        ),
    ] = None,
    task: Tasks = None,
    out: Annotated[Text, Option(metavar="PATH", help="A file or a folder. By default RUN/exports.")] = None,
    data: Annotated[
        Text,
        Option(metavar="SRC", help="Turn an ordinary ONNX network into spikes, calibrated on this data."),
    ] = None,
    max_spikes: Annotated[
        Number, Option(metavar="N", help="The most that a neuron then fires. By default 255.")
    ] = None,
    image_size: Annotated[
        Number, Option(metavar="N", help="The side of its pictures, if it takes any.")
    ] = None,
    name: Annotated[
        Text,
        Option("--name", metavar="NAME", help="For C: what its symbols and its CMake target are called."),
    ] = None,
    bits: Annotated[Number, Option(metavar="N", help="Round the weights to integers of N bits.")] = None,
    plain: Annotated[bool, Option("--plain", help="NIR without the links that only Norse needs.")] = False,
    sinabs: Annotated[
        bool, Option("--sinabs", help="NIR as Sinabs reads it, and no other framework.")
    ] = False,
    streaming: Annotated[bool, Option("--streaming", help="ONNX of one step, with its state.")] = False,
    known: Annotated[bool, Option("--known", help="ONNX with the outputs known and familiarity.")] = False,
    sensitivity: Sensitivity = None,
    dt: Dt = None,
    reset: Reset = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an earlier export, unless someone has changed it.")
    ] = False,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Write a task's network, or another framework's, for a framework or a device."""
    variant: dict[str, Any] = {
        "data": data,
        "max_spikes": max_spikes,
        "image_size": image_size,
        "name": name,
        "bits": bits,
        "plain": plain,
        "sinabs": sinabs,
        "streaming": streaming,
        "known": known,
    }
    result = nmcil.export(
        named(run),
        format,
        task=task,
        out=out,
        dt=dt,
        reset=reset,
        overwrite=overwrite,
        sensitivity=sensitivity,
        **variant,
    )
    finish("export", result, verbose, as_json)


@app.command()
def verify(
    file: Annotated[str, Argument(metavar="FILE|FOLDER", help="An export, or any NIR or ONNX file.")],
    run: Annotated[
        Text, Option("--run", metavar="RUN", help="The run to compare with. By default it is looked for.")
    ] = None,
    data: TestData = None,
    input: Input = None,
    samples: Annotated[int, Option(metavar="N", help="Use at most N samples.")] = 1000,
    dt: Dt = None,
    reset: Reset = None,
    bin_width: BinWidth = None,
    trust: Annotated[
        bool, Option("--trust", help="Build and run a folder of C even if nmcil would not write that code.")
    ] = False,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Run a file in every framework that reads it, and compare."""
    result = nmcil.verify(
        file,
        run,
        data=data,
        input=input,
        samples=samples,
        dt=dt,
        reset=reset,
        bin_width=bin_width,
        trust=trust,
    )
    finish("verify", result, verbose, as_json)


@app.command()
def profile(
    source: Annotated[Text, Argument(metavar="RUN|FILE", help=NEWEST)] = None,
    task: Tasks = None,
    targets: Annotated[
        list[str] | None,
        Option(
            "--target",
            metavar="T",
            help="One of `nmcil targets`, or a .toml file. May be repeated.",
            autocompletion=TARGETS,
        ),
    ] = None,
    data: TestData = None,
    input: Input = None,
    events: Annotated[bool, Option("--events", help="Count the floats of --input as spikes.")] = False,
    samples: Annotated[Number, Option(metavar="N", help="Use at most N samples. By default all.")] = None,
    dt: Dt = None,
    reset: Reset = None,
    bin_width: BinWidth = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Count spikes, and estimate energy and fit on chips."""
    result = nmcil.profile(
        named(source),
        task=task,
        targets=targets or (),
        data=data,
        input=input,
        events=events,
        samples=samples,
        dt=dt,
        reset=reset,
        bin_width=bin_width,
    )
    finish("profile", result, verbose, as_json)


@app.command()
def fit(
    target: Annotated[
        str, Option(metavar="T", help="One of `nmcil targets`, or a .toml file.", autocompletion=TARGETS)
    ],
    out: Annotated[str, Option(metavar="RUN2", help="The new run's folder.")],
    run: Run = None,
    energy: Energy = None,
    cores: Cores = None,
    flash: Annotated[Text, Option(metavar="SIZE", help="The budget on cortex-m4, as in 256kB.")] = None,
    ram: Annotated[Text, Option(metavar="SIZE", help="The budget on cortex-m4, as in 64kB.")] = None,
    instructions: Annotated[Text, Option(metavar="N", help="The budget for one sample, as in 5M.")] = None,
    max_drop: Annotated[float | None, Option(metavar="POINTS", help="The accuracy that may be lost.")] = None,
    effort: Annotated[float | None, Option(metavar="X", help="Train X times as long after each cut.")] = None,
    minutes: Annotated[float | None, Option(metavar="N", help="Take the best found in this time.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a search that was stopped.")] = False,
    no_earlier_data: Annotated[
        bool, Option("--no-earlier-data", help="Of earlier tasks, relearn on the exemplars alone.")
    ] = False,
    device: Device = "auto",
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Compress a run's last network to a budget, as a new run."""
    budget: dict[str, Any] = {"energy": energy, "cores": cores, "max_drop": max_drop}
    budget |= {"flash": flash, "ram": ram, "instructions": instructions}
    search: dict[str, Any] = {"effort": effort, "minutes": minutes, "earlier_data": not no_earlier_data}
    result = nmcil.fit(named(run), target=target, out=out, resume=resume, device=device, **budget, **search)
    finish("fit", result, verbose, as_json)


@app.command()
def report(
    runs: Annotated[list[str] | None, Argument(metavar="RUN...", help=NEWEST)] = None,
    out: Annotated[Text, Option(metavar="FILE.html", help="By default in the first run's folder.")] = None,
    target: Annotated[
        Text,
        Option(metavar="T", help="The device. By default one that suits the run.", autocompletion=TARGETS),
    ] = None,
    recording: Annotated[
        Text, Option(metavar="FILE", help="A sound or a log to draw, with its detections.")
    ] = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Write one offline HTML page about one run or several."""
    result = nmcil.report(*runs or [named(None)], out=out, target=target, recording=recording)
    finish("report", result, verbose, as_json)


@app.command()
def presets(verbose: Verbose = False, as_json: Json = False) -> None:
    """List the ready-made experiments."""
    finish("presets", nmcil.presets(), verbose, as_json)


@app.command()
def targets(verbose: Verbose = False, as_json: Json = False) -> None:
    """List the chips that a network can be priced on."""
    finish("targets", nmcil.targets(), verbose, as_json)


def settings_from(flags: dict[str, Any], assignments: list[str] | None) -> dict[str, Any]:
    from nmcil.config.resolve import merge_settings  # here, since pydantic would slow --help

    return merge_settings(flags, assignments or [])


def named(run: str | None) -> str:
    """The run that was named, or else the newest, and then the user is told which."""
    if run is None:
        run = str(nmcil.Run().path)
        tell(f"Using the newest run, {run}")
    return run


def finish(
    command: str, result: Mapping[str, Any], verbose: bool, as_json: bool, following: list[str] | None = None
) -> None:
    """Prints the result, any warning, and the likely next command. Unless it has `passed`, the exit code is 1."""
    if leads() and as_json:
        print(json.dumps(result, indent=2))
    elif leads():
        DISPLAYS[command](result, verbose)
        if command in ("train", "learn", "inspect"):  # by now, what was told of the data is out of sight
            for warning in WARNINGS.told:
                warn(warning)
        next_steps.show_next(following or next_steps.after(command, result))
    if result.get("passed") is False:
        raise typer.Exit(1)


def tell(message: str) -> None:
    """Under torchrun, the other processes tell only their errors, which may be theirs alone."""
    if leads():
        print(printable(message), file=sys.stderr)
    elif message.startswith("Error"):
        print(printable(f"Process {os.environ['RANK']}: {message}"), file=sys.stderr)


def leads() -> bool:
    """Under torchrun, only the first process prints."""
    return os.environ.get("RANK", "0") == "0"


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name in any script, on any terminal
    app(arguments, prog_name="nmcil")


if __name__ == "__main__":
    main()
