"""What a folder's nmcil.json says of its files, and how those compare with it."""

import hashlib
import json
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from export.model.metadata import Header, digest

HEADER_FILE, NETWORK_FILE = "nmcil.json", "nmcil.safetensors"
# What a folder may have if its header lists nothing, as in nmcil 0.1
_UNLISTED = (
    *("blocks.h", "blocks.c", "blocks_dsp.c", "kernels.h", "layers.c", "neurons.c", "synapses.c"),
    *("learning.c", "network.h", "nmcil.c", "nmcil.h", "network.c", "weights.h", "sound.h", "sound.c"),
    *("predict.c", "Makefile", "CMakeLists.txt"),
)
# What make or a compiler would read in place of the folder's Makefile, its headers or the standard ones
_SHADOWS = (
    *("GNUmakefile", "makefile", "*.gch"),
    *(f"{name}.h" for name in ("limits", "stddef", "stdint", "stdio", "stdlib", "string")),
)


class Contents(BaseModel):
    """The keys that nmcil.json has beyond those of any export."""

    name: str | None = None  # that its symbols start with
    cannot_learn: str | None = None  # why not, as a clause
    files: dict[Annotated[str, Field(pattern=r"^(zephyr/)?\w[\w.]*$")], str] = {}  # the hash of each

    def digests(self, folder: Path) -> dict[str, str]:
        """Of those files that are there. Text is the same with any kind of line ending."""
        return {
            name: digest_of(file.read_bytes() if name == NETWORK_FILE else file.read_text("utf-8", "replace"))
            for name in self.files or _UNLISTED
            if (file := folder / name).is_file()
        }

    def header_text(self, header: Header) -> str:
        fields = header.sealed(self.files).model_dump(mode="json") | self.model_dump()
        text = json.dumps(fields, indent=2, ensure_ascii=False)
        return re.sub(r"(?<=\d,)\n +(?=-?\d)", " ", text) + "\n"  # a list of numbers takes one line


def digest_of(content: str | bytes) -> str:
    return digest(content if isinstance(content, str) else hashlib.sha256(content).hexdigest())


def shadows(folder: Path) -> list[str]:
    return sorted(
        file.name for file in folder.iterdir() if any(fnmatchcase(file.name, each) for each in _SHADOWS)
    )
