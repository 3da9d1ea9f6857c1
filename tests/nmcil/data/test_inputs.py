import numpy as np
import pytest
import torch
from PIL import Image

from hw_sim.errors import InputError
from nmcil.data import load_data, load_test_data, read_inputs


def test_images_arrays_and_tensors_in_memory_equal_their_files(tmp_path, image_folder):
    like = load_data(image_folder(tmp_path, "a")).input
    files, expected = read_inputs(tmp_path, like)
    image = Image.open(files[0])
    tensor = torch.from_numpy(expected) / 255
    for one in image, np.asarray(image), tensor[0].requires_grad_(), image.convert("RGBA"):
        names, x = read_inputs(one, like)
        assert names == ["input"] and np.array_equal(x, expected[:1])
    names, x = read_inputs([image, files[1], tensor[2:4], expected[4]], like)
    assert names == ["input 0", files[1], "input 2[0]", "input 2[1]", "input 3"]
    np.testing.assert_array_equal(x, expected, strict=True)


@pytest.mark.parametrize("given", [None, 3, [b"bytes"], [], np.float32(1), np.zeros((0, 3))])
def test_what_is_no_input_is_refused(given):
    with pytest.raises(InputError):
        read_inputs(given, load_data((np.eye(4), [0, 0, 1, 1])).input)


@pytest.mark.parametrize(("count", "held_out"), [(1, 0), (2, 1), (5, 1)])
def test_a_folder_of_few_photos_is_one_more_class(tmp_path, image_folder, count, held_out):
    like = load_data(image_folder(tmp_path / "old", "a")).input
    folder = image_folder(tmp_path, "mug", count=count) / "mug"
    data = load_data(folder, like=like)
    assert (data.class_names, len(data.train)) == (["mug"], count - held_out)
    assert data.test.x.shape == (held_out, 3, 8, 8)
    assert len(load_test_data(folder, like=like)[0]) == count


def test_one_class_may_have_a_subfolder(tmp_path, image_folder):
    like = load_data(image_folder(tmp_path / "old", "a")).input
    folder = image_folder(image_folder(tmp_path, "mug") / "mug", "more", count=2)
    samples, names, _ = load_test_data(folder, like=like)
    assert (len(samples), names) == (7, ["mug"])
