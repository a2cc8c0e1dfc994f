"""What a kernel may use besides indexing, arithmetic, comparisons, `abs`, `min` and `max`.

The bodies here are the scalar forms that CUDA runs. `lanes` holds the SIMD form of each.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

LANES = 16

# Numba gives these their real types, which differ by device.
Array: TypeAlias = Any
Lane: TypeAlias = Any  # an index: one position on CUDA, `LANES` consecutive ones on a CPU
Real: TypeAlias = Any  # the value at a `Lane`

_Function = TypeVar("_Function", bound=Callable[..., Any])

unregistered: list[Callable[..., Any]] = []  # Numba is imported only once there is work for it


def compiled(function: _Function) -> _Function:
    """Mark a kernel, or a function that kernels call."""
    unregistered.append(function)
    return function


def where(condition: Any, if_true: Real, if_false: Real) -> Real:
    """Lanes cannot branch apart, so they choose between two computed values."""
    return if_true if condition else if_false


def full_like(example: Real, value: float) -> Real:
    """A constant in every lane, to start a variable that a loop then updates."""
    return np.float32(value)


def to_float64(value: Real) -> Real:
    return np.float64(value)


def floor(value: Real) -> Real:
    return math.floor(value)


def log2(value: Real) -> Real:
    """Of a positive value that is neither denormal nor infinite."""
    return math.log2(value)


def exp2(value: Real) -> Real:
    """Of a value between -125 and 125."""
    return math.exp2(value)


def sqrt(value: Real) -> Real:
    return math.sqrt(value)


def lowest_bit(bits: np.uint64) -> np.uint64:
    """The number of the lowest bit that is set. This and the next take no lanes."""
    return np.uint64((int(bits) & -int(bits)).bit_length() - 1)


def highest_bit(bits: np.uint64) -> np.uint64:
    return np.uint64(int(bits).bit_length() - 1)


def look_up(table: Array, position: Real) -> Real:
    """`table[position]`, where each lane has a whole number of its own."""
    return table[int(position)]


def load_within(array: Array, row: int, column: Lane, stop: int) -> Real:
    """`array[row, column]` where 0 <= column < stop, and zero elsewhere."""
    return array[row, column] if 0 <= column < stop else np.float32(0)


def store_within(array: Array, row: int, column: Lane, stop: int, value: Real) -> None:
    """Set `array[row, column]` where 0 <= column < stop."""
    if 0 <= column < stop:
        array[row, column] = value


def add_to(array: Array, index: tuple[Any, ...], value: Real) -> None:
    """`array[index] += value`, where several lanes of one row may meet at an element."""
    if value != 0:
        atomic_add(array, index, value)


def atomic_add(array: Array, index: tuple[Any, ...], value: Real) -> None:
    """`cuda_compiler` gives this its body, since Numba's CUDA target is slow to import."""
