"""What Speck's own camera must show a network."""

from typing import TypedDict

from export.model import Model

POOLS = (4, 2, 1)


class View(TypedDict):
    """The arguments of Sinabs' `DVSLayer`, which pools the camera's pixels and then crops them."""

    pool: list[int]
    crop: list[list[int]]  # the first row and the one after the last; the columns likewise
    merge_polarities: bool


SENSOR_SIDE = 128


def camera_view(model: Model) -> View | None:
    """The whole picture where pooling gives the input's size, and otherwise as much of its middle as it can.

    None if the chip cannot prepare its camera's events as those of the training were prepared.
    """
    channels, *sides = model.input_shape
    pool = next(pool for pool in POOLS if pool * max(sides) <= SENSOR_SIDE)
    pooled = SENSOR_SIDE // pool
    form = model.input
    is_own = form and form.sensor_size == (SENSOR_SIDE, SENSOR_SIDE)
    if (
        channels > 2
        or (is_own and sides != [pooled, pooled])
        or (form and form.binning and form.binning.binary)
    ):
        return None
    crop = [[(pooled - side) // 2, (pooled + side) // 2] for side in sides]
    return {"pool": [pool, pool], "crop": crop, "merge_polarities": channels == 1}


def differences(model: Model) -> list[str]:
    """How that view falls short of the whole picture."""
    view, (_, rows, columns) = camera_view(model), model.input_shape
    if view is None:
        return [
            "Speck's camera cannot give the view that it was trained on, so a computer must send the events"
        ]
    pool = view["pool"][0]
    if rows * pool == columns * pool == SENSOR_SIDE:
        return []
    return [
        f"It sees the middle {rows * pool}x{columns * pool} of the {SENSOR_SIDE}x{SENSOR_SIDE} pixels of Speck's "
        "camera. With an image_size of 32, 64 or 128 it would see them all"
    ]
