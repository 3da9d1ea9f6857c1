"""Tables in flash: through a loss of power, and from the firmware of nmcil 0.1."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.device import features_of, folder_of, model_of, random_prototypes
from support.firmware import events, needs_compiler, small_network

import nmcil
from export.backends.c.folder import CFolder
from export.backends.c.table import read_table
from export.model.prototypes import ONE, Table, similarity
from hw_sim.errors import InputError

pytestmark = [needs_compiler, pytest.mark.skipif(not shutil.which("make"), reason="no make")]
FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_a_cut_at_any_word_leaves_the_old_table_or_the_new_one(tmp_path, run_c):
    form = events((2, 3, 3), 2)
    graph, raw = small_network(form), np.arange(1, 5).repeat(36).reshape(4, *form.sample_shape)
    totals = features_of(graph, form, 2, raw).sum(0)
    model = model_of(graph, form, 2, prototypes=random_prototypes(totals, 2, 3, trained=3))
    printed = run_c(folder_of(model, tmp_path / "c"), Path(__file__).with_name("power_cuts.c").read_text())
    cuts, dumps = printed.split(b"\n", 1)
    # Two pages of 32 words are erased and six blocks of 8 programmed, in 28 cases.
    assert int(cuts) == 28 * (2 * 32 + 6 * 8 + 1)

    points = model.metadata.prototypes.space.points(totals[:3], 2)
    for dump in (dumps[:512], b"a program, and then nmcl" + dumps[512:]):
        assert read_table(dump, model) == (["bcde", "cde", "de"], Table.empty(6).added(points, np.arange(3)))
    for damaged in (b"", b"nmcl", bytes(512), dumps[:512].replace(b"cde", b"cdf")):
        with pytest.raises(InputError, match="no table"):
            read_table(damaged, model)


# A program to the manual of nmcil 0.1. It learns from its input, or with an argument restores from it.
KEEPER = """
    #include <stdio.h>
    static nmcil_state state;
    static nmcil_learnt learnt;
    static nmcil_input pictures[3][NMCIL_SAMPLE_SIZE];
    int main(int count, char **arguments) {
        if (count > 1) {
            if (!fread(&learnt, 1, sizeof learnt, stdin) || nmcil_restore(&learnt, &learnt)) return 1;
        } else
            for (int i = 0; fread(pictures, sizeof pictures, 1, stdin); ++i)
                assert(nmcil_learn(&state, &learnt, i ? "cup" : "mug", pictures[0], 3) == NMCIL_OK);
        (void)arguments, fwrite(&learnt, sizeof learnt, 1, stdout);
    }"""


def test_a_table_of_the_first_release_is_migrated(tmp_path, run_c):
    run = shutil.copytree(FIXTURES / "format-2/edited", tmp_path / "run")
    old = shutil.copytree(FIXTURES / "exports-2/c", tmp_path / "old")
    nmcil.export(run, "c", out=(new := tmp_path / "new"))
    kept, model = nmcil.Run(run).kept_samples(3), CFolder(new)
    pictures = np.uint8(
        [*kept.x[kept.y == 0][:1].repeat(3, 0)[..., ::-1], *255 - kept.x[kept.y == 1][[0, 0, -1]]]
    )

    saved = run_c(old, KEEPER, given=pictures.tobytes())
    _, fresh = read_table(run_c(new, KEEPER, given=pictures.tobytes()), model)
    names, migrated = read_table(run_c(new, KEEPER, given=saved, arguments=["restore"]), model)
    assert names == ["mug", "cup"] and migrated.counts.tolist() == [3, 3]
    assert (similarity(migrated.directions, fresh.directions).diagonal() > 0.95 * ONE).all()
    assert read_table(saved, model, (kept.x, kept.y)) == (names, migrated)
    with pytest.raises(subprocess.CalledProcessError):
        run_c(new, KEEPER, given=saved[:50] + bytes([saved[50] ^ 1]) + saved[51:], arguments=["restore"])
