"""Symbols that belong to one export, so that a program can hold several."""

import re

from export.backends.c.templating import fill
from export.model.metadata import digest
from hw_sim.errors import InputError

PLAIN = "nmcil"  # what the symbols start with in the templates
SYMBOLS = "symbols.h"
_SYMBOL = re.compile(r"\b(?:nmcil_|(?=sound_))(?=\w)")  # where a prefix goes, in a name of the library
_MACRO = re.compile(r"\b(?:NMCIL_|(?=SOUND_))(?=\w)")
# CMake's own targets, the folder's files, and headers that NAME.h would hide
_TAKEN = re.compile(
    r"all|clean|help|install|package|test|blocks|classes|kernels|network|(nmcil|sound)_\w*|predict|sound|symbols|weights|"
    r"assert|complex|ctype|errno|fcntl|features|fenv|float|inttypes|io|limits|locale|math|memory|setjmp|signal|"
    r"std(arg|bool|def|int|io|lib)|strings?|threads|time|unistd|wchar",
    re.IGNORECASE,
)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(
            f"'{name}' cannot start a name in C. Give --name a letter and then up to 63 letters, digits or _."
        )
    if _TAKEN.fullmatch(name) or (name.lower() == PLAIN and name != PLAIN):
        raise InputError(
            f"The name '{name}' is taken in C or in CMake. Choose another, such as --name my_{name}."
        )


def with_own_symbols(files: dict[str, str], name: str | None) -> dict[str, str]:
    """The library's sources with a symbols.h, which renames all that their headers declare.

    The new names hold a hash of the sources. Those of the interface start with `name` if there is one, and
    NAME.h declares them for use beside other networks in one file.
    """
    mark = digest(name or "", *(files[file] for file in sorted(files)))[:12]
    internal = f"{PLAIN}_{mark}"
    prefix = name or internal
    headers = [text for file, text in files.items() if file.endswith(".h") and file != "weights.h"]
    public = _identifiers(files["nmcil.h"], files.get("sound.h", ""))
    symbols = {
        plain: _SYMBOL.sub(f"{prefix if plain in public else internal}_", plain)
        for plain in sorted(filter(_SYMBOL.match, _identifiers(*headers)))
    }
    files = dict(files)
    if name:
        _tie_header_to_library(files, f"export_{mark}_of_{name}")
        files[f"{name}.h"] = _renamed(files["nmcil.h"], name).replace('"sound.h"', f'"{name}_sound.h"')
        if "sound.h" in files:
            files[f"{name}_sound.h"] = _renamed(files["sound.h"], name)
    # The lines that add the table's capacity to a function's name come into play after symbols.h.
    files["nmcil.h"] = re.sub(
        r"^#define nmcil_.*", lambda line: _SYMBOL.sub(f"{prefix}_", line[0]), files["nmcil.h"], flags=re.M
    )
    for file in files.keys() & {
        "kernels.h",
        "nmcil.h",
        "sound.h",
    }:  # before the guard, which all exports share
        files[file] = files[file].replace("\n#ifndef ", f'\n#include "{SYMBOLS}"\n\n#ifndef ', 1)
    return files | {SYMBOLS: fill(SYMBOLS, name=name, mark=mark, symbols=symbols)}


def _tie_header_to_library(files: dict[str, str], symbol: str) -> None:
    """Two networks that were given the same name must not link, or one would answer for both."""
    start, end, rest = files["nmcil.h"].rpartition("#ifdef __cplusplus")
    files["nmcil.h"] = (
        f"{start}/* This header links only with the library that was exported with it. */\n"
        f"extern const char {symbol};\n#ifdef __GNUC__\n"
        f"static const char *const {symbol}_needed __attribute__((used)) = &{symbol};\n#endif\n\n{end}{rest}"
    )
    files["nmcil.c"] += f"\nconst char {symbol} = 0;\n"


def _renamed(header: str, name: str) -> str:
    return _MACRO.sub(f"{name.upper()}_", _SYMBOL.sub(f"{name}_", header))


def _identifiers(*sources: str) -> set[str]:
    code = re.sub(r'/\*.*?\*/|"[^"\n]*"', " ", "\n".join(sources), flags=re.S)
    return set(re.findall(r"\b[A-Za-z_]\w*", code))
