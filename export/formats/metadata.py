"""What an exported file says about itself: one JSON string under the key `nmcil`."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from nmcil.data import InputFormat
from nmcil.data.format import Steps
from nmcil.errors import InputError

KEY = "nmcil"
FORMAT_VERSION = 1
DT = 1e-4  # the only step that snnTorch's importer knows


class Metadata(BaseModel):
    """docs/formats.md describes each field."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    task: PositiveInt
    time_steps: Steps
    dt: PositiveFloat = DT
    class_names: Annotated[list[str], Field(min_length=1)]
    input: InputFormat
    neurons: PositiveInt
    bits: int | None = None
    exact: bool = False
    plain: bool = False
    streaming: bool = False
    network_id: str
    checksum: str = ""

    def sealed(self, digests: Mapping[str, str]) -> Self:
        """With the checksum of these fields and of the file's parts."""
        fields = self.model_dump(mode="json", exclude={"checksum"}, exclude_defaults=True)
        return self.model_copy(update={"checksum": digest(json.dumps([fields, digests], sort_keys=True))})


def parse_metadata(text: Any, path: Path) -> Metadata | None:
    """None for a file that has none, such as another framework's."""
    if text is None:
        return None
    try:
        fields = json.loads(text)
        if fields["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has export format {fields['format_version']}, and this nmcil reads up to "
                f"{FORMAT_VERSION}. Upgrade nmcil to open it."
            )
        return Metadata.model_validate(fields)
    except (json.JSONDecodeError, UnicodeError, ValidationError, LookupError, TypeError, RecursionError):
        raise InputError(f"The nmcil metadata of {path} is damaged. Export the file again.") from None


def digest(*values: Any) -> str:
    """A hash of text, numbers and arrays by value, whichever type a reader gives them back in."""
    hashed = hashlib.sha256()
    for value in values:
        if isinstance(value, str):
            hashed.update(f"{len(value)}:{value}".encode())
        else:
            array = np.ascontiguousarray(value, dtype="<f8")
            hashed.update(str(array.shape).encode())
            hashed.update(array.data)
    return hashed.hexdigest()[:24]
