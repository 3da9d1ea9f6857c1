"""Exports inside other people's firmware: with their flags, their build systems, and other networks."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.device import exported
from support.firmware import (
    c_array,
    events,
    every_kernel,
    logits_of,
    needs_board,
    needs_compiler,
    small_network,
)

from hw_sim.errors import InputError
from nmcil.data import FrontEnd
from nmcil.data.sound import sound_format, sound_sample

pytestmark = [needs_compiler, pytest.mark.skipif(not shutil.which("make"), reason="no make")]
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="no cmake")

BOARD = Path(__file__).parents[3] / "examples" / "bare-metal"
M4, HARD_FLOAT = "-mcpu=cortex-m4 -mthumb", "-mfloat-abi=hard -mfpu=fpv4-sp-d16"
ARM_TOOLS = "CC=arm-none-eabi-gcc", "AR=arm-none-eabi-ar"
FORM = events((2, 3, 3), 2)
RAW = np.uint8(np.random.default_rng(0).poisson(2, (8, *FORM.sample_shape)))

# What a vendor's runtime gives to the code that such flags add
HOOKS = """
    #include "board.h"
    #define HOOK __attribute__((used, no_instrument_function))
    HOOK void __stack_chk_fail(void) { restart(); }
    HOOK void __cyg_profile_func_enter(void *function, void *caller) { (void)function, (void)caller; }
    HOOK void __cyg_profile_func_exit(void *function, void *caller) { (void)function, (void)caller; }
    __attribute__((used)) const uint32_t __stack_chk_guard = 0x13579bdf;
"""


def run(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def emulate(firmware):
    board = "qemu-system-arm -M mps2-an386 -display none -nic none -serial stdio -no-reboot -kernel"
    return run(*board.split(), firmware)


def totals_of(folder, graph, form, raw):
    """The logits by numpy, as the whole numbers that the C gives."""
    exponent = int(re.search(r"LOGIT_EXPONENT \((-?\d+)", (folder / "nmcil.h").read_text())[1])
    steps = form.frames or 1
    return (logits_of(graph, form, steps, raw[None])[0] * steps / 2.0**exponent).astype(int).tolist()


def numbers(printed):
    return [np.array(line.split(), np.int64).astype(np.int32).tolist() for line in printed.splitlines()]


def printing(function, header, prefix, sample):
    """A function that prints the totals of one sample on a line."""
    return f"""
        #include "{header}"
        void {function}(void) {{
            static {prefix}_state state;
            static const {prefix}_input sample[] = {c_array(sample)};
            {prefix}_result result;
            {prefix}_predict(&state, 0, sample, &result);
            for (int i = 0; i < result.classes; ++i) print_number((uint32_t)result.totals[i]), print(" ");
            print("\\n");
        }}"""


def on_the_host(*functions):
    """What board.h has, and a main that calls the functions."""
    Path("host.h").write_text(
        '#include <stdio.h>\n#define print(s) printf(s)\n#define print_number(n) printf("%u", n)'
    )
    calls = "".join(f"void {each}(void); {each}();" for each in functions)
    Path("main.c").write_text(f"int main(void) {{ {calls} return 0; }}")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """Rows of 15 bytes, so that most start at an odd address."""
    graph, form = every_kernel(5)
    sample = np.uint8(np.random.default_rng(0).poisson(1, form.sample_shape))
    folder = exported(tmp_path_factory.mktemp("kernels"), graph, form)
    return folder, sample, totals_of(folder, graph, form, sample)


def totals_on_the_board(kernels, library_flags, firmware_flags):
    folder, sample, _ = kernels
    Path("main.c").write_text(
        HOOKS
        + printing("classify", "nmcil.h", "nmcil", sample)
        + """
        int main(void) {
        #ifndef __ARM_FEATURE_UNALIGNED
            *(volatile uint32_t *)0xE000ED14 |= 8; /* an unaligned access is now a fault */
        #endif
            classify();
            return 0;
        }"""
    )
    run("make", "-C", folder, "libnmcil.a", *ARM_TOOLS, f"CFLAGS={M4} {library_flags}")
    linking = "-ffreestanding", "-nostdlib", "-Wl,--gc-sections", "-T", BOARD / "link.ld", "-o", "firmware"
    sources = "-I", folder, "-I", BOARD, "main.c", BOARD / "board.c", folder / "libnmcil.a"
    run("arm-none-eabi-gcc", *f"{M4} {firmware_flags}".split(), *linking, *sources)
    return numbers(emulate("firmware"))


@needs_board
@pytest.mark.parametrize(
    "flags",
    [
        "-O0 -fstack-protector-all -finstrument-functions -fno-omit-frame-pointer",
        f"-Os -mno-unaligned-access -fPIC {HARD_FLOAT}",
        "-O1 -flto -fstack-protector-all",
    ],
)
def test_the_logits_are_the_same_under_any_flags(kernels, flags):
    assert totals_on_the_board(kernels, flags, flags) == [kernels[2]]


@needs_board
def test_a_library_for_arm_after_one_for_the_host_goes_into_hard_float_firmware(kernels):
    folder = kernels[0]
    run("make", "-C", folder, "CFLAGS=-O0")
    assert totals_on_the_board(kernels, "-O0", HARD_FLOAT) == [kernels[2]]
    assert " -c " not in run("make", "-C", folder, "libnmcil.a", *ARM_TOOLS, f"CFLAGS={M4} -O0")


@needs_board
@needs_cmake
def test_cpp_firmware_with_named_and_unnamed_networks_by_cmake(tmp_path):
    """For a hard-float Cortex-M4, with a canary in every function. One file has all three headers."""
    expected, source = [], 'extern "C" {\n#include "board.h"\n}\n'
    for seed, name in enumerate(["eyes", "ears", None]):
        graph = small_network(FORM, seed, classes=3 + seed)
        folder = exported(tmp_path / f"net{seed}", graph, FORM, name=name)
        expected.append(totals_of(folder, graph, FORM, RAW[0]))
        source += printing(f"network{seed}", f"{name or 'nmcil'}.h", name or "nmcil", RAW[0])
    Path("main.cpp").write_text(source + "\nint main() { network0(), network1(), network2(); }")
    Path("hooks.c").write_text(HOOKS)
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.13)
        set(CMAKE_SYSTEM_NAME Generic)
        set(CMAKE_C_COMPILER arm-none-eabi-gcc)
        set(CMAKE_CXX_COMPILER arm-none-eabi-g++)
        set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
        project(firmware C CXX)
        add_compile_options({M4} {HARD_FLOAT} -fstack-protector-all -fno-exceptions -Wall -Wextra -Werror)
        add_subdirectory(net0)
        add_subdirectory(net1)
        add_subdirectory(net2)
        add_executable(firmware main.cpp hooks.c "{BOARD / "board.c"}")
        target_include_directories(firmware PRIVATE "{BOARD}")
        target_link_options(firmware PRIVATE {M4} {HARD_FLOAT} -nostdlib -Wl,--gc-sections -T "{BOARD / "link.ld"}")
        target_link_libraries(firmware PRIVATE eyes ears nmcil)
    """)
    run("cmake", "-S", ".", "-B", "build")
    run("cmake", "--build", "build")
    assert numbers(emulate("build/firmware")) == expected
    assert {"eyes_predict", "ears_predict"} <= set(run("arm-none-eabi-nm", "build/firmware").split())
    assert "Tag_ABI_VFP_args: VFP registers" in run("arm-none-eabi-readelf", "-A", "build/firmware")


@pytest.mark.parametrize("build", ["cc", pytest.param("cmake", marks=needs_cmake)])
def test_two_unnamed_networks_in_folders_of_one_name_answer_for_themselves(tmp_path, build):
    expected = []
    for seed, side in enumerate("ab"):
        graph = small_network(FORM, seed)
        folder = exported(tmp_path / side / "network", graph, FORM, learns=True)
        expected.append(totals_of(folder, graph, FORM, RAW[0]))
        Path(f"{side}.c").write_text(
            '#include "host.h"' + printing(side, f"{side}/network/nmcil.h", "nmcil", RAW[0])
        )
    on_the_host("a", "b")
    if build == "cc":  # every source at once, as Arduino does
        run("cc", *(file for file in tmp_path.rglob("*.c") if file.name != "predict.c"), "-o", "both")
    else:
        Path("CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.13)\nproject(both C)\nadd_subdirectory(a/network)\n"
            "add_subdirectory(b/network)\ntarget_compile_options(nmcil PRIVATE -O0)\n"
            "add_executable(both main.c a.c b.c)\ntarget_link_libraries(both PRIVATE nmcil)\n"
        )
        run("cmake", ".")
        run("cmake", "--build", ".")
    assert expected[0] != expected[1] and numbers(run("./both")) == expected


def test_two_networks_never_pass_for_one(tmp_path):
    for seed, side in enumerate("ab"):
        exported(tmp_path / side, small_network(FORM, seed), FORM)
        folder = exported(tmp_path / f"named-{side}", small_network(FORM, seed), FORM, name="twin")
        run("make", "-C", folder, "libtwin.a", "CFLAGS=-O0")
        Path(f"{side}.c").write_text(
            '#include "host.h"' + printing(side, f"named-{side}/twin.h", "twin", RAW[0])
        )
    Path("both.c").write_text('#include "a/nmcil.h"\n#include "b/nmcil.h"\n')
    with pytest.raises(AssertionError, match="headers of two networks"):
        run("cc", "-c", "both.c")
    on_the_host("a", "b")
    with pytest.raises(AssertionError, match=r"multiple definition|duplicate symbol"):
        run("cc", "main.c", "a.c", "b.c", "named-a/libtwin.a", "named-b/libtwin.a")


@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
def test_cpp_takes_two_front_ends_each_without_its_network(tmp_path):
    forms, clip = (
        [sound_format(FrontEnd(events=True), 9), sound_format(FrontEnd(events=True, bands=8), 5)],
        np.int16(9000 * np.sin(np.arange(900) / 3)),
    )
    source = f"#include <cstdio>\n#include <cstdint>\nstatic const int16_t clip[] = {c_array(clip)};\n"
    for form, name in zip(forms, [None, "ears"], strict=True):
        sound = f"{name}_sound" if name else "sound"
        exported(tmp_path / sound, small_network(form), form, name=name)
        run("cc", "-c", f"{sound}/sound.c", "-o", f"{sound}.o")
        source += f"""
            #include "{sound}/{sound}.h"
            void {sound}() {{
                static {sound}_state state;
                uint8_t sample[{sound.upper()}_SAMPLE_BYTES];
                {sound}_start(&state), {sound}_push(&state, clip, {len(clip)}), {sound}_finish(&state, sample);
                for (int value : sample) std::printf("%d ", value);
                std::puts("");
            }}"""
    Path("main.cpp").write_text(source + "\nint main() { sound(), ears_sound(); }")
    run("c++", "main.cpp", "sound.o", "ears_sound.o", "-o", "main")
    assert numbers(run("./main")) == [sound_sample(form, clip).ravel().tolist() for form in forms]


@pytest.mark.parametrize("name", [None, "eyes"])
def test_files_that_disagree_on_the_capacity_do_not_link(tmp_path, name):
    folder, prefix = (
        exported(tmp_path / "c", small_network(FORM), FORM, learns=True, name=name),
        name or "nmcil",
    )
    Path("a.c").write_text('#include "host.h"' + printing("a", f"c/{prefix}.h", prefix, RAW[0]))
    on_the_host("a")
    capacity = f"-D{prefix.upper()}_MAX_LEARNT="
    run("make", "-C", folder, "libnmcil.a", "CFLAGS=-O0", f"CPPFLAGS={capacity}20")
    run("cc", f"{capacity}20", "main.c", "a.c", "c/libnmcil.a")
    for flags in ([], [f"{capacity}2"]):
        with pytest.raises(AssertionError, match=r"[Uu]ndefined"):
            run("cc", *flags, "main.c", "a.c", "c/libnmcil.a")


def test_a_capacity_for_the_whole_program_leaves_a_network_that_cannot_learn_alone(kernels):
    run("cc", "-Werror", "-DNMCIL_MAX_LEARNT=20", "-c", kernels[0] / "nmcil.c")


@pytest.mark.parametrize(
    "name", ["wake-word", "2nd", "", "a\n#error", "network", "Time", "test", "nmcil_run"]
)
def test_a_name_that_would_not_build_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"--name|`name`"):
        exported(tmp_path / "c", small_network(FORM), FORM, name=name)


def test_on_windows_the_host_program_reads_bytes_and_not_text(kernels):
    """With stand-ins for two headers of Windows."""
    folder = kernels[0]
    Path("fcntl.h").write_text("#define _O_BINARY 0x8000\n")
    Path("io.h").write_text('#define _setmode(file, mode) printf("%d %x", file, mode)\n')
    run("make", "-C", folder, "libnmcil.a", "CFLAGS=-O0")
    run("cc", "-D_WIN32", "-I.", folder / "predict.c", folder / "libnmcil.a", "-o", "predict")
    assert run("./predict") == "0 8000"


@needs_board
@pytest.mark.skipif(not shutil.which("arduino-builder"), reason="no arduino-builder")
def test_the_folder_is_an_arduino_library(tmp_path):
    """Arduino's builder finds it and chooses its sources. The platform is our own, for the emulated board."""
    graph, platform = small_network(FORM), tmp_path / "hardware/emulated/m4"
    folder = exported(tmp_path / "libraries/eyes", graph, FORM, name="eyes", learns=True)
    core = shutil.copytree(BOARD, platform / "cores/bare", ignore=shutil.ignore_patterns("main.c", "build"))
    (core / "Arduino.h").write_text('extern "C" {\n#include "board.h"\n}\nvoid setup();\n')
    (core / "main.cpp").write_text('#include "Arduino.h"\nint main() { setup(); }\n')
    (platform / "boards.txt").write_text("mps2.name=MPS2\nmps2.build.core=bare\nmps2.build.board=MPS2\n")
    gcc = f"arm-none-eabi-gcc {M4} -O1 -fno-exceptions -DARDUINO=10800"
    recipes = {
        "preproc.macros": f"{gcc} -x c++ -E {{includes}} {{source_file}} -o {{preprocessed_file_path}}",
        "c.o.pattern": f"{gcc} -c {{includes}} {{source_file}} -o {{object_file}}",
        "cpp.o.pattern": f"{gcc} -c {{includes}} {{source_file}} -o {{object_file}}",
        "ar.pattern": "arm-none-eabi-ar rcs {archive_file_path} {object_file}",
        "c.combine.pattern": f"{gcc} -nostdlib -T {core}/link.ld {{object_files}} "
        f"-Wl,--whole-archive {{archive_file_path}} -o {tmp_path}/firmware",
    }
    lines = ["name=M4", "version=1.0.0", *(f"recipe.{key}={value}" for key, value in recipes.items())]
    (platform / "platform.txt").write_text("\n".join(lines))
    Path("sketch").mkdir(), Path("build").mkdir()
    Path("sketch/sketch.ino").write_text(printing("setup", "eyes.h", "eyes", RAW[0]))
    places = "-hardware /usr/share/arduino-builder -hardware hardware -tools hardware -libraries libraries"
    run(
        "arduino-builder",
        *places.split(),
        "-fqbn",
        "emulated:m4:mps2",
        "-build-path",
        tmp_path / "build",
        "sketch/sketch.ino",
    )
    assert numbers(emulate("firmware")) == [totals_of(folder, graph, FORM, RAW[0])]


@needs_cmake
def test_the_folder_gives_zephyr_its_sources_and_its_header(tmp_path):
    """With stand-ins for the four commands of Zephyr that it calls."""
    graph = small_network(FORM)
    folder = exported(tmp_path / "module", graph, FORM, learns=True)
    assert "cmake: .\n" in (folder / "zephyr/module.yml").read_text()
    Path("a.c").write_text('#include "host.h"' + printing("a", "nmcil.h", "nmcil", RAW[0]))
    on_the_host("a")
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(app C)
        add_executable(app main.c a.c)
        macro(zephyr_library_named name)
          add_library(${{name}} STATIC "")
          set(library ${{name}})
          target_link_libraries(app PRIVATE ${{name}})
        endmacro()
        macro(zephyr_library_sources)
          target_sources(${{library}} PRIVATE ${{ARGN}})
        endmacro()
        macro(zephyr_library_compile_options)
        endmacro()
        macro(zephyr_include_directories)
          target_include_directories(app PRIVATE ${{ARGN}})
        endmacro()
        set(ZEPHYR_CURRENT_MODULE_DIR "{folder}")
        add_subdirectory(module)
    """)
    run("cmake", "-S", ".", "-B", "build")
    run("cmake", "--build", "build")
    assert numbers(run("build/app")) == [totals_of(folder, graph, FORM, RAW[0])]
