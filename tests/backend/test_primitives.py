"""Every primitive that the generator takes, against XLA, on random shapes, types and edge values."""

import functools
import itertools
import zlib

import jax
import jax.ad_checkpoint
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxworld.backend import kernel
from jaxworld.backend.compiler import importer, library, native
from jaxworld.backend.compiler.codegen import generate
from jaxworld.backend.compiler.interface import BY_PLATFORM, KERNEL
from jaxworld.backend.compiler.workers import Workers
from tests.conftest import as_numpy, primitives_in

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

FLOATS = ("float32", "float64")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
EVERY_TYPE = (*NUMBERS, "bool")
SIDES = (1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 64, 65, 130)  # round the sizes of vectors and of tiles
TRIALS = 10
SETS = 3  # of arguments for each trial, as one batch

CASES = {}


@pytest.fixture(autouse=True)
def wide_types():
    with jax.enable_x64(True):
        yield


class Draw:
    """Draws a trial's shapes and settings. `array` adds an argument, and returns a function that picks it."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.arguments = []

    def one_of(self, options):
        return options[self.random.integers(len(options))]

    def number(self, least, most):
        return int(self.random.integers(least, most + 1))

    def shape(self, least_rank=0, most_rank=3):
        while True:
            shape = tuple(self.one_of(SIDES) for _ in range(self.number(least_rank, most_rank)))
            if np.prod(shape) <= 1500:
                return shape

    def axes(self, rank, least=0):
        return tuple(sorted(self.random.permutation(rank)[: self.number(least, rank)].tolist()))

    def add(self, values):
        self.arguments.append(values)

    def array(self, shape, dtype, edges=True):
        """Without `edges`, small whole numbers, whose sums are exact in any order."""
        dtype, size = np.dtype(dtype), (SETS, *shape)
        if dtype.kind == "b":
            return self.add(self.random.random(size) < self.one_of((0.03, 0.5, 0.97)))
        values = self.random.integers(0 if dtype.kind == "u" else -4, 5, size).astype(dtype)
        if edges and dtype.kind == "f":
            special = [
                np.nan,
                np.inf,
                -np.inf,
                0.0,
                -0.0,
                0.5,
                -1.5,
                2.5,
                2.0**31,
                -(2.0**31),
                2.0**32,
                1e19,
                -3e30,
                255.9,
            ]
            values = np.where(self.random.random(size) < 0.5, self.random.normal(0, 9, size), values).astype(dtype)
        elif edges:
            limits = np.iinfo(dtype)
            special = [limits.min, limits.max, limits.max // 2 + 1, limits.bits - 1, limits.bits, limits.bits + 1]
            wide = self.random.integers(limits.min, limits.max, size, dtype, endpoint=True)
            values = np.where(self.random.random(size) < 0.3, wide, values)
        if edges:
            chosen = self.random.choice(np.array(special, dtype), size)
            values = np.where(self.random.random(size) < self.one_of((0.02, 0.4)), chosen, values)
        return self.add(values)

    def indices(self, shape, length, dtype="int32"):
        """Mostly in range, some just outside, and some far outside."""
        size, limits = (SETS, *shape), np.iinfo(dtype)
        near = self.random.integers(max(-2, limits.min), min(length + 2, limits.max), size).astype(dtype)
        far = self.random.choice(np.array([limits.min, limits.max], dtype), size)
        return self.add(np.where(self.random.random(size) < 0.1, far, near))


def case(function):
    CASES[function.__name__] = function
    return function


def elementwise(name, types, arity, exact=True):
    def make(draw):
        shape, dtype = draw.shape(), draw.one_of(types)
        for number in range(arity):
            draw.array(() if number and draw.number(0, 3) == 0 else shape, dtype)
        return getattr(lax, name)

    make.exact = exact
    CASES[name] = make


for name in ("add", "sub", "mul", "div", "rem", "max", "min"):
    elementwise(name, NUMBERS, 2, exact=name != "div")
for name in ("eq", "ne", "lt", "le", "gt", "ge"):
    elementwise(name, EVERY_TYPE, 2)
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    elementwise(name, (*INTEGERS, "bool"), 2)
for name in ("shift_left", "shift_right_logical", "shift_right_arithmetic"):
    elementwise(name, INTEGERS, 2)
for name in ("population_count", "clz"):
    elementwise(name, INTEGERS, 1)
for name in ("floor", "ceil", "round", "is_finite", "sqrt"):
    elementwise(name, FLOATS, 1)
for name in ("neg", "sign", "square"):
    elementwise(name, NUMBERS, 1)
for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "cbrt"):
    elementwise(name, FLOATS, 1, exact=False)
for name in ("exp", "exp2", "expm1", "log", "log1p", "erf", "erfc", "rsqrt", "logistic"):
    elementwise(name, FLOATS, 1, exact=False)
elementwise("pow", FLOATS, 2, exact=False)
elementwise("atan2", FLOATS, 2, exact=False)
elementwise("abs", FLOATS + SIGNED, 1)
elementwise("bitwise_not", (*INTEGERS, "bool"), 1)


@case
def with_a_constant(draw):
    """These take shorter code than with a number that is known only in the run."""
    dtype = draw.one_of(("int32", "uint32", "int8", "float32"))
    draw.array(draw.shape(), dtype)
    constants = [np.array(number).astype(dtype) for number in (0, 1, 7, 32, -1)]
    names = ["max", "min", "add", "mul"] + ["div", "rem", "shift_left", "shift_right_arithmetic"] * (dtype != "float32")
    return lambda x: [getattr(lax, name)(x, constant) for name in names for constant in constants]


@case
def inverse_error_function(draw):
    shape, dtype = (SETS, *draw.shape(1, 1)), draw.one_of(FLOATS)
    edges = draw.random.choice([0, 1, -1, 1.5, np.nan, 1e-20, 1 - 2**-24, -0.9999], shape)
    draw.add(np.where(draw.random.random(shape) < 0.3, edges, draw.random.uniform(-1, 1, shape)).astype(dtype))
    return lax.erf_inv


inverse_error_function.exact = False


@case
def long_gathers(draw):
    length = draw.one_of((65, 1000))
    draw.indices(draw.one_of(((1030,), (33, 35), (400, 3))), length)
    draw.array((length,), draw.one_of(EVERY_TYPE))
    return lambda at, table: [table[at], table.at[at[::-1] + 1].get(mode="fill")]


@case
def round_to_even(draw):
    draw.array(draw.shape(), draw.one_of(FLOATS))
    return jnp.round


@case
def integer_power(draw):
    draw.array(draw.shape(), "float64", edges=False)
    return lambda x: [x**power for power in (0, 1, 2, 3, 5, -1, -2)]


@case
def convert(draw):
    shape, types = draw.shape(0, 2), draw.random.permutation(EVERY_TYPE)[:4]
    for dtype in types:
        draw.array(shape, dtype)
    return lambda *arrays: [lax.convert_element_type(x, dtype) for x in arrays for dtype in EVERY_TYPE]


@case
def bitcast(draw):
    draw.array((*draw.shape(0, 2), 2), "uint32")
    return lambda x: [
        lax.bitcast_convert_type(x + 1, dtype) for dtype in ("int32", "uint8", "int16", "uint64", "float32")
    ]


@case
def select_and_clamp(draw):
    shape, dtype = draw.shape(), draw.one_of(NUMBERS)
    draw.array(draw.one_of(((), shape)), "bool")
    draw.add(draw.random.integers(0, 3, (SETS, *shape), np.int32))
    for _ in range(3):
        draw.array(shape, dtype)
    return lambda flag, which, *arrays: [
        lax.select(flag, *arrays[:2]),
        lax.select_n(which, *arrays),
        lax.clamp(*arrays),
    ]


def rearrangement(draw, shape):
    """One random view of an array of that shape."""
    rank = len(shape)
    order, flipped = draw.random.permutation(rank).tolist(), draw.axes(rank)
    starts = [draw.number(0, size - 1) for size in shape]
    ends = [draw.number(start + 1, size) for start, size in zip(starts, shape, strict=True)]
    strides, place = [draw.number(1, 3) for _ in shape], draw.number(0, rank)
    return draw.one_of(
        [
            lambda x: lax.transpose(x, order),
            lambda x: lax.rev(x, flipped),
            lambda x: lax.slice(x, starts, ends, strides),
            lambda x: jnp.squeeze(x),
            lambda x: jnp.repeat(jnp.expand_dims(x, place), 3, place),
            lambda x: x.reshape([shape[axis] for axis in order]),
            lambda x: lax.reshape(x, (x.size,), order),
            lambda x: x ^ lax.broadcasted_iota(x.dtype, shape, place % rank) if rank else x,
            lambda x: jnp.roll(x, 2, place % rank) if rank else x,
        ]
    )


@case
def chains_of_views(draw):
    shape, dtype, steps = draw.shape(), draw.one_of(INTEGERS), []
    draw.array(shape, dtype)
    for _ in range(4):
        steps.append(rearrangement(draw, shape))
        shape = jax.eval_shape(steps[-1], jax.ShapeDtypeStruct(shape, dtype)).shape
    return lambda x: list(itertools.accumulate(steps, lambda y, step: step(y), initial=x))[2::2]


@case
def iota(draw):
    shape, dtype = draw.shape(1), draw.one_of(NUMBERS)
    axis = draw.number(0, len(shape) - 1)
    draw.array(shape, dtype, edges=False)
    return lambda x: x + lax.broadcasted_iota(dtype, shape, axis)


@case
def join_and_split(draw):
    shape, dtype = draw.shape(1), draw.one_of(EVERY_TYPE)
    axis = draw.number(0, len(shape) - 1)
    cut, repeats = draw.number(0, shape[axis]), [draw.number(1, 2) for _ in shape]
    draw.array(shape, dtype)
    draw.array(shape, dtype)

    def function(x, y):
        first, rest = lax.split(x, (cut, shape[axis] - cut), axis)
        pair = jnp.stack([x, y], axis)
        return [lax.concatenate([rest, y, first], axis), pair, *jnp.unstack(pair, axis=axis), jnp.tile(x, repeats)]

    return function


@case
def pad(draw):
    shape, dtype = draw.shape(1, 2), draw.one_of(EVERY_TYPE)
    draw.array(shape, dtype)
    draw.array((), dtype)
    config = [(draw.number(-1, 3), draw.number(0, 2), draw.number(0, 1)) for _ in shape]
    return lambda x, filler: lax.pad(x, filler, config)


@case
def reduce_numbers(draw):
    shape, dtype = draw.shape(1), draw.one_of(NUMBERS)
    axes = draw.axes(len(shape), 1)
    draw.array(shape, dtype)
    draw.array(shape, dtype, edges=dtype not in FLOATS)
    extremes = (lax.reduce_max, lax.reduce_min)
    return lambda x, y: [
        *(one(x, axes) for one in extremes),
        lax.reduce_sum(y, axes),
        lax.reduce_prod(jnp.sign(y), axes),
    ]


@case
def reduce_bits(draw):
    shape = draw.shape(1)
    axes = draw.axes(len(shape), 1)
    draw.array(shape, draw.one_of(("bool", "bool", "uint32")))
    return lambda x: [one(x, axes) for one in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]


@case
def places_of_extremes(draw):
    shape = draw.shape(1)
    axis = draw.number(0, len(shape) - 1)
    draw.array(shape, draw.one_of(EVERY_TYPE))
    return lambda x: [jnp.argmax(x, axis), jnp.argmin(x, axis)]


@case
def cumulative(draw):
    shape = draw.shape(1, 2)
    axis, reverse = draw.number(0, len(shape) - 1), bool(draw.number(0, 1))
    draw.array(shape, draw.one_of(("int32", "uint8", "float32")), edges=False)
    return lambda x: [one(jnp.sign(x), axis, reverse) for one in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin)]


@case
def small_products(draw):
    batch, rows, inner, columns = (draw.number(1, 5) for _ in range(4))
    dtype = draw.one_of(("float32", "int32"))
    draw.array((rows, batch, inner), dtype, edges=False)
    draw.array((batch, columns, inner), dtype, edges=False)
    return lambda x, y: [jnp.einsum("rbi,bci->brc", x, y), x[0, 0] @ y[0, 0], x[:, 0] @ y[0].T]


@case
def dynamic_windows(draw):
    shape, dtype, index_type = (
        draw.shape(1),
        draw.one_of(EVERY_TYPE),
        draw.one_of(("int32", "int64", "uint32", "int16")),
    )
    window = tuple(draw.one_of((1, size, draw.number(1, size))) for size in shape)
    draw.array(shape, dtype)
    draw.array(window, dtype)
    draw.indices((len(shape),), max(shape), index_type)
    return lambda x, new, at: [lax.dynamic_slice(x, at, window), lax.dynamic_update_slice(x, new, at)]


def random_indexing(draw):
    """An operand, and indices into some of its axes. It has a window along the others, and maybe along those too."""
    shape, dtype = draw.shape(1), draw.one_of(NUMBERS)
    indexed = tuple(draw.random.permutation(draw.axes(len(shape), 1)).tolist())
    dropped = tuple(axis for axis in sorted(indexed) if draw.number(0, 3))
    window = [1 if axis in dropped else draw.number(1, min(size, 20)) for axis, size in enumerate(shape)]
    counts = draw.one_of(((), (1,), (2,), (3,), (6,), (2, 9), (70,)))
    draw.array(shape, dtype, edges=False)
    draw.indices((*counts, len(indexed)), min(shape[axis] for axis in indexed), draw.one_of(("int32", "int32", "int8")))
    kept = [size for axis, size in enumerate(window) if axis not in dropped]
    window_axes = tuple(sorted(draw.random.permutation(len(kept) + len(counts))[: len(kept)].tolist()))
    sizes = iter(counts), iter(kept)
    moved = tuple(next(sizes[axis in window_axes]) for axis in range(len(kept) + len(counts)))
    return dtype, indexed, dropped, window, window_axes, moved


@case
def gather(draw):
    _, indexed, dropped, window, window_axes, _ = random_indexing(draw)
    numbers = lax.GatherDimensionNumbers(window_axes, dropped, indexed)
    return lambda x, at: [
        lax.gather(x, at, numbers, window, mode=mode) for mode in ("clip", "fill", "promise_in_bounds")
    ]


@case
def look_up(draw):
    """Tables of each size and type take other instructions."""
    length = draw.one_of((2, 3, 9, 16, 17, 32, 33, 64, 65, 300))
    draw.indices(draw.shape(1, 2), length)
    for dtype in ("bool", "uint8", "int16", "float32", "int64"):
        draw.array((length,), dtype)
    return lambda at, *tables: [one[at] for table in tables for one in (table, table[::-1] == table)]


@case
def scatter(draw):
    dtype, indexed, dropped, _, window_axes, moved = random_indexing(draw)
    draw.array(moved, dtype, edges=False)
    numbers, mode = lax.ScatterDimensionNumbers(window_axes, dropped, indexed), draw.one_of(("clip", "drop"))
    kinds = lax.scatter, lax.scatter_add, lax.scatter_sub, lax.scatter_min, lax.scatter_max
    return lambda x, at, new: [
        *(one(x, at, new, numbers, mode=mode) for one in kinds),
        lax.scatter_mul(x, at, jnp.sign(new), numbers, mode=mode),
    ]


@case
def indexing_under_vmap(draw):
    rows, length, count = draw.one_of((2, 5, 40)), draw.one_of((3, 20)), draw.one_of((1, 4))
    draw.array((rows, length), "int32")
    draw.indices((rows, count), length)
    return jax.vmap(lambda x, at: [x[at], x.at[at].add(at), lax.dynamic_update_slice(x, x[:2], at[:1])])


@case
def updates_that_read_their_own_array(draw):
    length = draw.one_of((6, 70, 200))
    draw.array((length,), "int32")

    def function(x):
        fresh = x + 1
        shifted = fresh.at[1:].set(fresh[:-1])
        return [shifted.at[: length - 2].add(shifted[::-1][2:]), fresh[3]]

    return function


@case
def branches(draw):
    shape = draw.shape()
    draw.indices((), 3)
    draw.array(shape, "int32")
    draw.array(shape, "int32")

    def function(index, x, y):
        a, b = x + 1, y * 3
        first = (0,) * len(shape)
        options = [lambda: (a, b), lambda: (b, a), lambda: (a.at[first].add(b[first]), a)]
        c, d = lax.switch(index, options)
        flag = (index > 0) & (x[first] > 0)
        return lax.cond(flag, lambda: (jnp.where(flag, d, c), c + (index > 0)), lambda: (c, jnp.where(index > 0, d, 7)))

    return function


@case
def loops(draw):
    shape, reverse, length = draw.shape(0, 2), bool(draw.number(0, 1)), draw.one_of((0, 1, 2, 9))
    draw.add(draw.random.integers(0, 5, SETS, np.int32))
    draw.array(shape, "int32")
    draw.array((length, *shape), "int32")

    def function(turns, x, rows):
        start, first = x + 1, (0,) * len(shape)

        def turn(carry):
            count, a, b, same, unread = carry
            return count + 1, b.at[first].add(start[first]), a, same, unread * 2

        _, a, b, same, _ = lax.while_loop(lambda carry: carry[0] < turns, turn, (0, start, x * 2, start, x))
        return [
            a,
            b,
            same,
            lax.scan(lambda total, row: (total * 3 + row, (total, row.sum())), a, rows, reverse=reverse),
        ]

    return function


@case
def loops_and_branches_under_vmap(draw):
    draw.add(draw.random.integers(0, 40, (SETS, draw.one_of((3, 70)), 2), np.int32))
    halved = functools.partial(lax.while_loop, lambda x: x[0] > 2, lambda x: x // 2)
    return jax.vmap(lambda x: lax.cond(x[1] > 9, halved, jnp.negative, x))


@case
def random_numbers(draw):
    shape, count = draw.shape(0, 2), draw.one_of((2, 3, 70))
    draw.array((), "uint32")

    def function(seed):
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), seed), count)
        chosen = jnp.where(seed > 2, keys[seed % count], jax.random.clone(keys[0]))
        return [
            keys,
            jax.random.bits(chosen, shape, jnp.uint16),
            jax.vmap(lambda key: jax.random.randint(key, (), 0, 9))(keys),
        ]

    return function


@case
def wrappers(draw):
    draw.array(draw.shape(), "float32", edges=False)
    backwards = jax.custom_vjp(jnp.abs)
    backwards.defvjp(lambda x: (x, None), lambda _, gradient: (gradient,))
    wrapped = [
        jax.checkpoint(jnp.abs),
        jax.nn.relu,
        backwards,
        jax.custom_batching.sequential_vmap(jnp.abs),
        lax.stop_gradient,
        lax.optimization_barrier,
        jnp.copy,
        functools.partial(jax.ad_checkpoint.checkpoint_name, name="kept"),
        jax.grad(lambda x: jnp.sum(x * x)),
    ]
    return lambda x: [function(x) for function in wrapped]


@case
def empty_arrays(draw):
    draw.array((0, draw.one_of(SIDES)), "int32")
    draw.array((3,), "int32")
    return lambda none, x: [none + 1, none.sum(0), jnp.concatenate([none.ravel(), x]), x.at[none[:, 0]].set(1), x[none]]


def trials_of(name, count=TRIALS):
    """One function that runs all of a case's trials, and a batch of its arguments."""
    draws = [Draw([zlib.crc32(name.encode()), trial]) for trial in range(count)]
    functions = [CASES[name](draw) for draw in draws]
    return (
        lambda arguments: [function(*own) for function, own in zip(functions, arguments, strict=True)],
        [draw.arguments for draw in draws],
    )


def one_set(arguments, number=0):
    return jax.tree.map(lambda values: values[number], arguments)


def compare_with_xla(name, count=TRIALS):
    function, arguments = trials_of(name, count)
    native = jax.jit(jax.vmap(kernel(function))).trace(arguments)
    assert primitives_in(native.jaxpr.jaxpr) == {"jit", KERNEL}
    found, plain = as_numpy(native.lower().compile()(arguments)), jax.jit(function)
    for number in range(SETS):
        pairs = zip(
            *map(jax.tree.leaves, (one_set(found, number), as_numpy(plain(one_set(arguments, number))))), strict=True
        )
        for ours, theirs in pairs:
            if getattr(CASES[name], "exact", True):
                np.testing.assert_array_equal(ours, theirs, strict=True)
            else:
                np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-30, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_agrees_with_xla(name):
    compare_with_xla(name)


@pytest.mark.parametrize(
    "name", ["look_up", "gather", "scatter", "reduce_bits", "round_to_even", "div", "max", "loops"]
)
def test_it_also_does_on_a_processor_with_no_extensions(name, monkeypatch):
    plain = native.Target(native.host().triple, "generic", "")
    monkeypatch.setattr(native, "host", lambda: plain)
    monkeypatch.setattr(library, "_WORKERS", Workers())
    compare_with_xla(name, 4)


def test_every_primitive_that_the_generator_takes_has_a_case():
    tried = set()
    for name in CASES:
        function, arguments = trials_of(name, 2)
        tried |= primitives_in(jax.make_jaxpr(function)(one_set(arguments)).jaxpr)
    inside_others = {"threefry2x32", "iota_2x32_shape", "random_wrap", "random_unwrap", "closed_call", "reshard"}
    assert set(importer.RULES) - tried <= {KERNEL, BY_PLATFORM, *inside_others}


@pytest.mark.parametrize("triple", ["arm64-apple-macosx", "aarch64-unknown-linux-gnu", "x86_64-pc-windows-msvc"])
def test_the_code_compiles_for_other_machines(triple):
    for name in ("look_up", "scatter", "reduce_bits", "convert", "div", "sin", "loops"):
        function, arguments = trials_of(name, 2)
        interface, module = generate(jax.make_jaxpr(function)(one_set(arguments)), {}, has_permute=False)
        assert interface.symbol.encode() in native.compile_module(module, native.Target(triple, "generic", ""))
