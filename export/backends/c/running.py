"""Builds an exported folder and runs it: on this computer, and on an emulated Cortex-M under QEMU."""

import re
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from export.backends.c.naming import SYMBOLS
from export.backends.c.source import HOST_PROGRAM, KERNELS, LIBRARY_FILES
from hw_sim.errors import InputError

BOARD = Path(__file__).parent / "board"
STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
BARE_METAL = ("-mthumb", "-ffreestanding", "-ffunction-sections", "-fdata-sections")
MACHINES = {"cortex-m3": "mps2-an385", "cortex-m4": "mps2-an386", "cortex-m7": "mps2-an500"}
TICKS_AN_INSTRUCTION = 3.2  # with -icount shift=7 an instruction lasts 128 ns, and the timer runs at 25 MHz
TIMEOUT_S = 1200


@dataclass(frozen=True, eq=False)
class Answers:
    logits: np.ndarray  # [samples, classes]
    known: np.ndarray


@dataclass(frozen=True, eq=False)
class Emulated(Answers):
    instructions: np.ndarray  # [samples, stages]: reading the input, each layer, and all the rest
    flash_bytes: int
    ram_bytes: int  # with the stack, the table of learnt classes and one sample


class _Build:
    """A folder, compiled in a temporary place. Only with `pcm` does it take sound through its front end."""

    tools: ClassVar[dict[str, str]]  # the Debian package of each program
    _kernels: ClassVar[dict[Hashable, dict[str, bytes]]] = {}  # their objects, by the command and the source

    def __init__(self, folder: Path, pcm: bool) -> None:
        if missing := self.missing():
            raise InputError(f"The C cannot be run here: {missing}")
        self.folder, self._place = folder.resolve(), Path(tempfile.mkdtemp(prefix="nmcil-"))
        weakref.finalize(self, shutil.rmtree, self._place, ignore_errors=True)
        self._pcm = pcm

    @classmethod
    def missing(cls) -> str | None:
        """Which tools are not there, with the line that installs them."""
        absent = {program: package for program, package in cls.tools.items() if not shutil.which(program)}
        line = f"apt-get install {' '.join(absent.values())}"
        return f"it needs {' and '.join(absent)}. Install with: {line}" if absent else None

    def _compile(self, compiler: Sequence[str], *arguments: str | Path) -> None:
        """Links the library with a program. The kernels take longest, and only their symbols ever differ."""
        sources = [name for name in LIBRARY_FILES if name.endswith(".c")]
        if self._pcm:
            sources.append("sound.c")
        texts = filter(Path.is_file, (self.folder / name for name in (*KERNELS, SYMBOLS)))
        key = *compiler, *map(Path.read_bytes, texts)
        if key not in self._kernels:
            self._call(*compiler, *STRICT, "-c", *(self.folder / name for name in sources if name in KERNELS))
            self._kernels[key] = {file.name: file.read_bytes() for file in sorted(self._place.glob("*.o"))}
        for name, code in self._kernels[key].items():
            (self._place / name).write_bytes(code)
        own = (self.folder / name for name in sources if name not in KERNELS)
        self._call(*compiler, *STRICT, f"-DNMCIL_SOUND={self._pcm:d}", *arguments, *own, *self._kernels[key])

    def _setting(self, name: str) -> int:
        header = self.folder / "nmcil.h"
        if found := re.search(rf"^#define NMCIL_{name} \(?(-?\d+)", header.read_text(), re.MULTILINE):
            return int(found[1])
        raise InputError(f"{header} has lost NMCIL_{name}. Export the folder again.")

    def _call(self, program: str | Path, *arguments: str | Path, given: bytes = b"") -> str:
        command, name = [program, *arguments], Path(program).name
        try:
            done = subprocess.run(
                command, cwd=self._place, input=given, capture_output=True, timeout=TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{name} did not end within {TIMEOUT_S} s. Use fewer samples.") from None
        if done.returncode:
            raise InputError(
                f"{name} failed ({done.returncode}): {done.stderr.decode(errors='replace')[:2000]}"
            )
        return done.stdout.decode()


class Host(_Build):
    tools: ClassVar = {"cc": "gcc"}

    def __init__(self, folder: Path, flags: Sequence[str] = ("-O2",), pcm: bool = False) -> None:
        super().__init__(folder, pcm)
        self._option = "--clip" if pcm else None if self._setting("WHOLE_SAMPLES") else "--steps"
        self._compile(["cc", *flags], self.folder / HOST_PROGRAM, "-o", "predict")

    def run(self, samples: np.ndarray, learn: Sequence[np.ndarray] = ()) -> Answers:
        """`samples` are in the form that the program reads, and so is each class to `learn` first."""
        options = ["--known", *([self._option, str(samples.shape[1])] if self._option else [])]
        for number, each in enumerate(learn):
            each.tofile(self._place / f"class{number}")
            options += ["--learn", f"class{number}"]
        printed = self._call(self._place / "predict", *options, given=samples.tobytes())
        lines = np.loadtxt(printed.splitlines(), ndmin=2)
        return Answers(lines[:, 2:].astype(np.float32), lines[:, 1].astype(bool))


class Board(_Build):
    """It links no library at all."""

    tools: ClassVar = {"arm-none-eabi-gcc": "gcc-arm-none-eabi", "qemu-system-arm": "qemu-system-arm"}
    memory_bytes = 4 * 2**20  # of flash, and of RAM

    def __init__(
        self, folder: Path, flags: Sequence[str] = ("-O2",), pcm: bool = False, cpu: str = "cortex-m4"
    ) -> None:
        super().__init__(folder, pcm)
        self._machine = MACHINES[cpu]
        self._stages = (self.folder / "network.c").read_text().count("    NMCIL_TRACE(")
        self._compile(
            ["arm-none-eabi-gcc", *flags, f"-mcpu={cpu}", *BARE_METAL],
            *("-nostdlib", "-Wl,--gc-sections", "-T", BOARD / "link.ld", "-o", "firmware"),
            *("-DNMCIL_TRACE=trace", f"-DSTAGES={self._stages}", "-I", self.folder, BOARD / "harness.c"),
        )

    def run(self, samples: np.ndarray, learn: Sequence[np.ndarray] = ()) -> Emulated:
        """As the host's."""
        commands = [(ord("!") + number, each) for number, group in enumerate(learn) for each in group]
        commands += [(0, each) for each in samples]
        job = (np.array([name, len(sample)], "<i4").tobytes() + sample.tobytes() for name, sample in commands)
        (self._place / "job").write_bytes(b"".join(job))
        self._call(
            "qemu-system-arm",
            *("-M", self._machine, "-display", "none", "-nic", "none"),
            *("-semihosting", "-icount", "shift=7", "-kernel", "firmware"),
        )
        words = np.fromfile(self._place / "answers", "<i4")
        rows, stack = words[:-1].reshape(len(samples), -1), int(words[-1])
        ticks, known, totals = np.split(rows, [self._stages + 1, self._stages + 2], axis=1)
        steps = self._setting("STEPS") if self._setting("WHOLE_SAMPLES") else samples.shape[1]
        logits = (totals * 2.0 ** self._setting("LOGIT_EXPONENT") / steps).astype(np.float32)
        instructions = np.round(ticks.view("<u4") / TICKS_AN_INSTRUCTION)
        text, _, bss = map(int, self._call("arm-none-eabi-size", "firmware").splitlines()[1].split()[:3])
        return Emulated(logits, known[:, 0].astype(bool), instructions, text, bss + stack)
