"""Write a loop once, as scalar Python; run it as SIMD on a CPU and as threads on CUDA."""

from cidet.transforms.kernels.launch import launch
from cidet.transforms.kernels.operation import Operation
from cidet.transforms.kernels.primitives import (
    LANES,
    Array,
    Lane,
    Real,
    add_to,
    compiled,
    exp2,
    floor,
    full_like,
    highest_bit,
    load_within,
    log2,
    look_up,
    lowest_bit,
    sqrt,
    store_within,
    to_float64,
    where,
)

__all__ = [
    "LANES",
    "Array",
    "Lane",
    "Operation",
    "Real",
    "add_to",
    "compiled",
    "exp2",
    "floor",
    "full_like",
    "highest_bit",
    "launch",
    "load_within",
    "log2",
    "look_up",
    "lowest_bit",
    "sqrt",
    "store_within",
    "to_float64",
    "where",
    "whole_lanes",
]


def whole_lanes(count: int) -> int:
    """`count` rounded up to a multiple of `LANES`, as any axis that a lane indexes must be."""
    return -(-count // LANES) * LANES
