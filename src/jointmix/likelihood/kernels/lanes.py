"""A Numba type for eight numbers that move together, with ordinary arithmetic.

A subject has few nodes, and the compiler does not vectorise loops that short. With this type the
loops over nodes are vector code on every processor, and still read as scalar formulas.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from jointmix.arrays import Array

WIDTH = 8

Lanes: TypeAlias = Any
Pointer: TypeAlias = Any

_DOUBLE, _INTEGER = ir.DoubleType(), ir.IntType(64)
_VECTOR, _BITS = ir.VectorType(_DOUBLE, WIDTH), ir.VectorType(_INTEGER, WIDTH)
_FUSED = ("contract",)

_LanesType = type("Lanes", (types.Type,), {})
_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def aligned(*shape: int) -> Array:
    """Uninitialised scratch that starts on a cache line, so that no load straddles two."""
    size = 1
    for length in shape:
        size *= length
    memory = np.empty(size + WIDTH)
    skip = -memory.ctypes.data // 8 % WIDTH
    return memory[skip : skip + size].reshape(shape)


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Lanes as they are; a scalar in every lane."""
    if kind == _lanes:
        return value
    index = ir.IntType(32)
    first = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, types.float64), index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)(None))


def _lanewise(build: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that gives `build` all its arguments as lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return build(builder, *(_spread(context, builder, kind, value) for kind, value in pairs))

    return generate


def _define_arithmetic(symbol: Any, instruction: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        return _lanes if _lanes in (left, right) else None

    type_callable(symbol)(lambda context: typer)
    generate = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSED))
    for kinds in ((_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes)):
        lower_builtin(symbol, *kinds)(generate)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_arithmetic(getattr(operator, _name), _instruction)
    _define_arithmetic(getattr(operator, "i" + _name), _instruction)
type_callable(operator.neg)(lambda context: lambda value: _lanes if value == _lanes else None)
lower_builtin(operator.neg, _lanes)(_lanewise(lambda builder, value: builder.fneg(value)))


def _primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = intrinsic(definition)
    return compiled


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any, node: Any) -> Any:
    """Of array[row, node] in a matrix whose rows are contiguous, or of pointer[row + node]."""
    if isinstance(kind, types.CPointer):
        return builder.gep(array, [builder.add(row, node)])
    matrix = context.make_array(kind)(context, builder, array)
    start = builder.bitcast(matrix.data, ir.IntType(8).as_pointer())
    start = builder.gep(start, [builder.mul(row, builder.extract_value(matrix.strides, 0))])
    return builder.gep(builder.bitcast(start, _DOUBLE.as_pointer()), [node])


@_primitive
def pointer(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _address(context, builder, array, *values)

    return types.CPointer(types.float64)(array, types.intp, types.intp), generate


@_primitive
def advanced(typing: Any, start: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return start(start, types.intp), generate


@_primitive
def load_first(typing: Any, start: Any, offset: Any, count: Any) -> Any:
    """From a pointer, with zeros from position `count` on, where memory is not touched."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left = _spread(context, builder, types.intp, builder.sub(values[2], values[1]))
        mask = builder.fcmp_ordered("<", _VECTOR([float(index) for index in range(WIDTH)]), left)
        address = builder.bitcast(builder.gep(values[0], [values[1]]), _VECTOR.as_pointer())
        arguments = [address, ir.IntType(32)(8), mask, _VECTOR(None)]
        kind = ir.FunctionType(_VECTOR, [argument.type for argument in arguments])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.load.v{WIDTH}f64.p0"),
            arguments,
        )

    return _lanes(start, types.intp, types.intp), generate


@_primitive
def load(typing: Any, array: Any, row: Any, node: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return _lanes(array, types.intp, types.intp), generate


@_primitive
def store(typing: Any, array: Any, row: Any, node: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, *values[:3]), _VECTOR.as_pointer())
        builder.store(_spread(context, builder, value, values[3]), address, align=8)

    return types.void(array, types.intp, types.intp, value), generate


@_primitive
def call_family(typing: Any, address: Any, given: Any, cells: Any, sizes: Any) -> Any:
    """Call the loop over rows at `address`, with a tuple of its whole-number arguments."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [*values[1:3], *cgutils.unpack_tuple(builder, values[3])]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.void(types.intp, given, cells, sizes), generate


@_primitive
def spread(typing: Any, value: Any) -> Any:
    return _lanes(value), _lanewise(lambda builder, lanes: lanes)


@_primitive
def total(typing: Any, value: Any) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        kind = ir.FunctionType(_DOUBLE, [_DOUBLE, _VECTOR])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{WIDTH}f64")
        return builder.call(add, [_DOUBLE(-0.0), lanes], fastmath=("reassoc",))

    return types.float64(value), _lanewise(build)


@_primitive
def sqrt(typing: Any, value: Any) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f64"), [lanes]
        )

    return _lanes(value), _lanewise(build)


@_primitive
def totals(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """The totals of four, in the first four lanes, for less than half the work of finding each."""

    def fold(builder: Any, left: Any, right: Any, picks: list[int], gap: int) -> Any:
        indices = ir.VectorType(ir.IntType(32), WIDTH)
        halves = (indices([pick + shift for pick in picks]) for shift in (0, gap))
        return builder.fadd(*(builder.shuffle_vector(left, right, half) for half in halves))

    # Halves are joined first, which costs nothing where eight lanes are two registers.
    def build(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        ac, bd = (fold(builder, *pair, [0, 1, 2, 3, 8, 9, 10, 11], 4) for pair in ((a, c), (b, d)))
        pairs = fold(builder, ac, bd, [0, 8, 2, 10, 4, 12, 6, 14], 1)
        return fold(builder, pairs, pairs, [0, 1, 4, 5] * 2, 2)

    return _lanes(first, second, third, fourth), _lanewise(build)


@_primitive
def lane(typing: Any, value: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float64(value, types.intp), generate


@_primitive
def if_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where left < right, else `otherwise`."""

    def build(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), yes, no)

    return _lanes(left, right, then, otherwise), _lanewise(build)


@_primitive
def polynomial(typing: Any, value: Any, coefficients: Any) -> Any:
    """Coefficients go from the constant up. Terms are joined in pairs, so that few wait (Estrin's scheme)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        power = values[0]
        terms = [
            _spread(context, builder, types.float64, c) for c in cgutils.unpack_tuple(builder, values[1])
        ]
        while len(terms) > 1:
            pairs = [
                builder.fadd(builder.fmul(high, power, flags=_FUSED), low, flags=_FUSED)
                for low, high in zip(terms[::2], terms[1::2], strict=False)
            ]
            terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
        return terms[0]

    return _lanes(value, coefficients), generate


def _on_bits(instruction: str) -> Callable[..., Any]:
    def definition(typing: Any, value: Any, operand: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            constant = _spread(context, builder, types.float64, builder.bitcast(values[1], _DOUBLE))
            bits = [builder.bitcast(lanes, _BITS) for lanes in (values[0], constant)]
            return builder.bitcast(getattr(builder, instruction)(*bits), _VECTOR)

        return _lanes(value, types.int64), generate

    definition.__name__ = f"bits_{instruction}"
    return _primitive(definition)


#: Integer operations on the bits of each lane, for exp and log.
bits_add, bits_and, bits_left, bits_right = map(_on_bits, ("add", "and_", "shl", "lshr"))
