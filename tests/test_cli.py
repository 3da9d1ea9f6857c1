import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nir
import numpy as np
import pytest
from sklearn.datasets import load_digits
from support.networks import backbones, image_format, random_network, save_run

import cli
import nmcil as api
from export.wording import quantity
from nmcil import Run, __version__
from nmcil.show.text import console

TINY = ["--backbone", "mlp", "--width", "32", "--epochs", "2", "--set", "stage2_epochs=2"]
NAMES = ["../x", "<b>", "[red]", "=1+1", "a\x1b[31m\nb", ":smile:", "猫"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(console, "width", 80)


@pytest.fixture
def nmcil(capsys):
    """Runs a command in this process, checks its exit code, and gives what it printed."""

    def call(*words, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.main([str(word) for word in words])
        printed = capsys.readouterr()
        assert ended.value.code == code, printed
        return json.loads(printed.out) if "--json" in words and code < 2 else printed

    return call


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("cli") / "run"
    api.train(out=out, backbone="mlp", width=32, epochs=2, stage2_epochs=2, tasks=2, quiet=True)
    for format in ("nir", "onnx"):
        api.export(out, format)
    return out


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained, "runs/tiny"))


def save_digits(file, digits):
    images, labels = load_digits().images, load_digits().target
    kept = np.isin(labels, digits)
    np.savez(file, x_train=images[kept], y_train=labels[kept])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cli", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "verify" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "numba", "pydantic", "nir", "onnx"}


def test_train_takes_flags_and_settings(nmcil):
    result = nmcil(
        "train", *TINY, "--tasks", "2", "--method", "er", "--seed", "3", "--set", "time-steps=2", "--json"
    )
    settings = json.loads(Path(result["run"], "run.json").read_text())["settings"]
    assert [settings[key] for key in ("method", "seed", "time_steps", "width")] == ["er", 3, 2, 32]
    assert len(result["accuracy_matrix"]) == 2


def test_seeds_are_summarised(nmcil):
    words = "train", *TINY, "--tasks", "1", "--seeds", "2", "--out", "set"
    assert "Deviation" in nmcil(*words).out
    summary = nmcil(*words, "--resume", "--json")
    assert summary == json.loads(Path("set/summary.json").read_text())
    assert summary["runs"] == ["set/seed-0", "set/seed-1"]


def test_learn_shows_accuracy_and_energy_before_and_after(nmcil):
    for name, digits in {"old": [0, 1, 2], "new": [3, 4], "newer": [5]}.items():
        save_digits(name, digits)
    trained = nmcil("train", *TINY, "--data", "old.npz", "--out", "run", "--json")
    result = nmcil("learn", "run", "--data", "new.npz", "--json")
    before, after = result["before"], result["after"]
    assert (before["accuracy"], after["accuracy"]) == (trained["last_accuracy"], result["last_accuracy"])
    assert (before["classes"], after["classes"]) == (3, 5)
    assert 0 < before["energy_j"] < after["energy_j"]
    printed = nmcil("learn", "run", "--data", "newer.npz").out
    nmcil("undo", "run")
    again = nmcil("learn", "run", "--data", "newer.npz", "--json")
    energies = [quantity(again[side]["energy_j"], "J") for side in ("before", "after")]
    assert f"Energy on loihi {' '.join(energies)}" in " ".join(printed.split())


def test_a_budget_reaches_training_and_learning(nmcil, monkeypatch):
    seen = []

    def keep_within_budget(settings):
        return lambda learnt, task, *_: seen.append((settings.energy, task.number)) or learnt

    for command in ("train", "learn"):
        monkeypatch.setattr(f"nmcil.api.{command}.keep_within_budget", keep_within_budget)
    save_digits("old", [0, 1])
    save_digits("new", [2])
    nmcil("train", *TINY, "--data", "old.npz", "--out", "run", "--target", "loihi", "--energy", "50 µJ")
    nmcil("learn", "run", "--data", "new.npz")
    assert seen == [("50 µJ", 1), ("50 µJ", 2)]


def test_ctrl_c_says_how_to_go_on(nmcil, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("nmcil.training.trainer.Trainer.learn", interrupt)
    assert "--out run --resume" in nmcil("train", *TINY, "--out", "run", code=130).err


def test_the_other_processes_print_only_their_errors(nmcil, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert nmcil("targets") == ("", "")
    assert nmcil("train", "no-such-preset", code=2).err.startswith("Process 1: Error: Unknown preset")


def test_train_runs_under_torchrun():
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "cli"]
    words = ["train", *TINY, "--tasks", "1", "--device", "cpu", "--out", "run", "--json"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run([*launch, *words], capture_output=True, text=True, env=os.environ | loopback)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["run"] == "run"


def test_the_demo_tells_a_short_story(nmcil):
    printed = nmcil("demo").out
    assert len(printed.splitlines()) <= 35
    assert "Verified in 4 consumers" in printed
    assert "bit for bit: host" in printed or not shutil.which("cc")
    assert printed.splitlines()[-1].startswith("Next: nmcil train")
    result = nmcil("demo", "--resume", "--json")
    # Another processor's rounding may cost a test digit or two, each of which is about 0.3 points.
    assert result["learn"]["after"]["accuracy"] >= 95.5
    assert result["learn"]["tasks"][-1]["old_accuracy"] >= result["learn"]["before"]["accuracy"] - 0.7
    estimate = result["profile"]["targets"]["cmos45"]
    baselines = {each["name"]: each["energy_j"] for each in estimate["non_spiking"]["baselines"]}
    assert estimate["energy_j"] < baselines["int8"]


def test_the_command_runs_our_code_beside_a_users_modules_of_the_same_names():
    for name in ("cli", "export", "hw_sim"):
        Path(f"{name}.py").write_text("raise SystemExit('not ours')")
    done = subprocess.run([sys.executable, "-m", "nmcil", "--version"], capture_output=True, text=True)
    assert done.stdout == f"nmcil {__version__}\n", done.stderr


def test_overwriting_replaces_a_run_only_once_there_is_another(nmcil, run):
    before = contents(run)
    nmcil("train", "--data", "missing.npz", "--out", run, "--overwrite", code=2)
    assert contents(run) == before
    (run / "notes.txt").write_text("mine")
    assert len(nmcil("train", *TINY, "--tasks", "1", "--out", run, "--overwrite", "--json")["tasks"]) == 1
    assert [path.name for path in run.parent.iterdir()] == [run.name]
    assert (run / "notes.txt").read_text() == "mine"


def test_python_callers_get_public_names_arguments_and_notebook_displays(run):
    assert {"train", "verify"} <= set(dir(api))
    with pytest.raises(ValueError, match=r"resume=True .* overwrite=True"):
        api.train(out=run)
    result = api.evaluate(run)
    assert f"Accuracy: {result['accuracy']:.1f}%" in result._repr_html_()
    assert json.loads(json.dumps(result))["accuracy"] == result["accuracy"]


def test_float_spikes_are_events_when_said_to_be(nmcil, run):
    spikes = np.random.default_rng(0).random((3, 4, 1, 8, 8)) < 0.2
    np.save("floats.npy", np.float32(spikes))
    np.save("whole.npy", np.uint8(spikes))
    file = run / "exports/task-2.nir"
    as_floats = nmcil("profile", file, "--input", "floats.npy", "--json")
    assert as_floats["per_sample"]["macs"] > 0
    assert "--events" in as_floats["warnings"][-1]
    told = nmcil("profile", file, "--input", "floats.npy", "--events", "--json")["per_sample"]
    assert told == nmcil("profile", file, "--input", "whole.npy", "--json")["per_sample"]
    assert told["macs"] == 0


@pytest.mark.parametrize(
    ("words", "key", "text"),
    [
        (["eval"], "confusions", "Taken for"),
        (["predict", "runs/tiny", "x.npy"], "predictions", "x.npy[1]"),
        (["export", "--bits", "8", "--task", "all"], "files", "before rounding"),
        (["verify", "runs/tiny/exports/task-2.nir"], "consumers", "the network of runs/tiny after task 2"),
        (["profile", "--target", "loihi", "--target", "xylo", "-v"], "per_sample", "Leaves out"),
        (["profile", "runs/tiny", "--task", "all"], "tasks", "task by task"),
        (["presets"], "digits", "alade-mnist"),
        (["targets"], "loihi", "speck"),
    ],
)
def test_each_command_prints_tables_or_one_json_object(nmcil, run, words, key, text):
    np.save("x.npy", load_digits().images[:2])
    assert nmcil(*words, "--json")[key]
    printed = nmcil(*words).out
    assert text in printed
    assert max(map(len, printed.splitlines())) <= 80


def test_a_missing_run_means_the_newest(nmcil, run):
    assert nmcil("eval").err == "Using the newest run, runs/tiny\n"


def test_a_changed_weight_gives_exit_code_1(nmcil, run):
    file = run / "exports/task-2.nir"
    graph = nir.read(file)
    graph.nodes["02_e1_dense1"].weight[0, 0] += 1e-6
    nir.write(file, graph)
    assert "02_e1_dense1" in nmcil("verify", file, code=1).out
    assert nmcil("verify", file, "--json", code=1)["passed"] is False


def test_class_names_stay_text(nmcil):
    form = image_format((4,))
    network = random_network(backbones("mlp", form, width=32), form, classes=len(NAMES))
    save_run(Path("[bold]run"), network, form, NAMES)
    np.savez("x.npz", x_test=np.zeros((len(NAMES), 4)), y_test=np.arange(len(NAMES)), class_names=NAMES)
    for format in ("nir", "onnx"):
        nmcil("export", "[bold]run", "--format", format)
        file = f"[bold]run/exports/task-1.{format}"
        assert [each["name"] for each in nmcil("eval", file, "--data", "x.npz", "--json")["classes"]] == NAMES
        printed = nmcil("eval", file, "--data", "x.npz").out
        assert all(text in printed for text in [file, *NAMES[:4], r"a\x1b[31m\nb", *NAMES[5:]])
    assert "\x1b" not in printed + nmcil("eval", NAMES[4], code=2).err
    assert sorted(path.name for path in Path().iterdir()) == ["[bold]run", "x.npz"]


def edit_nir(edit):
    graph = nir.read("runs/tiny/exports/task-2.nir")
    edit(graph)
    nir.write("bad.nir", graph)


def cut(source, target):
    content = Path(source).read_bytes()
    Path(target).write_bytes(content[: len(content) // 2])


DAMAGE = {
    "cut nir": lambda: cut("runs/tiny/exports/task-2.nir", "bad.nir"),
    "cut onnx": lambda: cut("runs/tiny/exports/task-2.onnx", "bad.onnx"),
    "cut run": lambda: cut("runs/tiny/run.json", "runs/tiny/run.json"),
    "text": lambda: Path("bad.nir").write_text("hello"),
    "empty onnx": lambda: Path("bad.onnx").touch(),
    "dangling": lambda: edit_nir(lambda graph: graph.edges.append(("03_e1_lif1", "ghost"))),
    "shapes": lambda: edit_nir(lambda graph: graph.edges.append(("00_input", "03_e1_lif1"))),
    "nan": lambda: edit_nir(lambda graph: graph.nodes["02_e1_dense1"].weight.fill(np.nan)),
    "large": lambda: edit_nir(lambda graph: graph.nodes.update({"00_input": nir.Input(np.array([2**40]))})),
    "metadata": lambda: edit_nir(lambda graph: graph.metadata.update(nmcil="{")),
    "newer": lambda: edit_nir(lambda graph: graph.metadata.update(nmcil='{"format_version": 99}')),
    "stranger": lambda: edit_nir(lambda graph: graph.metadata.clear()),
    "negative": lambda: Path("chip.toml").write_text("[operations]\nsynaptic_op_pj = -1"),
    "incomplete": lambda: Path("chip.toml").write_text("[operations]\nneuron_update_pj = 1"),
}


@pytest.mark.parametrize(
    ("damage", "command", "message"),
    [
        (None, "train missing.toml", "missing.toml"),
        (None, "train --data missing.npz", "does not exist"),
        (None, "train --set time_step=2", "Did you mean 'time_steps'"),
        (None, "train --set out=x", "Unknown setting 'out'"),
        (None, "train --set epochs=2 --epochs 3", "given twice"),
        (None, "train --method alde", "Did you mean 'alade'"),
        (None, "train --tasks 11", "Lower --tasks"),
        (None, "train --out runs/tiny", "already exists"),
        (None, "train --target loihi --energy 50", "as an energy"),
        (None, "profile runs/tiny --target lohi", "Did you mean 'loihi'"),
        (None, "profile runs/tiny --task 3", "Choose from 1 to 2"),
        (None, "profile runs/tiny --input missing.npy", "missing.npy"),
        (None, "export runs/tiny --task 1 --out runs/tiny/exports/task-2.nir", "already exists"),
        (None, "export runs/tiny --out runs/tiny/run.json/x.nir", "Cannot write"),
        (None, "export missing", "is not a run"),
        (None, "verify missing.nir", "does not exist"),
        (None, "verify runs/tiny", "is a folder"),
        (None, "eval runs/tiny/run.json", "not a .nir or .onnx file"),
        (None, "listen runs/tiny/run.json", "Name the network first"),
        (None, "predict runs/tiny missing.png", "missing.png"),
        ("cut run", "eval runs/tiny", "cut short"),
        ("cut nir", "profile bad.nir", "cut short"),
        ("cut onnx", "verify bad.onnx", "damaged"),
        ("empty onnx", "eval bad.onnx", "no nmcil metadata"),
        ("text", "verify bad.nir", "not a NIR file"),
        ("dangling", "profile bad.nir", "ghost"),
        ("shapes", "verify bad.nir", "03_e1_lif1"),
        ("nan", "profile bad.nir", "NaN"),
        ("large", "profile bad.nir", "too large"),
        ("metadata", "eval bad.nir", "metadata of bad.nir is damaged"),
        ("newer", "eval bad.nir", "Upgrade nmcil"),
        ("stranger", "eval bad.nir", "--data"),
        ("stranger", "verify bad.nir", "--dt"),
        ("stranger", "profile bad.nir --dt 1e-4 --data digits", "--input"),
        ("negative", "profile runs/tiny --target chip.toml", "synaptic_op_pj"),
        ("incomplete", "profile runs/tiny --target chip.toml", "synaptic_op_pj is missing"),
    ],
)
def test_bad_input_gives_exit_code_2_and_one_message(nmcil, run, damage, command, message):
    if damage:
        DAMAGE[damage]()
    before = contents(".")
    printed = nmcil(*command.split(), "--json", code=2)
    assert printed.out == ""
    assert printed.err.startswith("Error: ")
    assert printed.err.count("\n") == 1
    assert message in printed.err
    assert contents(".") == before


@pytest.mark.parametrize(
    ("setting", "message"), [("learning_rate=1e30", "loss became NaN"), ("threshold=1e6", "fire")]
)
def test_training_that_cannot_work_stops_at_once(nmcil, setting, message):
    assert message in nmcil("train", *TINY, "--set", setting, "--set", "optimizer=sgd", code=2).err


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (7.304e-5, "J", "73.0 µJ"),
        (999.6e-6, "s", "1.00 ms"),
        (0.25, "", "0.25"),
        (155e3, "", "155 k"),
        (0, "J", "0 J"),
    ],
)
def test_quantities(value, unit, text):
    assert quantity(value, unit) == text


def test_overwriting_removes_only_the_exports_that_nobody_has_touched(nmcil, run):
    for format in ("nir", "c"):
        nmcil("export", run, "--format", format)
    (main := next(run.glob("exports/*-c")) / "main.c").write_text("mine")
    nmcil("train", *TINY, "--seed", "1", "--out", run, "--overwrite")
    assert (
        main.read_text() == "mine"
        and main.with_name("nmcil.h").exists()
        and not list(run.glob("exports/*.nir"))
    )


@pytest.mark.parametrize(("answer", "code", "tasks"), [("n", 1, 0), ("y", 0, 1)])
def test_forget_asks_first_on_a_terminal(nmcil, run, monkeypatch, answer, code, tasks):
    before = Run(run).tasks
    monkeypatch.setattr(sys, "stdin", typed := io.StringIO(f"{answer}\n"))
    typed.isatty = lambda: True
    assert "cannot be undone" in nmcil("forget", run, "0", code=code).err
    assert Run(run).tasks == before + tasks
