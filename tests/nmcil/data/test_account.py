"""Nothing is misread, left out or spoilt without a word."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hw_sim.errors import InputError
from nmcil.data import DataOptions, class_key, load_data, load_test_data, read_inputs, sample_fingerprints

Y = np.arange(60) % 3


def splits(train, test):
    return {"x_train": train, "y_train": Y, "x_test": test, "y_test": Y}


@pytest.mark.parametrize("name", ["digits", "mnist", "cifar100", "nmnist", "nmnist_frames.npz"])
def test_clean_real_data_gives_no_warning(real_data, caplog, name):
    load_data(name)
    assert not caplog.records


def test_the_account_of_a_clean_folder(tmp_path, image_folder, caplog):
    image_folder(tmp_path, "train/ant", "train/b\x1be", "test/ant", "val/ant", count=2)
    (tmp_path / "README.md").touch()
    account = load_data(tmp_path).account
    assert (account.train_counts, account.test_counts) == ([2, 2], [2, 0]) and not caplog.records
    assert account.short() == [
        "Read colour images as 3x8x8, from 0 to 255: 4 to train and 2 to test (its own split).",
        "2 classes: ant, 'b\\x1be'.",
        "Passing over 'val/ant/0.png', 'val/ant/1.png': another split is the test split. "
        "Passing over 'README.md': not a sample.",
    ]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("TrainingSet", "TestSet"),
        ("trainset", "valset"),
        ("train2017", "Eval"),
        ("seg_train/seg_train", "x_test/x_test"),
    ],
)
def test_splits_under_other_names(tmp_path, image_folder, caplog, train, test):
    image_folder(tmp_path / train, "ant", "bee", count=3)
    data = load_data(image_folder(tmp_path / test, "ant", "bee", count=1) and tmp_path)
    assert (data.class_names, len(data.train), len(data.test)) == (
        ["ant", "bee"],
        6,
        2,
    ) and not caplog.records


def test_folders_with_the_same_subfolders_are_not_taken_for_classes(tmp_path, image_folder):
    image_folder(tmp_path, "Lernen/ant", "Lernen/bee", "Lernen/cat", "Prüfen/Ant", "Prüfen/bee", count=2)
    with pytest.raises(InputError, match="class_folders"):
        load_data(tmp_path)
    assert load_data(tmp_path, DataOptions(class_folders="outer")).class_names == ["Lernen", "Prüfen"]
    (tmp_path / "Prüfen/Ant").rename(tmp_path / "Prüfen/ant")
    data = load_data(tmp_path, DataOptions(class_folders="inner", test_pattern="Prüfen"))
    assert (data.class_names, len(data.train), data.test.y.tolist()) == (
        ["ant", "bee", "cat"],
        6,
        [0, 0, 1, 1],
    )
    with pytest.raises(InputError, match="matches test_pattern"):
        load_data(tmp_path, DataOptions(class_folders="inner", test_pattern=tmp_path.name))


def test_other_files_and_bad_links_are_named_with_a_count(tmp_path, image_folder):
    image_folder(tmp_path, "ant", "bee")
    for name in "a.raw", "a.dat", "a.h5", "a.csv", "a.aedat2", "a.mov":
        (tmp_path / "ant" / name).write_text("?")
    (tmp_path / "cat").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="cat is a link to nothing, and could be a class"):
        load_data(tmp_path)
    (tmp_path / "cat").rename(tmp_path / "ant" / "cat")
    (tmp_path / "bee" / "up").symlink_to(tmp_path)
    data = load_data(tmp_path)
    assert np.add(data.account.train_counts, data.account.test_counts).tolist() == [5, 5]
    warnings = "\n".join(data.account.warnings)
    for part in (
        "and 3 more: the samples are images",
        "'ant/a.mov'",
        "'ant/cat': a link to nothing",
        "'bee/up'",
    ):
        assert part in warnings


def test_a_folder_of_files_that_are_not_read_says_so(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "clip.mp4").touch()
    with pytest.raises(InputError, match=r"clip\.mp4, which is in no format"):
        load_data(tmp_path)


FOLDERS = st.lists(
    st.sampled_from(["train", "test", "val", "a", "b", "images", ".git", "__MACOSX"]), max_size=3
)
FILES = st.sampled_from(["1.png", "2.PNG", "notes.txt", "x.csv", "y.wav", "z.mov", ".hidden.png", "LICENSE"])


@given(st.sampled_from(["", "train", "top/train"]), st.lists(st.tuples(FOLDERS, FILES), max_size=7))
def test_every_file_is_used_once_or_accounted_for(tmp_path_factory, home, others):
    root = tmp_path_factory.mktemp("source")
    files = {root / home / name / f"{i}.png" for name in "ab" for i in range(3, 8)}
    files |= {root.joinpath(*folders, name) for folders, name in others}
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(file, "PNG") if file.suffix.lower() == ".png" else file.write_text("?")
    try:
        data = load_data(root)
    except InputError as error:
        assert str(root) in str(error)
        return
    used = [Path(name) for name in (*data.train.names, *data.test.names)]
    named = {Path(item) for note in data.notes if note.text.startswith("Passing") for item in note.items}
    assert len(used) == len(set(used))
    for file in files:
        assert (file in used) != bool(named & {file, *file.parents}), file


def test_names_that_are_almost_alike(tmp_path, image_folder):
    data = load_data(
        image_folder(tmp_path, "Cat", "cat", "cat ", "A", "a", "-1", "1", "hot dog", "hot_dog (1)")
    )
    (note,) = data.notes
    assert note.is_warning and set(note.items) == {"Cat", "cat", "hot dog", "hot_dog (1)"}
    assert np.count_nonzero(data.train.y == data.class_names.index("cat")) == 8
    assert class_key("c0 ") == class_key("C0") != class_key("c 0")


@pytest.mark.parametrize(
    "labels", [np.array(["1", "2", "10"]), np.array([1, 2, 10]), np.array([b"0", b"2", b"1"])]
)
def test_labels_that_are_names_keep_them(rng, labels):
    y = labels.repeat([5, 10, 15])
    data = load_data({"x": rng.random((30, 2)), "y": y, "class_names": np.unique(y.astype(str))[::-1]})
    counts = dict(zip(data.class_names, data.account.test_counts, strict=True))
    assert counts == dict(zip(labels.astype(str), [1, 2, 3], strict=True))


@pytest.mark.parametrize("labels", [[1, 2, 3], [1, 3, 3]])
def test_labels_from_one_with_a_name_to_spare_are_ambiguous(rng, labels):
    with pytest.raises(InputError, match="label 1 could be 'a' or 'b'"):
        load_data({"x": rng.random((60, 2)), "y": np.array(labels)[Y], "class_names": list("abcd")})


@pytest.mark.parametrize(("train", "test"), [("_train", "_valid"), ("_train", "_validation"), ("", "_test")])
def test_keys_are_used_or_named(rng, train, test):
    x, others = rng.random((2, 60, 2), dtype=np.float32)
    source = {f"X{train}": x, f"y{train}": Y, f"x{test}": others, f"y{test}": Y, "x_tset": x}
    data = load_data(source)
    assert np.array_equal(data.train.x, x) and np.array_equal(data.test.x, others)
    assert np.array_equal(load_test_data(source)[0].x, others)
    assert data.account.warnings == ["Passing over 'x_tset': no key of a data set."]


@pytest.mark.parametrize("shape", [(60, 5), (60, 3, 6, 6)])
@pytest.mark.parametrize("scale", [lambda x: x * 255, lambda x: x, lambda x: x / 100])
def test_splits_in_different_ranges(rng, shape, scale):
    train, test = rng.random((2, *shape))
    assert not load_data(splits(2 * train - 1, 2 * test - 1)).account.warnings
    assert "spread unlike" in load_data(splits(2 * train - 1, scale(test))).account.warnings[0]


def test_splits_with_different_event_rates(rng):
    train, test = rng.poisson([[[[[[0.2]]]]], [[[[[2]]]]]], (2, 60, 3, 2, 5, 5))
    assert "events on average" in load_data(splits(train, test)).account.warnings[0]


def test_the_same_files_in_two_splits_or_two_classes(tmp_path, image_folder):
    image_folder(tmp_path, "train/a", "train/b", "test/b")
    shutil.copytree(tmp_path / "train/a", tmp_path / "test/a")
    (tmp_path / "train/b/more").symlink_to(tmp_path / "train/a")
    leak, conflict = load_data(tmp_path).account.warnings
    assert "copies of 5 test samples" in leak and "10 training samples are in more than one class" in conflict


def test_fingerprints_follow_the_values_alone(rng):
    x = rng.integers(0, 256, (5, 2, 3), dtype=np.uint8)
    wider = x.astype(np.int16)
    wider[4, 0, 0] += 256
    assert (sample_fingerprints(x) == sample_fingerprints(wider)).tolist() == [True] * 4 + [False]
    assert np.array_equal(sample_fingerprints(x[::-1].astype(np.float32)), sample_fingerprints(x)[::-1])
    assert len(set(sample_fingerprints(x))) == 5 and len(sample_fingerprints(x[:0])) == 0


@pytest.mark.parametrize("has_dead_pixel", [False, True])
def test_16_bit_pictures_of_a_narrow_range_keep_their_detail(tmp_path, rng, save_image, has_dead_pixel):
    detail = rng.choice([0, 40, 120], (5, 12, 12))
    values = (7400 + detail).astype(np.uint16)
    if has_dead_pixel:
        values[:, 0, 0] = detail[:, 0, 0] = 0
    files = [save_image(tmp_path / "a" / f"{i}.png", picture) for i, picture in enumerate(values)]
    like = load_data(tmp_path).input
    for given_input in files, values:
        assert np.array_equal(read_inputs(given_input, like)[1][:, 0], detail * 255 // 120)
    with pytest.raises(InputError, match="not a 16-bit"):
        read_inputs(Image.new("L", (12, 12)), like)
    older = like.model_copy(update={"levels": None})
    assert np.array_equal(read_inputs(files, older)[1][:, 0], (values + 128) // 257)


def test_pictures_that_conversion_leaves_blank_are_named(tmp_path, image_folder, save_image, rng):
    white_on_nothing = np.dstack([np.full((8, 8), 255), rng.integers(0, 256, (8, 8))]).astype(np.uint8)
    save_image(image_folder(tmp_path, "a") / "a" / "logo.png", white_on_nothing)
    (warning,) = load_data(tmp_path).account.warnings
    assert "blank" in warning and "logo.png" in warning


def test_heic_from_a_phone_is_read_upright(tmp_path, save_image):
    writer = pytest.importorskip("pillow_heif")
    pixels = np.dstack([*np.indices((96, 64)) * 2, np.full((96, 64), 90)]).astype(np.uint8)
    exif = Image.Exif()
    exif[274] = 6  # to be turned clockwise
    (tmp_path / "a").mkdir()
    on_its_side = writer.from_bytes("RGB", (96, 64), np.rot90(pixels).tobytes())
    on_its_side.save(tmp_path / "a" / "IMG_1.HEIC", quality=95, exif=exif.tobytes())
    assert abs(load_test_data(tmp_path)[0].x[0].transpose(1, 2, 0) - pixels.astype(int)).mean() < 2
