"""What a network takes as input, and how a photo or a recording becomes that."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from nmcil.data.limits import MAX_SAMPLE_VALUES, MAX_SIDE, MAX_STEPS

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
ColorMode = Literal["L", "RGB"]


class Binning(BaseModel):
    """How events are counted into frames [frames, 2, H, W], with OFF in channel 0 and ON in channel 1.

    `by` picks an event's frame: "time" cuts the span from the first event to the last into equal parts,
    "count" gives each frame as many events, and "width" gives each frame `bin_width` seconds.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    by: Literal["time", "count", "width"]
    bin_width: Annotated[float, Field(ge=1e-6)] | None = None
    binary: bool = False  # a sensor pixel counts once a frame and polarity, however often it fired

    @model_validator(mode="after")
    def _has_width(self) -> Self:
        if (self.by == "width") != (self.bin_width is not None):
            raise ValueError('bin_width goes with by = "width", and only with it')
        return self


class InputFormat(BaseModel):
    """The `input` object of a run and of an exported file.

    `shape` is that of one time step, channels first; each entry of a feature vector is a channel.
    `color_mode` is Pillow's name, and None for arrays that are not pictures. With `resize`, a picture of
    another size is cropped about its centre to the input's proportions and scaled bilinearly.
    An event at (y, x) counts towards cell (y * H // sensor height, x * W // sensor width). `binning` is
    None for frames that came ready-made.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Literal["analog", "events"]
    shape: tuple[PositiveInt, ...] = Field(min_length=1)
    scale: PositiveFloat = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[PositiveFloat, ...] = (1.0,)
    step: PositiveFloat | None = None
    color_mode: ColorMode | None = None
    resize: Literal["center-crop-bilinear"] | None = None
    frames: Steps | None = None
    sensor_size: tuple[Side, Side] | None = None  # height, width
    binning: Binning | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if math.prod(self.shape) > MAX_SAMPLE_VALUES:
            raise ValueError(f"shape has more than {MAX_SAMPLE_VALUES:,} values")
        if {len(self.mean), len(self.std)} - {1, self.shape[0]}:
            raise ValueError("mean and std need one value, or one a channel")
        if self.color_mode and (len(self.shape), self.shape[0]) != (3, len(self.color_mode)):
            raise ValueError(f"shape does not fit color_mode {self.color_mode}")
        return self

    def preprocess(self, x: np.ndarray) -> np.ndarray:
        """Raw samples [..., *shape] as network input: (x / scale - mean) / std, rounded to `step`."""
        per_channel = (-1,) + (1,) * (len(self.shape) - 1)
        values = np.array(x, dtype=np.float32)
        values /= np.float32(self.scale)
        values -= np.array(self.mean, dtype=np.float32).reshape(per_channel)
        values /= np.array(self.std, dtype=np.float32).reshape(per_channel)
        if self.step is None:
            return values
        return np.round(values / np.float32(self.step)) * np.float32(self.step)


def picture_format(shape: tuple[int, ...], scale: float | None) -> InputFormat:
    """The format of images [C, H, W] whose white is `scale`; None if they are in units of their own."""
    color_modes: dict[int, ColorMode] = {1: "L", 3: "RGB"}
    return InputFormat(
        kind="analog",
        shape=shape,
        scale=scale or 1,
        color_mode=color_modes.get(shape[0]) if scale else None,
        resize="center-crop-bilinear",
    )
