"""What `demo` prints: one short story."""

from export.wording import accuracy_of, quantity
from nmcil.show.costs import show_profile
from nmcil.show.exports import show_export, show_verify, verified_in, warn_of_absent_consumers
from nmcil.show.learning import got_worse, show_learn
from nmcil.show.text import Result, say, say_whole

INDENT = 3


def show_demo(result: Result, verbose: bool = False) -> None:
    if verbose:
        _show_detail(result)
    _show_learning(result["learn"], result["added_samples"])
    exports, verifications = result["export"], result["verify"]
    _step("3. Export it, and check each file in programs that read it (export, verify)")
    for verification in verifications[:2]:
        _show_verdict(verification)
    _step("4. Compile it as C with 8-bit weights, and run that (export --format c)")
    _show_program(exports[2]["files"][0], verifications[2:])
    _step("5. Estimate the energy for one digit (profile)")
    _show_cost(result["profile"]["targets"]["cmos45"])
    say()
    say_whole(f"Report: {result['report']['path']}")
    for verification in verifications[:2]:
        warn_of_absent_consumers(verification)


def _show_learning(learnt: Result, added_samples: int) -> None:
    before, after, last = learnt["before"], learnt["after"], learnt["tasks"][-1]
    say("1. Teach a spiking network the digits 0 to 8, a few at a time (train)", "bold")
    _line(f"Test accuracy after {before['task']} tasks: {accuracy_of(before['accuracy'], before['samples'])}")
    kept = learnt["tasks"][-2]["exemplars"]
    _step(f"2. Add the digit 9 from {added_samples} images, with {kept} kept of the others (learn)")
    _line(f"On the 9s: {accuracy_of(last['new_accuracy'], after['samples'] - before['samples'])}")
    _line(f"On all ten: {accuracy_of(after['accuracy'], after['samples'])}")
    _line(got_worse(learnt, 2) if learnt["worse"] else "None of the earlier digits got worse.")


def _show_verdict(verification: Result) -> None:
    if verification["passed"]:
        say_whole(" " * INDENT + verification["file"])
        _line(f"Verified in {verified_in(verification)}.", "green")
    else:
        show_verify(verification)


def _show_program(folder: Result, verifications: list[Result]) -> None:
    if verifications:
        _show_verdict(verifications[0])
        _line(f"Test accuracy: {accuracy_of(folder['accuracy_after'], folder['samples'])}")
    else:
        say_whole(" " * INDENT + folder["path"])
        _line("Written, but not run: there is no C compiler (cc) on the path.", "yellow")


def _show_cost(estimate: Result) -> None:
    floats, integers = (quantity(each["energy_j"], "J") for each in estimate["non_spiking"]["baselines"])
    _line(
        f"{quantity(estimate['energy_j'], 'J')} on 45 nm logic in float32, skipping blank pixels and silent neurons."
    )
    _line(f"Without spikes, and skipping nothing: {floats}, or {integers} in int8.")


def _show_detail(result: Result) -> None:
    show_learn(result["learn"], verbose=True)
    for export in result["export"]:
        say()
        show_export(export, verbose=True)
    for verification in result["verify"]:
        say()
        show_verify(verification, verbose=True)
    say()
    show_profile(result["profile"], verbose=True)
    say()


def _step(heading: str) -> None:
    say()
    say(heading, "bold")


def _line(text: str, style: str = "") -> None:
    say(" " * INDENT + text, style)
