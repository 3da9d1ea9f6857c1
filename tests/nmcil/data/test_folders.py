import shutil
import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image

from hw_sim.errors import InputError
from nmcil.data import DataOptions, load_data, load_test_data, read_inputs


def turned(pixels):
    """Stored on its side, as a phone does, with the tag that sets it upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return Image.fromarray(np.rot90(pixels)), {"exif": exif}


def transparent(pixels):
    """White is stored as transparent black."""
    is_white = pixels == 255
    return Image.fromarray(np.dstack([pixels * ~is_white, 255 * ~is_white]).astype(np.uint8)), {}


def in_mode(mode, **options):
    return lambda pixels: (Image.fromarray(pixels).convert(mode), options)


WAYS_TO_SAVE = [
    (".PNG", in_mode("RGBA")),
    (".bmp", in_mode("RGB")),
    (".gif", in_mode("P")),
    (".tif", in_mode("CMYK")),
    (".webp", in_mode("RGB", lossless=True)),
    (".pgm", in_mode("L")),
    (".jpg", in_mode("L", format="PNG")),
    ("", in_mode("L", format="PNG")),
    (".png", lambda pixels: (Image.fromarray(pixels.astype(np.uint16) * 257), {})),
    (".pgm", lambda pixels: (Image.fromarray(pixels.astype(np.uint16) * 257), {})),
    (".png", turned),
    (".tiff", turned),
    (".png", transparent),
]


def test_a_folder_as_people_keep_it_equals_a_clean_one(tmp_path, rng, save_image):
    clean, kept = tmp_path / "clean", tmp_path / "kept"
    for name, count in {"café": 13, "猫": 14, "[red] =1+1": 2, "один": 1}.items():
        folder = kept / unicodedata.normalize("NFD", name)
        for i in range(count):
            pixels = rng.choice(np.array([0, 40, 200, 255], np.uint8), (9, 6))
            save_image(clean / name / f"{i:03}.png", pixels)
            suffix, convert = WAYS_TO_SAVE[i % len(WAYS_TO_SAVE)]
            image, options = convert(pixels)
            save_image(folder / ("later" if i > 11 else "") / f"IMG {i}{suffix}", image, **options)
        for clutter in ".DS_Store", "._IMG 0.PNG", "Thumbs.db", "desktop.ini", "notes.txt", "LICENSE":
            (folder / clutter).write_bytes(b"not an image")
        (folder / "up").symlink_to(folder)
    for clutter in "__MACOSX/猫/0.png", ".ipynb_checkpoints/0.png", "猫/@eaDir/0.png", "cover.png":
        save_image(kept / clutter, pixels)
    (kept / "New folder").mkdir()

    expected, data = load_data(clean), load_data(kept)
    assert data.class_names == expected.class_names == ["[red] =1+1", "café", "один", "猫"]
    assert data.input == expected.input and data.input.shape == (1, 9, 6)
    for got, wanted in (data.train, expected.train), (data.test, expected.test):
        assert np.array_equal(got.x, wanted.x) and np.array_equal(got.y, wanted.y)
    assert len(data.train) + len(data.test) == 30


@pytest.mark.parametrize(("suffix", "options"), [(".jpg", {"quality": 100}), (".tif", {}), (".png", {})])
def test_turned_images_keep_their_upright_size(tmp_path, save_image, suffix, options):
    pixels = np.arange(0, 240, 10, dtype=np.uint8).reshape(6, 4)
    image, exif = turned(pixels)
    save_image(tmp_path / "a" / f"0{suffix}", image, **exif, **options)
    np.testing.assert_allclose(load_test_data(tmp_path)[0].x[0, 0], pixels, atol=2)


@pytest.mark.parametrize(
    ("train", "test", "unused"),
    [
        ("train", "test", "val"),
        ("TRAIN", "Val", "docs"),
        ("training_set", "test_set", "single"),
        ("pets/Training", "pets/validation", "pets/extra"),
        ("train/train", "test/test", "val"),
    ],
)
def test_split_folders(tmp_path, image_folder, train, test, unused):
    image_folder(tmp_path / train, "10", "9", "Cat", count=3)
    image_folder(tmp_path / test, "10", "cat", count=2)
    image_folder(tmp_path / unused, "9", count=1)
    data = load_data(tmp_path)
    assert data.class_names == ["9", "10", "Cat"]
    assert (len(data.train), data.test.y.tolist()) == (9, [1, 1, 2, 2])
    (tmp_path / train / "9" / "0.png").write_bytes(b"")
    samples, names, _ = load_test_data(tmp_path)
    assert np.array_equal(samples.x, data.test.x) and names == data.class_names


def test_a_class_may_be_called_train(tmp_path, image_folder):
    image_folder(tmp_path, "bus", "train", "train/steam", "test tube")
    assert load_data(tmp_path).class_names == ["bus", "test tube", "train"]


def test_an_unlabelled_test_folder_is_passed_over(tmp_path, image_folder, caplog):
    data = load_data(image_folder(tmp_path, "train/a", "train/b", "test"))
    assert (data.class_names, len(data.train), len(data.test)) == (["a", "b"], 8, 2)
    assert "Passing over" in caplog.text


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ([], "no class folders"),
        (["."], "no class folders"),
        (["train", "test"], "no class folders"),
        (["photos/cat", "photos/dog"], "one class, or a folder of classes"),
        (["train/cat", "train/dog", "unsorted"], "one class, or a folder of classes"),
        (["cat/train", "cat/test", "dog/train", "dog/test"], "within a class"),
        (["train/cat", "test/dog"], "Class 'dog'.*no training"),
        (["test/cat"], "only test data"),
    ],
)
def test_doubtful_layouts_are_refused(tmp_path, image_folder, folders, message):
    with pytest.raises(InputError, match=message):
        load_data(image_folder(tmp_path, *folders, count=2))


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "empty.png", "link.png", "phone.HEIC", "array.npy"])
def test_an_unreadable_sample_is_named(tmp_path, image_folder, save_image, rng, name):
    path = image_folder(tmp_path, "a") / "a" / name
    if name.startswith("cut"):
        content = save_image(path, rng.integers(0, 256, (32, 32), dtype=np.uint8)).read_bytes()
        path.write_bytes(content[: len(content) * 2 // 3])
    elif name == "link.png":
        path.symlink_to(tmp_path / "gone.png")
    else:
        path.touch()
    with pytest.raises(InputError, match=name):
        load_data(tmp_path)


def test_photos_are_cropped_about_the_centre(tmp_path, save_image):
    for i, (height, width) in enumerate([(100, 300), (400, 200), (90, 90)]):
        pixels = np.zeros((height, width, 3), np.uint8)
        top, left = (max(0, (side - min(height, width)) // 2 - 4) for side in (height, width))
        pixels[top : height - top, left : width - left] = (255, 0, 0)
        save_image(tmp_path / "a" / f"{i}.png", pixels)
    samples, _, found = load_test_data(tmp_path)
    assert found.shape == (3, 64, 64)
    assert (samples.x.transpose(0, 2, 3, 1) == (255, 0, 0)).all()


def test_a_class_splits_alone_as_it_does_among_others(tmp_path, image_folder):
    together = load_data(image_folder(tmp_path, "a", "b", count=10), seed=5)
    shutil.rmtree(tmp_path / "a")
    alone = load_data(tmp_path, seed=5, like=together.input)
    assert np.array_equal(alone.test.x, together.test.x[together.test.y == 1])


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_photos_and_arrays_convert_alike_and_as_documented(tmp_path, rng, save_image, mode):
    photos = rng.integers(0, 256, (4, 20, 30, 3), dtype=np.uint8)
    files = [save_image(tmp_path / "a" / f"{i}.png", photo) for i, photo in enumerate(photos)]
    samples, _, like = load_test_data(tmp_path, DataOptions(image_size=7, color_mode=mode))
    by_hand = [
        Image.open(file).resize((7, 7), Image.BILINEAR, (5, 0, 25, 20)).convert(mode) for file in files
    ]
    assert np.array_equal(samples.x, [np.atleast_3d(image).transpose(2, 0, 1) for image in by_hand])

    np.save(tmp_path / "all.npy", photos)
    np.save(tmp_path / "one.npy", photos[0].transpose(2, 0, 1))
    names, x = read_inputs([tmp_path / "a", tmp_path / "all.npy", tmp_path / "one.npy", files[1]], like)
    assert np.array_equal(x, samples.x[[0, 1, 2, 3, 0, 1, 2, 3, 0, 1]])
    assert names[3:5] + names[8:] == [
        str(files[3]),
        f"{tmp_path}/all.npy[0]",
        f"{tmp_path}/one.npy",
        str(files[1]),
    ]


def test_a_picture_or_an_array_of_a_digit_gives_the_embedded_digit(tmp_path, save_image):
    digits = load_data("digits")
    pixels = digits.test.x[:3, 0]
    save_image(tmp_path / "0.png", np.rint(pixels[0] * (255 / 16)).astype(np.uint8))
    np.save(tmp_path / "1.npy", pixels[1].astype(float))
    np.save(tmp_path / "2.npy", pixels)
    np.testing.assert_array_equal(
        read_inputs(tmp_path, digits.input)[1], digits.test.x[[0, 1, 0, 1, 2]], strict=True
    )


def test_inputs_of_the_wrong_kind_are_refused(tmp_path, image_folder, events, rng):
    images = load_data(image_folder(tmp_path, "a")).input
    features = load_data((rng.random((4, 3)), [0] * 4)).input
    np.savez(tmp_path / "events.npz", **events())
    (tmp_path / "events.bin").write_bytes(bytes(10))
    (tmp_path / "empty").mkdir()
    for name, like, message in [
        ("a", features, "not pictures"),
        ("events.npz", images, "event recording"),
        ("events.bin", images, "event recording"),
        ("missing.png", images, "does not exist"),
        ("empty", images, "no images"),
    ]:
        with pytest.raises(InputError, match=message):
            read_inputs([tmp_path / name], like)
