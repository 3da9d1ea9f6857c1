import json

import numpy as np
import pytest
from PIL import Image

import nmcil
from hw_sim.errors import InputError
from nmcil.api.inspect import inspect
from nmcil.show.inspection import show_inspect
from nmcil.show.text import console

COLOURS = {"[red]$\\x$": (255, 0, 0), "猫\x1b": (0, 0, 255)}


@pytest.fixture
def photos(tmp_path):
    for name, colour in COLOURS.items():
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for i in range(5):
            image = Image.new("RGB", (12, 10), colour)
            image.putpixel((i, 0), (9, 9, 9))
            image.save(folder / f"{i}.png")
    (folder / "clip.mov").touch()
    return tmp_path / "photos"


def test_the_result_and_its_display(photos):
    result = json.loads(json.dumps(inspect(photos, test_fraction=0.4, color_mode="L")))
    assert (result["kind"], result["shape"], result["range"]) == ("grey images", [1, 10, 12], [9, 76])
    assert result["classes"] == [{"name": name, "train": 3, "test": 2} for name in COLOURS]
    (note,) = result["notes"]
    assert note["items"] == [str(photos / "猫\x1b" / "clip.mov")] and result["warnings"] == [note["text"]]
    with console.capture() as captured:
        show_inspect(result)
    for text in "Grey images: 10 in 2 classes", "[red]$", "猫\\x1b", "4: held out", "1x10x12":
        assert text in captured.get()


def test_the_sheet_has_a_row_for_each_class_and_overwrites_only_a_sheet(photos, tmp_path):
    for _ in range(2):
        pixels = np.asarray(Image.open(inspect(photos, sheet=tmp_path / "sheet.png")["sheet"]).convert("RGB"))
    red, blue = (np.flatnonzero((pixels == colour).all(2).any(1)) for colour in COLOURS.values())
    assert len(red) > 50 and red.max() < blue.min()
    for path, message in (next(photos.rglob("0.png")), "not a contact sheet"), (tmp_path / "a.pdf", r"\.png"):
        with pytest.raises(InputError, match=message):
            inspect(photos, sheet=path)


@pytest.mark.parametrize(
    ("shape", "settings", "kind"),
    [
        ((7,), {}, "feature vectors"),
        ((30, 3), {"series": True}, "series"),
        ((30, 3), {"series": True, "encoding": "events"}, "series"),
        ((3, 2, 6, 6), {"bin_width": "1ms"}, "event frames"),
        ((5, 6, 6), {"channel_axis": "first"}, "arrays"),
    ],
)
def test_every_kind_is_shown_and_drawn(tmp_path, shape, settings, kind):
    x = np.random.default_rng(0).integers(0, 9, (3, *shape))
    result = inspect((x, [0, 0, 0]), sheet=tmp_path / "sheet.png", **settings)
    show_inspect(result)
    assert result["kind"] == kind and np.asarray(Image.open(result["sheet"])).std() > 0


def test_with_a_run_the_data_is_read_as_learn_would_read_it(photos, tmp_path):
    x, settings = np.random.default_rng(0).random((8, 6, 6)), {"backbone": "mlp", "width": 4, "epochs": 1}
    run = nmcil.train(data=(x, [0, 1] * 4), out=tmp_path / "run", method="finetune", quiet=True, **settings)
    result = inspect(photos / "[red]$\\x$", run=run.path)
    assert result["shape"] == [1, 6, 6] and [each["name"] for each in result["classes"]] == ["[red]$\\x$"]
