"""Arrays of images or features: their range, their conversion to a format, and their statistics."""

import numpy as np
from PIL import Image, ImageOps

from export.model.format import InputFormat, picture_format
from hw_sim.errors import InputError
from nmcil.data.limits import check_memory
from nmcil.data.options import DataOptions
from nmcil.data.samples import blocks, compact, is_whole

_OVERSHOOT = 0.25  # noise and cubic resizing push images of 0 to 1 a little past both ends


def white_level(x: np.ndarray) -> float | None:
    """1 for values from 0 to 1, 255 for whole numbers up to that, and None for any other units."""
    low, high = float(x.min()), float(x.max())
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 1
    return 255 if low >= 0 and high <= 255 and is_whole(x) else None


def analog_format(parts: list[np.ndarray], scale: float | None, options: DataOptions) -> InputFormat:
    """The format of the first part, before normalisation. `scale` is white's value, if that is stated."""
    x = parts[0]
    if x.ndim == 2:
        return InputFormat(kind="analog", shape=x.shape[1:], scale=255 if x.dtype == np.uint8 else 1)
    if scale is None and all(white_level(other) for other in parts[1:] if other.dtype == x.dtype):
        scale = white_level(x)
    channels = len(options.color_mode) if options.color_mode else x.shape[1]
    size = (options.image_size,) * 2 if options.image_size else x.shape[2:]
    form = picture_format((channels, *size), scale)
    are_pictures = scale or options.image_size or options.series is False
    return form if are_pictures else form.model_copy(update={"measured": ("size",)})


def conform_analog(where: str, x: np.ndarray, scale: float | None, like: InputFormat) -> np.ndarray:
    """Samples [N, features] or [N, C, H, W] in the size, colour mode and range of `like`."""
    recolors = like.color_mode is not None and x.shape[1] in (1, 3)
    resizes = like.resize is not None and x.ndim == 4 and (recolors or x.shape[1] == like.shape[0])
    if resizes and "size" in like.measured:  # these may be no pictures, so a crop could lose what matters
        resizes = x.shape[2] * like.shape[2] == x.shape[3] * like.shape[1]
    if x.shape[1:] != like.shape and not resizes:
        raise InputError(
            f"The samples of {where} have shape {list(x.shape[1:])}, and cannot be converted to the input's "
            f"{list(like.shape)}. Give samples like those of the training data."
        )
    if like.levels and not scale and x.max() > 255:
        x = stretched(x, like.levels)
    scale = scale or _scale_beside(where, x, like)
    if x.shape[1:] != like.shape:
        x = _fit(where, compact(x) if scale > 1 else x.astype(np.float32), like.shape)
    if scale != like.scale:
        x = x.astype(np.float32) * np.float32(like.scale) / np.float32(scale)
        x = x if like.scale == 1 else np.rint(x).clip(0, like.scale)
    return compact(x)


def stretched(values: np.ndarray, levels: tuple[int, int]) -> np.ndarray:
    """Bytes, with the first level as 0 and the second as 255."""
    black, white = levels
    return np.rint((values.astype(np.float64) - black) * 255 / (white - black)).clip(0, 255).astype(np.uint8)


def fit_picture(image: Image.Image, height: int, width: int) -> Image.Image:
    return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)


def normalized(input_format: InputFormat, x: np.ndarray) -> InputFormat:
    """The format with each channel's mean and standard deviation over the samples `x`."""
    axes = (0, *range(2, x.ndim))
    count = x.size // x.shape[1]
    mean = x.mean(axes, dtype=np.float64, keepdims=True)
    std = np.sqrt(sum(np.square(block - mean).sum(axes) for block in blocks(x)) / count)
    mean, std = mean.ravel() / input_format.scale, std / input_format.scale
    std[std <= 1e-7 * abs(mean)] = 1  # a constant channel
    return input_format.model_copy(update={"mean": _rounded(mean), "std": _rounded(std)})


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """The shortest decimals that give the same float32."""
    return tuple(float(str(value)) for value in values.astype(np.float32))


def _scale_beside(where: str, x: np.ndarray, like: InputFormat) -> float:
    """The value in `x` that stands for `like.scale`."""
    if x.ndim == 2:
        if like.scale == 1 or is_whole(x):
            return like.scale
    elif like.color_mode is None and like.scale == 1:  # units of its own, which 8-bit pictures are not in
        if x.dtype != np.uint8 or x.max() <= 1:
            return 1
    elif white := white_level(x):
        return like.scale if white > 1 and x.max() <= like.scale else white
    wanted = "floats in the same units" if like.scale == 1 else f"whole numbers from 0 to {like.scale:g}"
    raise InputError(
        f"The samples of {where} are {x.dtype} from {x.min():g} to {x.max():g}, unlike the training data, "
        f"and scaling them would be a guess. Save them as that was: {wanted}."
    )


def _fit(where: str, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Images resized and recoloured as Pillow does it to a photo."""
    channels, height, width = shape
    x = x if x.dtype == np.uint8 else x.astype(np.float32, copy=False)
    check_memory(where, (len(x), max(channels, x.shape[1]), height, width), x.itemsize)
    if x.shape[2:] != (height, width):
        fitted = np.empty((*x.shape[:2], height, width), dtype=x.dtype)
        for plane in np.ndindex(x.shape[:2]):
            fitted[plane] = fit_picture(Image.fromarray(x[plane]), height, width)
        x = fitted
    if x.shape[1] > channels:
        luma = np.array([19595, 38470, 7471]) / 65536  # ITU-R 601, in Pillow's fixed point
        grey = (np.einsum("nchw,c->nhw", block, luma)[:, None] for block in blocks(x))
        rounding = 0.5 if x.dtype == np.uint8 else 0
        return np.concatenate([(block + rounding).astype(x.dtype) for block in grey])
    return x if x.shape[1] == channels else x.repeat(channels, axis=1)
