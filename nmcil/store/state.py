"""A task's state is stored as its difference from the last one's, since most exemplars stay from task to task.

Where a tensor shares rows with the earlier one of its name, the file holds only its new rows. `NAME@rows` then
says where each row is, in the earlier rows followed by the new.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from nmcil.store.files import Tensors, read_tensors

_ROWS = "@rows"
_WORTHWHILE_BYTES = 1 << 16


def difference(state: Tensors, earlier: Tensors) -> Tensors:
    stored = dict(state)
    for name, tensor in state.items():
        old = earlier.get(name)
        if old is None or tensor.nbytes < _WORTHWHILE_BYTES or old.dtype != tensor.dtype:
            continue
        rows, old_rows = _rows(tensor.detach().cpu()), _rows(old)
        if rows.shape[1:] == old_rows.shape[1:]:
            known = {row.tobytes(): place for place, row in enumerate(old_rows.numpy())}
            places = torch.tensor([known.get(row.tobytes(), -1) for row in rows.numpy()])
            if 2 * (is_new := places < 0).sum() <= len(places):
                places[is_new] = len(old_rows) + torch.arange(int(is_new.sum()))
                stored |= {name: rows[is_new], name + _ROWS: places}
    return stored


def read_state(folder: Path, files: Sequence[str]) -> Tensors:
    """The whole state of the last of these tasks' files."""
    chain: list[Tensors] = []
    for file in reversed(files):
        tensors = read_tensors(folder, file)
        if chain:  # of an earlier state, only what the later one builds on
            wanted = {name.removesuffix(_ROWS) for name in chain[-1] if name.endswith(_ROWS)}
            tensors = {name: tensor for name, tensor in tensors.items() if name.removesuffix(_ROWS) in wanted}
        chain.append(tensors)
        if not any(name.endswith(_ROWS) for name in tensors):
            break
    state: Tensors = {}
    for tensors in reversed(chain):
        state = restored(tensors, state)
    return state


def restored(stored: Tensors, earlier: Tensors) -> Tensors:
    state = {name: tensor for name, tensor in stored.items() if not name.endswith(_ROWS)}
    for name, new in state.items():
        if name + _ROWS in stored:
            rows = torch.cat([_rows(earlier[name]), new])[stored[name + _ROWS]]
            state[name] = rows if earlier[name].ndim > 1 else rows[0]
    return state


def _rows(tensor: Tensor) -> Tensor:
    """A vector is one row."""
    return tensor if tensor.ndim > 1 else tensor[None]
