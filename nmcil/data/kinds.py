"""Telling what kind of data a folder holds, from its names and a few of its files."""

from pathlib import Path

from nmcil.data.binning import convert_recordings
from nmcil.data.convert import family_of
from nmcil.data.files import list_folder
from nmcil.data.load import reading
from nmcil.data.options import DataOptions
from nmcil.data.pictures import convert_pictures

_KINDS = {"sounds": "sounds", "tables": "series"}
_LOOKED_AT = 9
_SMALLEST_PHOTO = {"RGB": 24, "L": 40}  # pixels a side. Smaller pictures are icons, digits or a sensor's map.


def kind_of_folder(folder: Path, options: DataOptions) -> str | None:
    """Such as "photos", "small pictures", "sounds", "series" or "event recordings". None without samples."""
    with reading():
        if not (samples := list_folder(folder).root.samples):
            return None
        some = samples[:: -(-len(samples) // _LOOKED_AT)]
        families = {family_of(path, options, None) for path in some}
        if families == {"recordings"}:
            height, width = convert_recordings(str(folder), some, options, None).input.shape[1:]
            return "event recordings" if height == width else "oblong event recordings"
        if families != {"images"}:
            return _KINDS.get(min(families))
        form = convert_pictures(str(folder), some, DataOptions(), None).input
    is_photo = not form.levels and min(form.shape[1:]) >= _SMALLEST_PHOTO[form.color_mode or "L"]
    return "photos" if is_photo else "small pictures"
