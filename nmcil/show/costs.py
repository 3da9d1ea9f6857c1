"""The display of `profile`."""

import re
from collections import Counter, defaultdict

from export.text import counted
from export.wording import MISSING, YES_NO, percent, quantity
from nmcil.show.accuracy import show_left_out
from nmcil.show.text import Result, say, show_notes, show_table, warn

_COUNTS = {"spikes": "Spikes", "synaptic_ops": "Synaptic ops", "macs": "MACs", "neuron_updates": "Updates"}
_EXTRACTOR = re.compile(r"^(?:\d+_)?e(\d+)_")
_CHIP_COSTS = "Runs", "Energy", "Latency", "Cores", "Fits one chip"
_PROGRAM_COSTS = "Instructions", "Flash", "RAM", "These are"
_ALWAYS_SHOWN = {
    "On the device",
    "Power",
    "Not included",
    "Does not fit",
    "Unsupported",
    "Not measured",
    "Front end",
}
LIMITS_SHOWN, STAGES_SHOWN = 2, 6


def show_profile(result: Result, verbose: bool = False) -> None:
    if "tasks" in result:
        _show_growth(result["source"], result["tasks"])
        result = result["tasks"][-1]
    say(f"{result['source']}, task {result['task']}" if result["task"] else result["source"], "bold")
    label = (
        "Accuracy as trained" if any("note" in each for each in result["targets"].values()) else "Accuracy"
    )
    accuracy = "" if result["accuracy"] is None else f" {label} on those: {percent(result['accuracy'])}."
    say(
        f"Means over {result['samples']:,} {result['data']}, of {counted(result['steps'], 'step')}.{accuracy}"
    )
    if verbose:
        _show_layers(result)
    else:
        spikes, operations, macs, _ = (quantity(result["per_sample"][key]) for key in _COUNTS)
        say(f"A sample takes {spikes} spikes, {operations} synaptic operations and {macs} MACs.")
    _show_costs(result)
    if per_second := result.get("per_second"):
        spikes, operations, macs, _ = (quantity(per_second[key]) for key in _COUNTS)
        say(
            f"A second of its stream takes {spikes} spikes, {operations} synaptic operations and {macs} MACs."
        )
        targets = result["targets"].items()
        if powers := [
            f"{quantity(each['power_w'], 'W')} on {name}" for name, each in targets if each["power_w"]
        ]:
            say(f"That is {', '.join(powers)}, without the front end and what is not included.")
    for name, estimate in result["targets"].items():
        if notes := [note for note in _notes(estimate) if verbose or note[0] in _ALWAYS_SHOWN]:
            say(f"{name}: {estimate['description']}".removesuffix(": "), "bold")
            show_notes(notes)
    if not verbose and _chips_and_programs(result)[0]:
        say("Energy and latency are estimates. --verbose gives their sources and limits.")
    show_left_out(result)
    for warning in result["warnings"]:
        warn(warning)


def _show_costs(result: Result) -> None:
    has_relu = any(layer["type"] == "ReLU" for layer in result["layers"])
    chips, programs = _chips_and_programs(result)
    if chips:
        rows = [_target_row(name, result["targets"][name]) for name in chips]
        baseline = "No zero skipped" if has_relu else "Non-spiking"
        show_table(["Target", *_CHIP_COSTS, baseline], rows, left=(0, 1, 5, 6))
    if programs:
        rows = [_program_row(name, result["targets"][name]) for name in programs]
        show_table(["As C on", *_PROGRAM_COSTS], rows, left=(0, 4))


def _show_growth(source: str, tasks: list[Result]) -> None:
    say(f"{source}, task by task", "bold")
    rows = [
        [
            str(task["task"]),
            percent(task["accuracy"]),
            *(quantity(task["per_sample"][key]) for key in _COUNTS),
        ]
        for task in tasks
    ]
    show_table(["Task", "Accuracy", *_COUNTS.values()], rows, left=())
    chips, programs = (
        [(str(task["task"]), name, task["targets"][name]) for name in names for task in tasks]
        for names in _chips_and_programs(*tasks)
    )
    if chips:
        rows = [[task, *_target_row(name, estimate)[:-1]] for task, name, estimate in chips]
        show_table(["Task", "Target", *_CHIP_COSTS], rows, left=(1, 2, 6))
    if programs:
        rows = [[task, *_program_row(name, estimate)] for task, name, estimate in programs]
        show_table(["Task", "Target", *_PROGRAM_COSTS], rows, left=(1, 5))


def _chips_and_programs(*results: Result) -> tuple[list[str], list[str]]:
    """The targets by name. One that the network cannot be compiled for stands among the chips, and says so."""
    names = list(results[0]["targets"])
    programs = [name for name in names if all("instructions" in each["targets"][name] for each in results)]
    return [name for name in names if name not in programs], programs


def _show_layers(result: Result) -> None:
    """The same layer of every extractor shares a row; --json has them apart."""
    groups, extractors = defaultdict(list), set()
    for layer in result["layers"]:
        extractors.update(_EXTRACTOR.findall(layer["name"]))
        if any(layer[key] for key in _COUNTS):
            groups[_EXTRACTOR.sub("", layer["name"])].append(layer)
    rows = []
    for name, layers in [*groups.items(), ("Total", result["layers"])]:
        spiking = [layer for layer in layers if layer["firing_rate"] is not None]
        chances = sum(layer["neuron_updates"] for layer in spiking)
        rate = percent(100 * sum(layer["spikes"] for layer in spiking) / chances) if chances else ""
        totals = [sum(layer[key] for layer in layers) for key in _COUNTS]
        rows.append([name, rate, *(quantity(total) if total or name == "Total" else "" for total in totals)])
    heading = f"Layer, in {len(extractors)} extractors" if len(extractors) > 1 else "Layer"
    show_table([heading, "Firing", *_COUNTS.values()], rows)


def _target_row(name: str, estimate: Result) -> list[str]:
    baselines = estimate["non_spiking"]["baselines"] if estimate["non_spiking"] else []
    baseline = [
        quantity(each["energy_j"], "J") + (f" {each['name']}" if len(baselines) > 1 else "")
        for each in baselines
    ]
    runs, fits = (YES_NO[estimate[key]] for key in ("runs", "fits"))
    cores = MISSING if estimate["cores"] is None else f"{estimate['cores']:,}"
    costs = quantity(estimate["energy_j"], "J"), quantity(estimate["latency_s"], "s")
    return [name, runs, *costs, cores, fits, ", ".join(baseline) or MISSING]


def _program_row(name: str, estimate: Result) -> list[str]:
    sizes = (quantity(estimate[key], "B") for key in ("flash_bytes", "ram_bytes"))
    origin = f"measured under QEMU, on {counted(estimate['measured_samples'], 'sample')}"
    return [name, quantity(estimate["instructions"]), *sizes, origin if estimate["measured"] else "modelled"]


def _program_notes(estimate: Result) -> dict[str, str]:
    spent: Counter[str] = Counter()
    for name, instructions in estimate["instructions_by_layer"].items():
        spent[_EXTRACTOR.sub("", name)] += instructions
    front_end, a_second = estimate["front_end_instructions"], estimate.get("instructions_per_second")
    return {
        "Spent in": ", ".join(
            f"{name} {count / spent.total():.0%}" for name, count in spent.most_common(STAGES_SHOWN)
        ),
        "Front end": f"{quantity(front_end)} more instructions for a second of input" if front_end else "",
        "Streaming": f"{quantity(a_second)} instructions a second in all, while the input is busy"
        if a_second
        else "",
        "Not measured": estimate["not_measured"] or "",
        "Approximate": "; ".join(estimate["approximations"]),
    }


def _notes(estimate: Result) -> list[tuple[str, str]]:
    parts = sorted((estimate["breakdown"] or {}).items(), key=lambda part: -part[1])
    baselines = estimate["non_spiking"]["baselines"] if estimate["non_spiking"] else []
    limits = [limit["message"] for limit in estimate["broken_limits"]]
    if len(limits) > LIMITS_SHOWN:
        limits[LIMITS_SHOWN:] = [f"And {len(limits) - LIMITS_SHOWN} more; see --json."]
    apart = {"static power": estimate["static"], "the host's MACs": estimate["host"]}
    measured = estimate.get("makers_power")
    notes = (_program_notes(estimate) if "instructions" in estimate else {}) | {
        "On the device": estimate.get("note", ""),
        "Energy": ", ".join(
            f"{part.replace('_', ' ')} {quantity(joules, 'J')}" for part, joules in parts if joules
        ),
        "Power": f"about {quantity(measured['power_w'], 'W')}, as its maker measured for {measured['task']}"
        if measured
        else "",
        "Not included": ", ".join(
            f"{name} {quantity(share['energy_j'], 'J')}"
            for name, share in apart.items()
            if share and share["energy_j"]
        ),
        "Break-even": ", ".join(
            f"{percent(100 * each['break_even_firing_rate'])} firing against the {each['name']} baseline"
            for each in baselines
            if each["break_even_firing_rate"] is not None
        ),
        "Does not fit": " ".join(limits),
        "Unsupported": " ".join(each["message"] for each in estimate["unsupported"]),
        "Not known": ", ".join(estimate["unverified"]).replace("_", " "),
        "Leaves out": " ".join(f"{each}." for each in estimate["leaves_out"]),
        "Sources": "; ".join(f"{source['citation']} ({source['trust']})" for source in estimate["sources"]),
    }
    return [(label, text) for label, text in notes.items() if text]
