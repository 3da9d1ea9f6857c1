"""Learning on the device: a network that knows eight of the 8x8 digits is shown the other two."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge
from support.firmware import SANITIZED, logits_of, needs_board, needs_compiler, reference, synapses

from export.backends.c.folder import CFolder
from export.backends.c.running import Board, Host
from export.backends.c.source import TEMPLATES
from export.model import INPUT, Dense, Graph, Model, Neuron
from export.model.metadata import Metadata
from export.model.rounding import round_to_step, weight_step
from hw_sim.errors import InputError
from nmcil.data import InputFormat

pytestmark = [needs_compiler, pytest.mark.skipif(not shutil.which("make"), reason="no make")]

FORM = InputFormat(kind="analog", shape=(1, 8, 8), scale=16, mean=(0.3,), std=(0.4,), step=2.0**-5)
STEPS = 2
X, Y = load_digits(return_X_y=True)
X = np.uint8(X).reshape(-1, *FORM.shape)
OLD = np.flatnonzero(Y[:1200] < 8)
NEW = [X[np.flatnonzero(digit == Y)[:10]] for digit in (8, 9)]
TEST_X, TEST_Y = X[1200:], Y[1200:]


def extractor():
    graph = Graph(FORM.shape)
    hidden = graph.add("hidden", synapses(np.random.default_rng(0), Dense, (100, 64)), INPUT)
    return graph, graph.add("features", Neuron(threshold=0.25, max_spikes=15), hidden)


def features(raw):
    graph, last = extractor()
    return reference(graph.finish(last), FORM, STEPS, raw)[last].mean(0)


@pytest.fixture(scope="module")
def graph():
    weight = np.float32(Ridge(100, fit_intercept=False).fit(features(X[OLD]), np.eye(8)[Y[OLD]]).coef_)
    graph, last = extractor()
    return graph.finish(graph.add("classifier", Dense(round_to_step(weight, weight_step(weight, 8))), last))


@pytest.fixture(scope="module")
def folder(graph, tmp_path_factory):
    names = [f"digit {digit}" for digit in range(8)]
    header = Metadata(
        task=1, time_steps=STEPS, class_names=names, input=FORM, neurons=100, bits=8, network_id=""
    )
    CFolder.write(Model(graph, header), folder := tmp_path_factory.mktemp("c"), (X[OLD], Y[OLD]))
    return folder


@pytest.fixture(scope="module")
def host(folder):
    return Host(folder, SANITIZED)


def test_two_new_classes_end_near_ridge_on_the_same_samples(host, graph):
    labels = np.concatenate([Y[OLD], [8] * 10, [9] * 10])
    ridge = Ridge(1).fit(
        features(np.concatenate([X[OLD], *NEW])), np.eye(10)[labels], 1 / np.bincount(labels)[labels]
    )
    logits = host.run(TEST_X, NEW).logits
    right = logits.argmax(1) == TEST_Y
    assert right.mean() > (ridge.predict(features(TEST_X)).argmax(1) == TEST_Y).mean() - 0.03
    assert right[TEST_Y >= 8].mean() > 0.4
    np.testing.assert_array_equal(logits[:, :8], logits_of(graph, FORM, STEPS, TEST_X))


@needs_board
def test_the_board_learns_what_the_host_learns_even_from_extremes(folder, host):
    extremes = np.uint8([np.zeros(FORM.shape), np.full(FORM.shape, 255)])
    samples, classes = np.concatenate([TEST_X[:20], extremes]), [*NEW, extremes[1:]]
    np.testing.assert_array_equal(
        Board(folder).run(samples, classes).logits, host.run(samples, classes).logits
    )


def test_the_host_program_refuses_a_ninth_class_and_an_empty_one(host):
    assert host.run(TEST_X[:1], NEW * 4).logits.shape == (1, 16)
    with pytest.raises(InputError, match="class table full"):
        host.run(TEST_X[:1], [*NEW * 4, NEW[0]])
    with pytest.raises(InputError, match="holds no sample"):
        host.run(TEST_X[:1], [NEW[0][:0]])


def test_a_refusal_loses_nothing_and_a_saved_table_comes_back(folder, run_c):
    program = f"""
        static const nmcil_input samples[] = {{{", ".join(map(str, NEW[0].ravel()))}}};
        static nmcil_state state;
        static nmcil_learnt learnt, one_by_one, before;
        static unsigned char flash[sizeof learnt + 1];
        #define UNCHANGED(call, status) assert((call) == (status) && !memcmp(&learnt, &before, sizeof learnt))
        int main(void) {{
            nmcil_result result;
            char name[] = "a";
            int i;
            assert(nmcil_learn(&state, &learnt, "eight", samples, 10) == NMCIL_OK);
            for (i = 0; i < 10; ++i) nmcil_learn(&state, &one_by_one, "eight", samples + i * NMCIL_SAMPLE_SIZE, 1);
            assert(!memcmp(&learnt, &one_by_one, sizeof learnt));
            nmcil_predict(&state, &learnt, samples, &result);
            assert(result.index == 8 && result.classes == 9 && !strcmp(result.name, "eight"));

            for (i = 1; i < NMCIL_MAX_LEARNT; ++i, ++name[0])
                assert(nmcil_learn(&state, &learnt, name, samples, 1) == NMCIL_OK);
            before = learnt;
            UNCHANGED(nmcil_learn(&state, &learnt, "one more", samples, 1), NMCIL_FULL);
            UNCHANGED(nmcil_learn(&state, &learnt, "digit 3", samples, 1), NMCIL_BAD_NAME);
            UNCHANGED(nmcil_learn(&state, &learnt, "", samples, 1), NMCIL_BAD_NAME);
            UNCHANGED(nmcil_learn(&state, &learnt, "{"x" * 32}", samples, 1), NMCIL_BAD_NAME);
            UNCHANGED(nmcil_learn(&state, &learnt, "eight", samples, 0), NMCIL_BAD_COUNT);
            UNCHANGED(nmcil_learn(&state, &learnt, "eight", samples, NMCIL_MAX_SAMPLES), NMCIL_BAD_COUNT);

            UNCHANGED(nmcil_restore(&learnt, flash), NMCIL_NOT_SAVED);
            memset(flash, 0xFF, sizeof flash);
            UNCHANGED(nmcil_restore(&learnt, flash), NMCIL_NOT_SAVED);
            memcpy(flash + 1, &one_by_one, sizeof learnt);
            flash[sizeof learnt] ^= 1;
            UNCHANGED(nmcil_restore(&learnt, flash + 1), NMCIL_NOT_SAVED);
            flash[sizeof learnt] ^= 1;
            assert(nmcil_restore(&learnt, flash + 1) == NMCIL_OK && !memcmp(&learnt, &one_by_one, sizeof learnt));
            return 0;
        }}"""
    run_c(folder, program)


KEEPER = """
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include "nmcil.h"
    static nmcil_state state;
    static nmcil_learnt learnt, again;
    static nmcil_input sample[NMCIL_SAMPLE_SIZE];
    int main(int count, char **arguments) {
        nmcil_result result;
        int i, status = 0;
        if (count > 1) { /* learns three classes, and saves them */
            for (i = 0; i < 3; ++i)
                memset(sample, 5 * i, sizeof sample), nmcil_learn(&state, &learnt, &"abc"[i], sample, 1);
            fwrite(&learnt, sizeof learnt, 1, fopen(arguments[1], "wb"));
        } else { /* from no more bytes than were saved, and than it has room for */
            static char saved[1 << 16];
            size_t size = fread(saved, 1, sizeof learnt, stdin);
            void *exact = memcpy(malloc(size), saved, size);
            status = nmcil_restore(&learnt, exact);
            free(exact);
        }
        if (status) return puts(status == NMCIL_FULL ? "full" : "not saved") < 0;
        if (nmcil_restore(&again, &learnt)) return 1;
        memset(sample, 7, sizeof sample);
        nmcil_predict(&state, &again, sample, &result);
        for (i = 0; i < result.classes; ++i) printf("%d ", (int)result.totals[i]);
        return 0;
    }"""


def keeper(folder, capacity):
    """A program that saves a table if it is given a file, and otherwise restores one from its input."""
    program = Path(f"keeper-{folder.name}-{capacity}").resolve()
    Path("keeper.c").write_text(KEEPER)
    sources = [file for file in folder.glob("*.c") if file.name != "predict.c"]
    flags = "-fsanitize=address", f"-DNMCIL_MAX_LEARNT={capacity}", f"-I{folder}"
    subprocess.run(["cc", *flags, "keeper.c", *sources, "-o", program], check=True)

    def run(*arguments, given=b""):
        return subprocess.run([program, *arguments], input=given, capture_output=True, check=True).stdout

    return run


def test_a_saved_table_survives_another_capacity(folder):
    tiny, small, large = (keeper(folder, capacity) for capacity in (2, 3, 40))
    totals = small("small")
    assert len(totals.split()) == 8 + 3 and large("large") == totals
    for saved in (Path("small").read_bytes(), Path("large").read_bytes()):
        assert small(given=saved) == large(given=saved) == totals
        assert tiny(given=saved) == b"full\n"
    assert small(given=saved[:50] + b"\1" + saved[51:]) == b"not saved\n"


def test_a_table_that_an_earlier_release_saved_comes_back(tmp_path):
    old = Path(__file__).parents[2] / "fixtures/exports-2/c"
    totals = keeper(old, 8)("saved")
    shutil.copy(TEMPLATES / "learning.c", shutil.copytree(old, new := tmp_path / "new"))
    assert len(totals.split()) == 4 + 3 and keeper(new, 12)(given=Path("saved").read_bytes()) == totals
