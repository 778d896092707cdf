"""Unaligned reads and writes by address, for Numba kernels. The caller checks bounds and keeps the memory alive."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recprep.transforms.core.compiled import kernel as kernel


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def _peek(bits: int) -> Any:
    @intrinsic
    def peek(typing: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = builder.load(builder.inttoptr(args[0], ir.IntType(bits).as_pointer()), align=1)
            return builder.zext(value, ir.IntType(64))

        return types.int64(types.int64), emit

    return peek


def _poke(bits: int) -> Any:
    @intrinsic
    def poke(typing: Any, at: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            target = builder.inttoptr(args[0], ir.IntType(bits).as_pointer())
            builder.store(builder.trunc(args[1], ir.IntType(bits)), target, align=1)

        return types.void(types.int64, types.int64), emit

    return poke


peek8, peek16, peek32, peek64 = map(_peek, (8, 16, 32, 64))
poke8, poke16, poke32, poke64 = map(_poke, (8, 16, 32, 64))


@intrinsic
def copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, source = (builder.inttoptr(at, cgutils.voidptr_t) for at in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


@kernel
def copy_loosely(target: int, source: int, size: int) -> None:
    """Reads and writes at least 16 bytes, which for a short value is quicker than a call."""
    if size <= 16:
        poke64(target, peek64(source))
        poke64(target + 8, peek64(source + 8))
    else:
        copy(target, source, size)


@intrinsic
def shift_right(typing: Any, value: Any, bits: Any) -> Any:
    """`>>` that shifts zeros in."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.lshr(*args)


@intrinsic
def leading_zeros(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctlz(args[0], ir.IntType(1)(0))


@intrinsic
def count_ones(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def high_bits32(typing: Any, at: Any) -> Any:
    """The top bit of each of the next 32 bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 32)
        data = builder.load(builder.inttoptr(args[0], vector.as_pointer()), align=1)
        bits = builder.bitcast(builder.icmp_signed("<", data, vector(None)), ir.IntType(32))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(types.int64), emit


@intrinsic
def prefetch(typing: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), number(0), number(3), number(1)])

    return types.void(types.int64), emit
