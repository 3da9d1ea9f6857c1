"""The front end for sound, as C."""

import textwrap
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from export.model.front_end import FrontEnd

_TEMPLATES = Path(__file__).with_name("templates")


def render_sound(front_end: FrontEnd) -> dict[str, str]:
    """The text of sound.h and sound.c, which compute `front_end.features` bit for bit."""
    templates = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.filters["numbers"] = _numbers
    return {
        name: templates.get_template(f"{name}.j2").render(front_end=front_end, tables=front_end.tables)
        for name in ("sound.h", "sound.c")
    }


def _numbers(values: np.ndarray) -> str:
    return textwrap.indent(textwrap.fill(", ".join(map(str, values.tolist())), width=104), "    ")
