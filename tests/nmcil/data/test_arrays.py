import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

from hw_sim.errors import InputError
from nmcil.data import DataOptions, load_data, load_test_data

LABELS = np.arange(12) % 3


def mirrored(x):
    """Other samples in the same range, since copies of the training samples would be split anew."""
    return np.flip(x, (1, -1) if x.ndim > 2 else 1)


def both(x, y=LABELS, **more):
    return {
        "x_train": x,
        "y_train": y,
        "x_test": mirrored(x),
        "y_test": y,
    } | more


@pytest.fixture
def images(rng):
    return rng.integers(0, 256, (12, 3, 6, 5), dtype=np.uint8)


@pytest.mark.parametrize("dtype", ["u1", "i8", ">u2", "f2", "f8"])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_every_type_and_channel_order_gives_the_same_images(tmp_path, images, dtype, axes):
    np.savez(tmp_path / "a.npz", **both(images.transpose(axes).astype(dtype)))
    data = load_data(tmp_path / "a.npz")
    np.testing.assert_array_equal(data.train.x, images, strict=True)
    assert (data.input.scale, data.input.color_mode, data.train.y.dtype) == (255, "RGB", np.int64)


@pytest.mark.parametrize("shape", [(12, 7), (12, 6, 5), (12, 3, 6, 5)])
def test_each_channel_is_standardised(rng, shape):
    data = load_data(both(rng.normal(5, 3, shape)))
    values = np.moveaxis(data.input.preprocess(data.train.x), 1, 0).reshape(data.input.shape[0], -1)
    assert values.mean(1) == pytest.approx(0, abs=1e-5)
    assert values.std(1) == pytest.approx(1, abs=1e-5)


def test_without_normalising_images_run_from_zero_to_one(images):
    for x in images, images / 255:
        data = load_data(both(x), DataOptions(normalize=False))
        assert data.input.preprocess(data.train.x) == pytest.approx(images / 255)


def test_constant_feature_becomes_zero(rng):
    data = load_data(both(np.c_[np.full(12, 0.1), np.zeros(12), rng.random(12)]))
    assert not data.input.preprocess(data.train.x)[:, :2].any()


@pytest.mark.parametrize(
    ("labels", "names", "expected"),
    [
        ([1, 2, 3], None, ["1", "2", "3"]),
        ([-1.0, 2.0, 10.0], None, ["-1", "2", "10"]),
        (["2", "10", "100"], None, ["2", "10", "100"]),
        ([b"ant", b"Bee", "猫".encode()], None, ["ant", "Bee", "猫"]),
        ([1, 2, 3], ["z", "y", "x"], ["z", "y", "x"]),
        ([0, 2, 4], list("abcde"), ["a", "c", "e"]),
        (["dog", "cat", "ant"], ["dog", "cat", "eel", "ant"], ["dog", "cat", "ant"]),
        ([[5], [6], [7]], None, ["5", "6", "7"]),
        (np.eye(3), None, ["0", "1", "2"]),
        ([0, 1, 2], ["../x", "<b>", "=1+1"], ["../x", "<b>", "=1+1"]),
    ],
)
def test_labels(images, labels, names, expected):
    data = load_data(both(images, np.array(labels)[LABELS], **({"class_names": names} if names else {})))
    assert data.class_names == expected
    assert data.train.y.tolist() == data.test.y.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_train": np.zeros((12, 3, 8, 3))}, "ambiguous.*channel_axis"),
        ({"x_train": np.zeros((12, 9, 8, 8))}, "ambiguous"),
        ({"x_train": np.zeros(12)}, "has shape"),
        ({"x_train": np.zeros((0, 5))}, "at least one sample"),
        ({"x_train": np.full((12, 5), np.nan)}, "NaN"),
        ({"x_train": np.full((12, 5), "a")}, "integers or floats"),
        (both(np.full((12, 2, 2, 5, 5), 0.5)), "fractional"),
        ({"x_test": np.zeros((12, 5))}, "cannot be converted"),
        ({"y_train": LABELS[1:]}, "one label a sample"),
        ({"y_train": LABELS / 2}, "not class labels"),
        ({"y_train": np.ones((12, 3))}, "one-hot"),
        ({"y_test": LABELS + 1}, "Class '3'.*no training"),
        ({"y_train": LABELS.astype(object)}, "Python objects"),
        ({"class_names": ["a", "b"]}, "do not match"),
        ({"class_names": ["a", "b", "a"]}, "twice"),
        ({"y_test": None}, "x_test but no y_test"),
        ({"x_train": None, "y_train": None}, "only test data"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(tmp_path, images, change, message):
    np.savez(tmp_path / "a.npz", **{k: v for k, v in (both(images) | change).items() if v is not None})
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / "a.npz")


def test_channel_axis_settles_an_ambiguous_layout(rng):
    x = rng.integers(0, 256, (12, 3, 8, 3))
    assert (load_data(both(x), DataOptions(channel_axis="first")).train.x == x).all()
    assert (load_data(both(x), DataOptions(channel_axis="last")).train.x == x.transpose(0, 3, 1, 2)).all()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_cut_or_altered_file_is_named_or_reads_the_same(tmp_path, images, save):
    path = tmp_path / "broken.npz"
    save(path, **both(images))
    whole = path.read_bytes()
    for position in range(0, len(whole), 29):
        for content in (
            whole[:position],
            whole[:position] + bytes([whole[position] ^ 85]) + whole[position + 1 :],
        ):
            path.write_bytes(content)
            try:
                data = load_data(path)
            except InputError as error:
                assert "broken.npz" in str(error)
            else:
                assert np.array_equal(data.train.x, images) and np.array_equal(data.test.x, mirrored(images))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.floats(0.01, 0.99), st.integers(0, 2**40))
def test_a_class_splits_alone_as_it_does_among_others(sizes, fraction, seed):
    y = np.repeat(np.arange(len(sizes) + 1), [*sizes, 9])
    x, options = np.arange(len(y))[:, None], DataOptions(test_fraction=fraction)
    data = load_data((x, y), options, seed=seed)
    assert sorted([*data.train.x[:, 0], *data.test.x[:, 0]]) == list(range(len(y)))
    for label, size in enumerate(sizes):
        assert label in data.train.y and (label in data.test.y) == (size > 1)
    alone = load_data((x[-9:], y[-9:]), options, seed=seed)
    assert alone.test.x.tolist() == data.test.x[data.test.y == len(sizes)].tolist()


def test_seed_changes_the_split():
    source = (np.arange(100)[:, None], np.zeros(100, int))
    first, second = (load_data(source, seed=seed).test.x.tolist() for seed in (0, 1))
    assert len(first) == 20 and first != second


def test_test_data_needs_no_training_samples(tmp_path, images):
    np.savez(tmp_path / "only.npz", X_test=images, y_test=LABELS)
    np.savez(tmp_path / "unsplit.npz", x=images, y=LABELS)
    np.savez(tmp_path / "unread.npz", **both(mirrored(images)) | {"x_train": np.array([None])})
    for path in tmp_path.iterdir():
        test, names, _ = load_test_data(path)
        assert np.array_equal(test.x, images) and names == ["0", "1", "2"]


def test_test_data_of_a_training_part_is_what_training_held_out(images):
    source = {"x_train": images, "y_train": LABELS}
    assert np.array_equal(load_test_data(source, seed=3)[0].x, load_data(source, seed=3).test.x)


def test_like_converts_the_range_both_ways(images):
    bytes_format, floats_format = load_data(both(images)).input, load_data(both(images / 255)).input
    data = load_data(both(images / 255), like=bytes_format)
    assert data.input is bytes_format
    np.testing.assert_array_equal(data.train.x, images, strict=True)
    assert load_data(both(images), like=floats_format).train.x == pytest.approx(images / 255)
    assert load_data(data, like=floats_format).train.x == pytest.approx(images / 255)
    assert load_data(data) is data


def test_like_refuses_to_guess_units(images):
    standardised = (images - 128.0) / 60
    for trained_on, arrives in (images, standardised), (standardised, images):
        with pytest.raises(InputError, match="would be a guess"):
            load_data(both(arrives), like=load_data(both(trained_on)).input)


def test_frames_stay_integer_counts(rng):
    frames = rng.integers(0, 300, (12, 4, 2, 6, 6))
    data = load_data(both(np.moveaxis(frames, 2, -1).astype(float)))
    assert (data.input.kind, data.input.shape, data.train.x.dtype) == ("events", (2, 6, 6), np.int16)
    assert np.array_equal(data.input.preprocess(data.train.x), frames)
    shrunk = load_data(both(frames), DataOptions(image_size=3)).train.x
    assert np.array_equal(shrunk, frames.reshape(12, 4, 2, 3, 2, 3, 2).sum((4, 6)))
    for other, message in (
        (frames[:, :3], "3 frames"),
        (frames[..., :5], "shape"),
        (frames[:, 0], "not event"),
    ):
        with pytest.raises(InputError, match=message):
            load_data(both(other), like=data.input)


def test_tensors_and_datasets_equal_arrays(images):
    x, y = torch.from_numpy(images), torch.from_numpy(LABELS)
    expected = load_data((images, LABELS))
    for source in (x, y), TensorDataset(x, y), (images.tolist(), LABELS.tolist()):
        data = load_data(source)
        assert np.array_equal(data.test.x, expected.test.x) and data.input == expected.input
    assert np.array_equal(load_data((TensorDataset(x, y), TensorDataset(~x[:4], y[:4]))).test.x, ~images[:4])
    with pytest.raises(InputError, match="not pairs"):
        load_data(TensorDataset(x))
    with pytest.raises(InputError, match="Cannot read data from a ndarray"):
        load_data(images)


def test_a_dataset_of_pillow_images_equals_its_folder(tmp_path, image_folder):
    dataset = ImageFolder(image_folder(tmp_path, "cat", "dog"))
    assert np.array_equal(load_data(dataset).train.x, load_data(tmp_path).train.x)
    assert load_data(Subset(dataset, range(5, 10))).class_names == ["dog"]
