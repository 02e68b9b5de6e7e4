"""Arithmetic on whole rows of an interpreter's registers, in explicit vectors. A row is `width` lanes long."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import Function
from .layout import VECTOR

WIDEST = 32  # lanes that an interpreter takes at once: enough to hide its dispatch, and few enough for the cache
_INDEX = ir.IntType(32)


def _row(builder: Any, memory: Any, offset: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(memory, [offset]), ir.VectorType(ir.DoubleType(), lanes).as_pointer())


def _across(builder: Any, width: Any, emit: Function) -> None:
    """Call ``emit(first lane, lanes)`` so as to cover the row."""
    with builder.if_else(builder.icmp_signed("==", width, width.type(WIDEST))) as (whole, in_parts):
        with whole:
            emit(width.type(0), WIDEST)
        with in_parts, cgutils.for_range_slice(builder, width.type(0), width, width.type(VECTOR)) as (lane, _):
            emit(lane, VECTOR)


@intrinsic
def multiply_add(_context: Any, registers: Any, _out: Any, _a: Any, _b: Any, _c: Any, _sign: Any, _width: Any) -> Any:
    """``sign * a * b + c``."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        memory, *rows, sign, width = arguments

        def some(lane: Any, lanes: int) -> None:
            out, *operands = (_row(builder, memory, builder.add(row, lane), lanes) for row in rows)
            a, b, c = (builder.load(each, align=8) for each in operands)
            first = builder.insert_element(a.type(None), sign, _INDEX(0))
            signs = builder.shuffle_vector(first, first, ir.VectorType(_INDEX, lanes)(None))
            product = builder.fmul(builder.fmul(a, signs), b, flags=["contract"])
            builder.store(builder.fadd(product, c, flags=["contract"]), out, 8)

        _across(builder, width, some)
        return context.get_dummy_value()

    return types.void(registers, *[types.int64] * 4, types.float64, types.int64), emit


@intrinsic
def sum_of_products(_context: Any, registers: Any, _out: Any, code: Any, _at: Any, _terms: Any, _width: Any) -> Any:
    """The numbers of the factors' registers are in `code`, in pairs, from position `at` on."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        memory, out, words, at, terms, width = arguments

        def some(lane: Any, lanes: int) -> None:
            def factor(position: Any) -> Any:
                register = builder.sext(builder.load(builder.gep(words, [position])), width.type)
                return builder.load(
                    _row(builder, memory, builder.add(builder.mul(register, width), lane), lanes), align=8
                )

            total = cgutils.alloca_once_value(builder, ir.VectorType(ir.DoubleType(), lanes)(None))
            end = builder.add(at, builder.add(terms, terms))
            with cgutils.for_range_slice(builder, at, end, at.type(2)) as (position, _):
                term = builder.fmul(factor(position), factor(builder.add(position, at.type(1))), flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            builder.store(builder.load(total), _row(builder, memory, builder.add(out, lane), lanes), 8)

        _across(builder, width, some)
        return context.get_dummy_value()

    return types.void(registers, types.int64, code, *[types.int64] * 3), emit
