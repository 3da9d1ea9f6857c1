"""Lets one kernel read and write float32 or bfloat16. numpy has no bfloat16, so that travels as int16."""

from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import overload
from numpy import ndarray
from torch import Tensor


def as_array(tensor: Tensor) -> ndarray:
    """Its values in C order, shared where they already are."""
    array = (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    return array if array.flags.c_contiguous else as_array(tensor.contiguous())


def load(array: ndarray, index: int) -> Any:
    """array[index] as a float32. For kernels only."""


def store(array: ndarray, index: int, value: np.float32) -> None:
    """array[index] = value, rounded to the nearest if need be. For kernels only."""


@overload(load, strict=False)
def _load(array: Any, index: Any) -> Any:
    if array.dtype == types.float32:
        return lambda array, index: array[index]
    return lambda array, index: np.int32(np.int32(array[index]) << 16).view(np.float32)


@overload(store, strict=False)
def _store(array: Any, index: Any, value: Any) -> Any:
    def whole(array: Any, index: Any, value: Any) -> None:
        array[index] = value

    def half(array: Any, index: Any, value: Any) -> None:
        bits = np.float32(value).view(np.int32)
        array[index] = np.int32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # a tie goes to the even neighbour

    return whole if array.dtype == types.float32 else half
