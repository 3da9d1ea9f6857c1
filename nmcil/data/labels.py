"""Class names, and their order."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from hw_sim.errors import InputError
from nmcil.data.limits import MAX_CLASSES, check_limit

_BLANKS = " \t\r\n\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"


def clean_name(name: object) -> str:
    """A label as a class's name, without the spaces and invisible marks that typing leaves at its ends."""
    text = normal_text(name)
    return text.strip(_BLANKS) or text


def class_key(name: str) -> str:
    """The same for names that a reader would take for one class, such as "Hot dog" and "hot_dog (1)"."""
    name = unicodedata.normalize("NFKC", clean_name(name)).casefold()
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", re.sub(r"( \(\d\)|( -)? copy)$", "", name))


def match_classes(names: list[str], known: list[str]) -> list[int]:
    """Each name's index among the known ones, or -1. An exact match wins over one that only reads alike."""
    indices = {class_key(name): index for index, name in enumerate(known)}
    indices |= {name: index for index, name in enumerate(known)}
    return [indices.get(name, indices.get(class_key(name), -1)) for name in names]


def normal_text(name: object) -> str:
    """A label as text. macOS stores accents apart from their letters; NFC makes both spellings one name."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    raw = name if isinstance(name, bytes) else str(name).encode(errors="surrogateescape")
    return unicodedata.normalize("NFC", raw.decode(errors="backslashreplace"))


def natural_key(name: str) -> tuple:
    """Orders numbers by value, alone ("-1", "0.5") or within text ("part2" before "part10")."""
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name):
        return (0, float(name), name)
    pieces = re.split(r"([0-9]{1,18})", name.casefold())
    return (1, [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name)


def sorted_classes(where: str, names: Iterable[str]) -> list[str]:
    distinct = set(names)
    _check_class_count(where, len(distinct))
    return sorted(distinct, key=natural_key)


def _check_class_count(where: str, count: int) -> None:
    check_limit(where, count, MAX_CLASSES, "classes", "Check that the labels are classes.")


def encode_labels(
    where: str, parts: dict[str, np.ndarray], class_names: np.ndarray | None, are_indices: bool = False
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The classes that occur in any part, in label order, and each part's labels as indices into them.

    `are_indices`: the source promises that its labels count from 0.
    """
    found = {key: np.unique(_flat(f"{key} of {where}", y), return_inverse=True) for key, y in parts.items()}
    for distinct, _ in found.values():
        _check_class_count(where, len(distinct))
    texts = {key: [clean_name(label) for label in found[key][0].tolist()] for key in found}
    labels = sorted_classes(where, (text for part in texts.values() for text in part))
    named = {label: label for label in labels}
    if class_names is not None:
        are_text = all(distinct.dtype.kind in "SU" for distinct, _ in found.values())
        named = _name(where, labels, class_names, are_text, are_indices)
    index = {label: i for i, label in enumerate(named)}
    return list(named.values()), {
        key: np.array([index[text] for text in texts[key]], dtype=np.int64)[found[key][1]] for key in found
    }


def _flat(where: str, y: np.ndarray) -> np.ndarray:
    """Labels [N] from labels [N], a column [N, 1] or one-hot rows [N, classes]."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.dtype.kind in "biuf" and ((y == 1).sum(1) == 1).all() and np.isin(y, (0, 1)).all():
        y = y.argmax(1)
    if y.ndim != 1:
        raise InputError(f"{where} has shape {list(y.shape)}. Give one label a sample, or one-hot rows.")
    if y.dtype.kind not in "biufSU" or (
        y.dtype.kind == "f" and not (np.isfinite(y) & (y == y.round())).all()
    ):
        raise InputError(f"{where} holds values that are not class labels. Use whole numbers or strings.")
    return y


def _name(
    where: str, labels: list[str], class_names: np.ndarray, are_text: bool, are_indices: bool
) -> dict[str, str]:
    """The name of each label, in class order."""
    check_limit(where, class_names.size, MAX_CLASSES, "class names", "Give one name a class.")
    names = [clean_name(name) for name in class_names.ravel().tolist()]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"class_names of {where} has '{repeated[0]}' twice. Give each class its own name.")
    present = set(labels)
    numbered = all(re.fullmatch(r"-?[0-9]+", label) for label in labels)
    could_index = numbered and all(0 <= int(label) < len(names) for label in labels)
    if present <= set(names) and (are_text or not could_index):  # the labels are names already
        return {name: name for name in (labels if numbered else names) if name in present}
    if numbered and len(labels) == len(names):
        return dict(zip(labels, names, strict=True))
    if could_index and int(labels[0]) == 1 and not are_indices and names[1] != labels[0]:
        raise InputError(
            f"The labels of {where} start at 1, and there are more class_names than labels, so label 1 could "
            f"be {names[0]!r} or {names[1]!r}. Give one name for each label that occurs."
        )
    if could_index:
        return {label: names[int(label)] for label in labels}
    raise InputError(
        f"The {len(names)} class_names of {where} do not match its {len(labels)} labels, '{labels[0]}' to "
        f"'{labels[-1]}'. Give one name a label, in label order, or leave class_names out."
    )
