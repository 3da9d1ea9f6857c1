"""The file formats. Each writes a lowered network, and opens a file to run it."""

from export.formats.nir_file import NirFile
from export.formats.onnx_file import OnnxFile

FORMATS: dict[str, type[NirFile] | type[OnnxFile]] = {"nir": NirFile, "onnx": OnnxFile}
