"""Image files and Pillow images, as people keep them, to samples of one size and colour mode."""

import os
import statistics
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from export.model.format import InputFormat, picture_format
from hw_sim.errors import InputError
from nmcil.data.analog import conform_analog, fit_picture, stretched
from nmcil.data.limits import MAX_PHOTO_PIXELS, check_memory
from nmcil.data.options import DataOptions
from nmcil.data.samples import Converted
from nmcil.progress import track

Picture = Path | Image.Image

# Pillow's name for each format that is decoded. Left open, it would hand PostScript to an interpreter.
_FORMATS = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png",
    "BMP": ".bmp",
    "GIF": ".gif",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "AVIF": ".avif",
    "HEIF": ".heic .heif",
    "PPM": ".ppm .pgm .pbm .pnm",
}
PICTURE_SUFFIXES = frozenset(" ".join(_FORMATS.values()).split())
_SMALL_SIDE = 128  # images up to this keep their size
_PHOTO_SIDE = 64


def convert_pictures(
    where: str, pictures: Sequence[Picture], options: DataOptions, like: InputFormat | None
) -> Converted:
    """Samples [N, C, H, W] in the format `like`, or else in one that suits the pictures."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # of odd metadata, and of sizes within our limit
        sizes = [_upright_size(picture) for picture in pictures]
        height, width = like.shape[1:] if like else _input_size(sizes, options.image_size)
        check_memory(where, (len(pictures), 3, height, width))
        x = np.empty((len(pictures), 3, height, width), dtype=np.uint8)
        levels = like.levels if like else _narrow_levels(pictures)
        with ThreadPoolExecutor(_workers(sizes)) as pool:
            decoded = pool.map(lambda picture: _decode(picture, height, width, levels), pictures)
            for i, pixels in enumerate(track(decoded, "Reading images", len(pictures))):
                x[i] = pixels
    if like is None:
        is_grey = all((pixels[1:] == pixels[0]).all() for pixels in x)
        channels = len(options.color_mode or ("L" if is_grey else "RGB"))
        like = picture_format((channels, height, width), scale=255).model_copy(update={"levels": levels})
    return Converted(conform_analog(where, x, 255, like), like, [])


def looks_like_picture(path: Path) -> bool:
    """For files without a suffix, as browsers sometimes save them."""
    try:
        with Image.open(path, formats=_available_formats()):
            return True
    except Image.DecompressionBombError:
        return True
    except (UnidentifiedImageError, ValueError):
        return False


def _input_size(sizes: list[tuple[int, int]], side: int | None) -> tuple[int, int]:
    """The size that most images have, if that is small; else a square that most of them fill."""
    commonest, count = Counter(sizes).most_common(1)[0]
    if side is None and 2 * count > len(sizes) and max(commonest) <= _SMALL_SIDE:
        return commonest
    side = side or min(_PHOTO_SIDE, statistics.median_low(map(min, sizes)))
    return side, side


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def _narrow_levels(pictures: Sequence[Picture]) -> tuple[int, int] | None:
    """Black and white, if all pictures have 16 bits and use little of them, as a thermal camera's do."""
    ranges = []
    for picture in pictures:
        with _opened(picture) as image:
            if not _is_deep(image):
                return None
            ranges.append(np.percentile(np.asarray(image), [0, 2, 98, 100], method="nearest"))
    (least, low), (high, most) = np.min(ranges, 0)[:2].tolist(), np.max(ranges, 0)[2:].tolist()
    # Dead and hot pixels lie far outside, and would flatten all the others.
    black, white = (low, high) if 0 < 16 * (high - low) < most - least else (least, most)
    return (black, white) if 0 < white - black < 2**14 else None


def _workers(sizes: list[tuple[int, int]]) -> int:
    """Threads pay only for large images, and together they hold no more pixels than one at the limit."""
    largest = max(height * width for height, width in sizes)
    return min(os.cpu_count() or 1, 8, MAX_PHOTO_PIXELS // largest) if largest > _SMALL_SIDE**2 else 1


def _upright_size(picture: Picture) -> tuple[int, int]:
    """Height and width as a viewer shows them."""
    with _opened(picture) as image:
        width, height = image.size
        if height * width > MAX_PHOTO_PIXELS:
            raise Image.DecompressionBombError
        # Pillow turns the size of a TIFF by itself.
        may_turn = height != width and image.format != "TIFF"
        is_turned = may_turn and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (width, height) if is_turned else (height, width)


def _decode(picture: Picture, height: int, width: int, levels: tuple[int, int] | None) -> np.ndarray:
    """RGB pixels [3, height, width]: upright, on white where transparent, cropped and scaled."""
    with _opened(picture) as stored:
        image = ImageOps.exif_transpose(stored)
        if _is_deep(stored):
            image = Image.fromarray(stretched(np.asarray(image), levels or (0, 65535)))
        elif levels:
            raise InputError(
                f"{picture} is not a 16-bit grey picture, as the training data was, and scaling it would be a "
                "guess. Give the camera's own values."
            )
        elif image.mode in ("I", "F"):
            raise InputError(f"{picture} has 32-bit pixels of no fixed range. Save it with 8 or 16 bits.")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.asarray(fit_picture(image.convert("RGB"), height, width)).transpose(2, 0, 1)


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    try:
        if isinstance(picture, Path):
            # Given a path, Pillow maps the file, which scrambles an uncompressed TIFF that is turned.
            with picture.open("rb") as file, Image.open(file, formats=_available_formats()) as image:
                yield image
        else:
            yield picture
    except (InputError, MemoryError, PermissionError, FileNotFoundError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{picture} is over the limit of {MAX_PHOTO_PIXELS:,} pixels. Shrink it.") from error
    except Exception as error:  # Pillow's decoders raise a dozen kinds
        if str(picture).lower().endswith((".heic", ".heif")) and "HEIF" not in _available_formats():
            raise InputError(f"Reading {picture} needs pi-heif. Run: pip install 'nmcil[heic]'") from None
        cause = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
        raise InputError(f"{picture} is damaged or is not an image{cause}. Replace or remove it.") from error


@cache
def _available_formats() -> list[str]:
    with suppress(ImportError):
        import pi_heif

        pi_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]
