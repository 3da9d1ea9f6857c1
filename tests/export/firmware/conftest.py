import subprocess

import pytest

from export.backends.c.running import STRICT


@pytest.fixture
def run_c(tmp_path):
    """Builds a program against a folder's library, and runs it. Its assertions are the test's."""

    def run(folder, text, compiler=("cc", *STRICT), suffix=".c", given=b"", arguments=()):
        subprocess.run(["make", "-s", "-C", folder, "libnmcil.a", "CFLAGS=-O0"], check=True)
        (source := tmp_path / f"main{suffix}").write_text(
            f'#include <assert.h>\n#include <string.h>\n#include "nmcil.h"\n{text}\n'
        )
        subprocess.run(
            [*compiler, "-I", folder, source, folder / "libnmcil.a", "-o", tmp_path / "main"], check=True
        )
        return subprocess.run(
            [tmp_path / "main", *arguments], input=given, check=True, capture_output=True
        ).stdout

    return run
