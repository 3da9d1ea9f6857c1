"""Reading data: named sets, arrays, and folders of images, recordings, sounds or series. See docs/data.md."""

from export.model.format import Binning, InputFormat
from export.model.front_end import FrontEnd
from nmcil.data.account import Account, Note
from nmcil.data.inputs import read_inputs, read_pieces
from nmcil.data.labels import class_key
from nmcil.data.load import load_data, load_test_data
from nmcil.data.options import DataOptions, parse_duration
from nmcil.data.related import sample_fingerprints
from nmcil.data.samples import Data, Samples
from nmcil.data.sound import read_pcm
from nmcil.data.sources import locate

__all__ = [
    "Account",
    "Binning",
    "Data",
    "DataOptions",
    "FrontEnd",
    "InputFormat",
    "Note",
    "Samples",
    "class_key",
    "load_data",
    "load_test_data",
    "locate",
    "parse_duration",
    "read_inputs",
    "read_pcm",
    "read_pieces",
    "sample_fingerprints",
]
