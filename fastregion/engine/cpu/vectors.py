"""Short vectors for kernels, as portable LLVM IR: LLVM picks the instructions for the processor at hand.

Vectors take `+ - * /`, comparisons (which give masks), and `& | << >>` on their bits. A number beside a vector stands
for a vector full of it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, overload, register_model, type_callable

Lanes = Any  # a vector, or a mask, inside a kernel
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), vector.lanes))


def _primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make a kernel function from a rule for its result type and the code that emits it."""

    def define(emit: Callable[..., Any]) -> Any:
        @intrinsic(prefer_literal=True)
        def primitive(_: Any, *arguments: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                return emit(_Emitter(context, builder, signature.return_type), *zip(values, arguments, strict=True))

            return result(*arguments)(types.StarArgTuple.from_types(arguments)), lower

        return primitive

    return define


Value = tuple[Any, Any]  # an LLVM value and its Numba type


class _Emitter:
    def __init__(self, context: Any, builder: Any, result: Any) -> None:
        self.context, self.builder, self.result = context, builder, result

    def llvm(self, numba_type: Any) -> Any:
        return self.context.get_value_type(numba_type)

    def spread(self, value: Value, vector: Vector) -> Any:
        if isinstance(value[1], Vector):
            return value[0]
        empty = self.llvm(vector)(ir.Undefined)
        first = self.builder.insert_element(empty, self.context.cast(self.builder, *value, vector.element), _INT32(0))
        return self.shuffle(first, [0] * vector.lanes)

    def shuffle(self, vector: Any, order: list[int], second: Any = None) -> Any:
        return self.builder.shuffle_vector(vector, second or vector, ir.VectorType(_INT32, len(order))(order))

    def pointer(self, array: Value, index: Value, vector: Vector) -> Any:
        fields = self.context.make_array(array[1])(self.context, self.builder, array[0])
        offset = self.context.cast(self.builder, *index, types.int64)
        if self.context.enable_boundscheck:
            for end in (offset, self.builder.add(offset, _INT64(vector.lanes - 1))):
                cgutils.do_boundscheck(self.context, self.builder, end, fields.nitems)
        return self.builder.bitcast(self.builder.gep(fields.data, [offset]), self.llvm(vector).as_pointer())

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def masked(self, address: Value, count: Value, vector: Vector) -> tuple[str, tuple[Any, ...]]:
        """Give the suffix and the arguments of an LLVM intrinsic that touches only the first `count` lanes."""
        numbers = Vector(types.int32, vector.lanes)
        mask = self.builder.icmp_signed("<", self.llvm(numbers)(list(range(vector.lanes))), self.spread(count, numbers))
        name = f"v{vector.lanes}{'f' if isinstance(vector.element, types.Float) else 'i'}{vector.element.bitwidth}.p0"
        return name, (self.builder.inttoptr(address[0], self.llvm(vector).as_pointer()), _INT32(1), mask)

    def compare(self, symbol: str, left: Any, right: Any, element: Any) -> Any:
        if isinstance(element, types.Float):
            return self.builder.fcmp_ordered(symbol, left, right)
        return (self.builder.icmp_signed if element.signed else self.builder.icmp_unsigned)(symbol, left, right)

    def arithmetic(self, name: str, left: Any, right: Any, element: Any) -> Any:
        if name in "<>":
            return self.builder.select(self.compare(name, left, right, element), left, right)
        if isinstance(element, types.Float) and name == "and_":
            words = ir.VectorType(ir.IntType(element.bitwidth), left.type.count)
            both = self.builder.and_(self.builder.bitcast(left, words), self.builder.bitcast(right, words))
            return self.builder.bitcast(both, left.type)
        if isinstance(element, types.Float):
            return getattr(self.builder, f"f{name}")(left, right, flags=("contract",))
        return getattr(self.builder, name)(left, right)

    def halve(self, name: str, vector: Any, element: Any, lanes: int) -> Any:
        while (half := vector.type.count // 2) >= lanes:
            low, high = (self.shuffle(vector, list(range(start, start + half))) for start in (0, half))
            vector = self.arithmetic(name, low, high, element)
        return vector


def _vector_among(*arguments: Any) -> Any:
    return next((argument for argument in arguments if isinstance(argument, Vector)), None)


def _like(vector: Any, dtype: Any) -> Any:
    return Vector(dtype.dtype, vector.lanes) if isinstance(vector, Vector) else dtype.dtype


@_primitive(lambda value, dtype, lanes: Vector(dtype.dtype, lanes.literal_value))
def splat(code: _Emitter, value: Value, dtype: Value, lanes: Value) -> Any:
    return code.spread(value, code.result)


@_primitive(lambda lanes: Vector(types.int32, lanes.literal_value))
def lane_numbers(code: _Emitter, lanes: Value) -> Any:
    return code.llvm(code.result)(list(range(code.result.lanes)))


@_primitive(lambda array, index, lanes: Vector(array.dtype, lanes.literal_value))
def load(code: _Emitter, array: Value, index: Value, lanes: Value) -> Any:
    """Load from a contiguous array, as if it were flat."""
    return code.builder.load(code.pointer(array, index, code.result), align=1)


@_primitive(lambda array, index, vector: types.none)
def store(code: _Emitter, array: Value, index: Value, vector: Value) -> Any:
    code.builder.store(vector[0], code.pointer(array, index, vector[1]), align=1)
    return code.context.get_dummy_value()


@_primitive(lambda array, lanes: types.none)
def transpose(code: _Emitter, array: Value, lanes: Value) -> Any:
    """Transpose the square of so many vectors at the start of an array."""
    count = lanes[1].literal_value
    half, vector = count // 2, Vector(array[1].dtype, count)
    pointers = [code.pointer(array, (_INT64(row * count), types.int64), vector) for row in range(count)]
    rows = [code.builder.load(pointer, align=1) for pointer in pointers]
    zips = [[first + at // 2 + at % 2 * count for at in range(count)] for first in (0, half)]
    for _ in range(half.bit_length()):  # each round of zipping moves one bit from a value's row to its lane
        rows = [code.shuffle(rows[row], order, rows[row + half]) for row in range(half) for order in zips]
    for row, pointer in zip(rows, pointers, strict=True):
        code.builder.store(row, pointer, align=1)
    return code.context.get_dummy_value()


@_primitive(lambda address, dtype, lanes=None: Vector(dtype.dtype, lanes.literal_value) if lanes else dtype.dtype)
def read(code: _Emitter, address: Value, *_: Value) -> Any:
    """Read one value of a dtype, or a vector of them, at an address."""
    return code.builder.load(code.builder.inttoptr(address[0], code.llvm(code.result).as_pointer()), align=1)


@_primitive(lambda address, count, dtype, lanes: Vector(dtype.dtype, lanes.literal_value))
def read_some(code: _Emitter, address: Value, count: Value, *_: Value) -> Any:
    """Read the first `count` lanes at an address. The others are zero."""
    name, arguments = code.masked(address, count, code.result)
    return code.call(f"llvm.masked.load.{name}", code.llvm(code.result), *arguments, code.llvm(code.result)(None))


@_primitive(lambda address, count, vector: types.none)
def write_some(code: _Emitter, address: Value, count: Value, vector: Value) -> Any:
    name, arguments = code.masked(address, count, vector[1])
    code.call(f"llvm.masked.store.{name}", ir.VoidType(), vector[0], *arguments)
    return code.context.get_dummy_value()


@_primitive(lambda address: types.none)
def prefetch(code: _Emitter, address: Value) -> Any:
    """Ask for a cache line. This never faults, so the address may lie past the data."""
    pointer = code.builder.inttoptr(address[0], cgutils.voidptr_t)
    code.call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))
    return code.context.get_dummy_value()


@_primitive(lambda mask, yes, no: _vector_among(yes, no))
def select(code: _Emitter, mask: Value, yes: Value, no: Value) -> Any:
    return code.builder.select(mask[0], code.spread(yes, code.result), code.spread(no, code.result))


@_primitive(_vector_among)
def maximum(code: _Emitter, left: Value, right: Value) -> Any:
    """Where either is NaN, this and `minimum` give the right one."""
    return code.arithmetic(">", code.spread(left, code.result), code.spread(right, code.result), code.result.element)


@_primitive(_vector_among)
def minimum(code: _Emitter, left: Value, right: Value) -> Any:
    return code.arithmetic("<", code.spread(left, code.result), code.spread(right, code.result), code.result.element)


@_primitive(lambda vector: Vector(vector.element, vector.lanes // 2))
def fold(code: _Emitter, vector: Value) -> Any:
    """Add the upper half of the lanes to the lower half."""
    return code.halve("add", vector[0], vector[1].element, code.result.lanes)


def _reduction(name: str) -> Any:
    @_primitive(lambda vector: vector.element)
    def reduce(code: _Emitter, vector: Value) -> Any:
        return code.builder.extract_element(code.halve(name, vector[0], code.result, 1), _INT32(0))

    return reduce


total, least, greatest = _reduction("add"), _reduction("<"), _reduction(">")


@_primitive(lambda vector, index: vector.element)
def lane(code: _Emitter, vector: Value, index: Value) -> Any:
    return code.builder.extract_element(vector[0], index[0])


@_primitive(lambda first, vector: vector)
def after(code: _Emitter, first: Value, vector: Value) -> Any:
    """Move each lane up by one, and put `first` in lane 0."""
    lanes = code.result.lanes
    return code.shuffle(vector[0], [lanes, *range(lanes - 1)], code.spread(first, code.result))


@_primitive(lambda mask: types.int64)
def bits(code: _Emitter, mask: Value) -> Any:
    """Pack a mask into an integer, lane 0 lowest."""
    return code.builder.zext(code.builder.bitcast(mask[0], ir.IntType(mask[1].lanes)), _INT64)


@_primitive(lambda word: types.int64)
def count_bits(code: _Emitter, word: Value) -> Any:
    return code.builder.ctpop(word[0])


@_primitive(lambda word: types.int64)
def lowest_bit(code: _Emitter, word: Value) -> Any:
    return code.builder.cttz(word[0], cgutils.true_bit)


@_primitive(_like)
def convert(code: _Emitter, vector: Value, dtype: Value) -> Any:
    """Turn any numbers into floats, unsigned integers into wider ones, or any integers into narrower ones."""
    old, new, builder = vector[1].element, code.result.element, code.builder
    if isinstance(old, types.Float):
        cast = builder.fpext if new.bitwidth > old.bitwidth else builder.fptrunc
    elif isinstance(new, types.Float):
        cast = builder.sitofp
    else:
        cast = builder.zext if new.bitwidth > old.bitwidth else builder.trunc
    return cast(vector[0], code.llvm(code.result))


@_primitive(_like)
def reinterpret(code: _Emitter, value: Value, dtype: Value) -> Any:
    return code.builder.bitcast(value[0], code.llvm(code.result))


def _define_operator(function: Any, name: str, gives_mask: bool) -> None:
    @type_callable(function)
    def typer(_: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            vector = _vector_among(left, right)
            return Vector(types.boolean, vector.lanes) if vector and gives_mask else vector

        return result

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code, vector = _Emitter(context, builder, signature.return_type), _vector_among(*signature.args)
        left, right = (code.spread(value, vector) for value in zip(values, signature.args, strict=True))
        return (code.compare if gives_mask else code.arithmetic)(name, left, right, vector.element)

    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operands)(lower)


for _name in "add", "sub", "mul", "and_", "or_":
    _define_operator(getattr(operator, _name), _name, gives_mask=False)
_define_operator(operator.truediv, "div", gives_mask=False)
_define_operator(operator.rshift, "lshr", gives_mask=False)
_define_operator(operator.lshift, "shl", gives_mask=False)
for _name, _symbol in ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!="):
    _define_operator(getattr(operator, _name), _symbol, gives_mask=True)


@_primitive(_vector_among)
def _library_exp(code: _Emitter, vector: Value) -> Any:
    return code.call(f"llvm.exp.v{code.result.lanes}f64", vector[0].type, vector[0])


def exp(power: Lanes) -> Lanes:
    """Raise e to powers that are not positive. NaN stays NaN."""
    raise TypeError("exp works only inside kernels")


@overload(exp, jit_options={"forceinline": True, "_nrt": False})
def _exp(power: Any) -> Any:
    def double_precision(power: Any) -> Any:
        return _library_exp(power)

    def single_precision(power: Any) -> Any:
        # e^power = 2^whole * 2^rest. The big addend rounds `whole`, biased as an exponent, into the lowest bits.
        binary = maximum(-127, power * 1.4426950408889634)
        shifted = binary + (1.5 * 2**23 + 127)
        rest = binary - (shifted - (1.5 * 2**23 + 127))
        # A minimax fit to 2^rest, within 1e-7 of it from -0.5 to 0.5.
        fit = 0.0555073374 + rest * (0.00967151266 + rest * 0.00132647269)
        fit = 1 + rest * (0.693146978 + rest * (0.240222421 + rest * fit))
        return fit * reinterpret(reinterpret(shifted, np.int32) << 23, np.float32)

    return double_precision if power.element == types.float64 else single_precision
