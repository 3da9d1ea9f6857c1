"""Reading data: named sets, arrays, and folders of images or event recordings. See docs/data.md."""

from nmcil.data.format import Binning, InputFormat
from nmcil.data.inputs import read_inputs
from nmcil.data.load import load_data, load_test_data
from nmcil.data.options import DataOptions, parse_duration
from nmcil.data.samples import Data, Samples
from nmcil.data.sources import locate

__all__ = [
    "Binning",
    "Data",
    "DataOptions",
    "InputFormat",
    "Samples",
    "load_data",
    "load_test_data",
    "locate",
    "parse_duration",
    "read_inputs",
]
