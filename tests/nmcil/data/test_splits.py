"""Related samples stay on one side. Each test knows which scene or recording a sample came from."""

import wave

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hw_sim.errors import InputError
from nmcil.config.validation import validate
from nmcil.data import DataOptions, Samples, load_data, sample_fingerprints
from nmcil.data.related import groups_of, relations
from nmcil.data.splitting import hold_out
from nmcil.loop.tasks import make_task


def origins(part, x, origin):
    """Where each of these samples came from."""
    known = dict(zip(sample_fingerprints(x).tolist(), origin.tolist(), strict=True))
    return {known[each] for each in sample_fingerprints(part.x).tolist()}


def assert_apart(data, x, origin):
    task = make_task(data, validate({}), [0, 1], 1, 0)
    train, validation, test = (origins(part, x, origin) for part in (task.train, task.validation, task.test))
    assert train and validation and test and not (train & validation or train & test or validation & test)
    assert 0.1 < len(task.test) / len(x) < 0.3


def bursts(rng, scenes=40, shots=4):
    """Smooth scenes, shot with a shake of one pixel in 48, another exposure and noise."""
    looks = [Image.fromarray(rng.integers(40, 200, (6, 6), np.uint8)).resize((50, 50)) for _ in range(scenes)]
    origin = rng.permutation(np.arange(scenes).repeat(shots))
    shakes = rng.integers(0, 3, (len(origin), 2))
    x = np.stack(
        [np.asarray(looks[i])[a : a + 48, b : b + 48] for i, (a, b) in zip(origin, shakes, strict=True)]
    )
    x = x * rng.uniform(0.8, 1.2, (len(x), 1, 1)) + rng.normal(0, 4, x.shape)
    return x.clip(0, 255).astype(np.uint8)[:, None], origin


def windows(rng, recordings, length=64, hop=32, count=6, channels=3):
    walks = rng.normal(0, 1, (recordings, length + hop * count, channels)).cumsum(1).astype(np.float32)
    x = np.stack([walk[start : start + length] for walk in walks for start in range(0, hop * count, hop)])
    return x, np.arange(recordings).repeat(count)


@pytest.mark.parametrize("scenes", [40, 300])  # the second is more than is compared all with all
def test_bursts_in_any_order(rng, scenes):
    x, origin = bursts(rng, scenes)
    data = load_data((x, origin % 2))
    if scenes < 100:
        assert_apart(data, x, origin)
    else:
        assert len(origins(data.train, x, origin) & origins(data.test, x, origin)) <= 3
    assert f"much alike, in {scenes} groups" in data.account.short()[-1]


@pytest.mark.parametrize("form", ["series", "standardised", "grey pictures", "features"])
def test_overlapping_windows_in_any_order(rng, form):
    x, origin = windows(rng, 30, channels=1 if form == "features" else 3)
    if form == "standardised":
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    order = rng.permutation(len(x))
    x, origin = x[order].squeeze(), origin[order]
    is_series = form in ("series", "standardised")
    data = load_data((x, origin % 2), DataOptions(series=is_series or None))
    assert_apart(data, np.ascontiguousarray(x.transpose(0, 2, 1)) if is_series else x, origin)


def test_windows_of_event_frames(rng):
    streams = rng.poisson(0.5, (30, 30, 2, 8, 8)).astype(np.uint8)
    x = np.stack([stream[start : start + 10] for stream in streams for start in range(0, 20, 5)])
    origin = np.arange(30).repeat(4)
    assert_apart(load_data((x, origin % 2)), x, origin)


def test_windows_of_sound_at_any_gain(rng, tmp_path):
    for recording in range(20):
        sound = rng.normal(0, 3000, 24_000)
        (folder := tmp_path / str(recording % 2)).mkdir(exist_ok=True)
        for start in range(0, 16_000, 4000):
            with wave.open(str(folder / f"{rng.integers(10**6)}-{recording}.wav"), "wb") as file:
                file.setparams((1, 2, 16_000, 0, "NONE", ""))
                file.writeframes((sound[start : start + 8000] * rng.uniform(0.5, 2)).astype("<i2").tobytes())
    data = load_data(tmp_path)
    train, test = ({name.rsplit("-", 1)[1] for name in part.names} for part in (data.train, data.test))
    assert (len(train), len(test), len(train & test)) == (16, 4, 0)


def test_one_long_recording_a_class_is_cut_in_time(rng):
    x, origin = windows(rng, 2, count=60, hop=16)
    data = load_data((x, origin), DataOptions(series=True))
    task = make_task(data, validate({}), [0, 1], 1, 0)
    train, validation, test = (
        set(part.x.ravel().tolist()) for part in (task.train, task.validation, task.test)
    )
    assert len(task.train) > 50 and len(task.validation) > 10 and len(task.test) == 24
    assert not (train & validation or train & test or validation & test)


def test_a_given_split_loses_its_leaks_or_is_made_anew(rng):
    x, origin = bursts(rng)
    for is_test, warning in (
        ((origin < 8) | (np.arange(len(x)) < 5), "left out"),
        (np.arange(len(x)) < 30, "anew"),
    ):
        arrays = {"x_train": x[~is_test], "x_test": x[is_test]}
        data = load_data(arrays | {"y_train": origin[~is_test] % 2, "y_test": origin[is_test] % 2})
        assert_apart(data, x, origin)
        assert warning in data.account.warnings[0]


def test_a_class_that_is_there_twice_is_refused(rng):
    x = rng.integers(0, 256, (20, 8, 8), np.uint8)
    with pytest.raises(InputError, match="in 'cat' and 'kitten'"):
        load_data((np.concatenate([x, x[:10]]), ["cat"] * 10 + ["dog"] * 10 + ["kitten"] * 10))


def test_a_class_with_a_few_usual_looks_has_each_on_both_sides(rng):
    look = rng.integers(8, size=400)
    x = (rng.integers(20, 230, (8, 12, 12))[look] + rng.integers(0, 20, (400, 12, 12))).astype(np.uint8)
    data = load_data((x, look % 2))
    assert origins(data.train, x, look) == origins(data.test, x, look) == set(range(8))


def test_rows_of_a_few_categories_are_not_taken_for_copies(rng):
    x = rng.integers(0, 2, (200, 2))
    data = load_data((x, x[:, 0] ^ x[:, 1]))
    assert len(np.unique(data.train.x, axis=0)) == 4 and not data.notes


@pytest.mark.parametrize("name", ["mnist", "fsdd", "nmnist"])
def test_real_samples_that_only_look_alike_stay_apart(real_data, name):
    data = load_data(name)
    some = data.train[np.flatnonzero(data.train.y < 2)[:1500]]
    sizes = np.bincount(groups_of(relations(some.x, some.y, data.input, some.names)))
    assert sizes.max() <= 4 and len(sizes) > 0.98 * len(some)


@given(st.lists(st.integers(0, 6), min_size=2, max_size=40), st.floats(0.05, 0.9))
def test_a_held_out_part_is_whole_groups_and_never_all(groups, fraction):
    groups = np.array(groups)
    train, test = hold_out(Samples(groups, 0 * groups, groups=groups), ["a"], fraction, seed=0)
    assert len(train) and bool(test) == (len(set(groups)) > 1) and not set(train.x) & set(test.x)
