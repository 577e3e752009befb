"""The kinds of line in a random program. Each takes the generator, and gives an expression's source."""

from contextlib import suppress

from primir.ir import is_float, is_integer
from primir.ir.types import DTYPES
from primir.shape import Expr, symbol, symbols_in
from tests.ops.samples import OPS, SAMPLES

RECIPES = {}
"""Each with its odds in a small case, and in one with many rows."""


class Unsuitable(Exception):
    """The values so far do not suit this recipe."""


def recipe(small, large=None):
    def register(function):
        RECIPES[function] = (small, small if large is None else large)
        return function

    return register


def _elementwise(arity):
    """Primitives come up more often than composites."""
    records = (op.record.definition for op in OPS.values())
    fitting = [d for d in records if "elementwise" in d.traits and len(d.operands) == arity]
    names = [d.name for d in fitting for _ in range(1 + 2 * ("primitive" in d.traits))]
    return sorted(name for name in names if name not in ("astype", "bitcast"))


UNARY, BINARY = _elementwise(1), _elementwise(2)
COMPOSITES = [s for s in SAMPLES if not (s.has("primitive") or s.has("elementwise")) and s.operands]


def _at(axis, index):
    return ", ".join([":"] * axis + [index])


def _is_short(g, shape, axes):
    """The reference back end takes a loop's steps one by one, and the derivative of `prod` is a loop."""
    return g.most_elements([shape[axis] for axis in axes]) < 70


def _is_known(x):
    return symbols_in(x.sizes) <= set("nmkb")


@recipe(8)
def unary(g):
    return f"op[{g.choice(UNARY)!r}]({g.pick()})"


@recipe(8, 5)
def binary(g):
    x = g.pick()
    return f"op[{g.choice(BINARY)!r}]({', '.join(g.sample([x, g.partner(x)], 2))})"


@recipe(12, 16)
def arithmetic(g):
    x = g.pick()
    return "({}) {} ({})".format(
        *(sides := g.sample([x, g.partner(x)], 2))[:1], g.choice("++--**/"), sides[1]
    )


@recipe(3)
def choice(g):
    x = g.pick()
    y, z = g.partner(x), g.partner(x)
    return g.choice([f"pr.where({x} > {y}, {x}, {z})", f"pr.where({x}, {y}, {z})", f"pr.clip({x}, {y}, {z})"])


@recipe(3, 1)
def conversion(g):
    x = g.pick()
    if g.chance(0.1):
        peers = [name for name, d in DTYPES.items() if d.itemsize == g[x].dtype.itemsize and d.kind != "b"]
        return f"op['bitcast']({x}, {g.choice(peers)!r})"
    return f"pr.astype({x}, {g.choice([*g.dtypes, *DTYPES.values()]).name!r})"


@recipe(10)
def reduction(g):
    x = g.pick(lambda x: x.ndim)
    axes = tuple(g.sample(range(g[x].ndim), 1 if g.chance(0.7) else g.randint(1, g[x].ndim)))
    odds = {"sum": 12, "max": 3, "min": 2, "mean": 3, "var": 1, "logsumexp": 1, "any": 1, "all": 1}
    name = g.weighted(odds | {"argmax": len(axes) == 1, "prod": _is_short(g, g[x].sizes, axes)})
    return f"pr.{name}({x}, axis={axes[0] if name == 'argmax' else axes}, keepdims={g.chance(0.6)})"


@recipe(3)
def row_function(g):
    x = g.pick_float(1)
    axis = g.choice([-1, g.randrange(g[x].ndim)])
    return g.choice(
        [
            f"pr.nn.softmax({x}, {axis})",
            f"pr.nn.log_softmax({x}, {axis})",
            f"pr.nn.layer_norm({x}, {x}.shape[-1:])",
            f"{x} - pr.mean({x}, {axis}, keepdims=True)",
            f"pr.exp({x}) * pr.sum(pr.exp({x}), {axis}, keepdims=True)",
        ]
    )


@recipe(2)
def passes(g):
    """Reductions over the same rows, each of which waits for another, with costly values in between."""
    x = g.pick_float(1)
    values, axis = [x], g.choice([-1, g.randrange(g[x].ndim)])
    for _ in range(g.randint(2, 4)):
        values.append(g.emit(f"pr.{g.choice(['tanh', 'sin', 'cos'])}({g.choice(values[-2:])})"))
        total = f"pr.{g.choice(['mean', 'max'])}({g.choice(values[-2:])}, {axis}, keepdims=True)"
        values.append(g.emit(f"{g.choice(values[-3:])} {g.choice('+-*')} {total}"))
    total = f"{values[-1]} + {g.choice(values)}"
    # Over the rows of a tile group, a sum has a running total.
    return f"pr.sum({total}, 0)" if g.chance(0.3) else total


@recipe(2, 1)
def sequential(g):
    x, axis = g.pick_axis()
    name = g.weighted({"cumsum": 4, "sort": 2, "argsort": 2, "cumprod": _is_short(g, g[x].sizes, [axis])})
    return f"pr.{name}({x}, axis={axis})"


@recipe(5, 3)
def permutation(g):
    x = g.pick(lambda x: x.ndim > 1)
    return f"pr.permute_dims({x}, {g.sample(range(g[x].ndim), g[x].ndim)})"


@recipe(6, 4)
def reshape(g):
    x = g.pick()
    factors = [f"{x}.shape[{axis}]" for axis in range(g[x].ndim)]
    for axis, size in reversed(list(enumerate(g[x].sizes))):
        if divisors := [d for d in (2, 3, 4, 16) if size != d and size % d == 0 and g.chance(0.4)]:
            factors[axis : axis + 1] = g.sample([f"({factors[axis]} // {divisors[0]})", str(divisors[0])], 2)
    if g.chance(0.2):
        g.shuffle(factors)
    if g.chance(0.3) or not factors:
        factors.insert(g.randint(0, len(factors)), "1")
    return f"pr.reshape({x}, [{factors[0]}{''.join(g.choice([', ', ', ', ' * ']) + f for f in factors[1:])}])"


def _slice(g, x, axis):
    bounds = ["", "", "", "0", "1", "2", "5", "-1", "-2", "m", "-k", f"{x}.shape[{axis}] // 2"]
    return _at(
        axis, f"{g.choice(bounds)}:{g.choice(bounds[:3] + bounds[4:])}:{g.choice([1, 1, 1, 2, 3, -1, -2])}"
    )


@recipe(6, 3)
def basic_index(g):
    x, axis = g.pick_axis()
    index = _slice(g, x, axis) if g.chance(0.7) else _at(axis, g.choice(["0", "-1", "::-1", "None"]))
    return f"{x}[{index}]"


@recipe(3, 2)
def broadcast(g):
    x = g.pick()
    shape = [str(g.size()) if size == 1 else f"{x}.shape[{axis}]" for axis, size in enumerate(g[x].sizes)]
    if g.chance(0.5):
        shape.insert(axis := g.randint(0, len(shape)), str(g.size()))
        x = f"pr.expand_dims({x}, {axis})"
    return f"pr.broadcast_to({x}, [{', '.join(shape)}])"


@recipe(2, 1)
def windows(g):
    x, axis = g.pick_axis()
    return f"op['windows']({x}, {axis}, {g.choice([1, 2, 2, 3, 18])}, {g.randint(1, 3)}, {g.randint(1, 2)})"


@recipe(4, 3)
def concat(g):
    x, axis = g.pick_axis()
    others = (g[x].type.with_size(axis, g.choice([g.size(), 1])).shape for _ in range(g.randint(1, 2)))
    pieces = [x, *(g.pick(lambda y: y.type is g[x].type) if g.chance(0.4) else g.shaped(s) for s in others)]
    g.shuffle(pieces)
    return f"pr.concat([{', '.join(pieces)}], {axis})"


@recipe(3, 1)
def rearrangement(g):
    x, axis = g.pick_axis()
    widths = ", ".join(f"({g.choice('0012k')}, {g.choice('0012')})" for _ in range(g[x].ndim))
    return g.choice(
        [
            f"pr.pad({x}, [{widths}], constant_values={g.choice([0, 1])})",
            f"pr.pad({x}, [{widths}], {g.choice(['edge', 'reflect', 'wrap'])!r})",
            f"pr.roll({x}, {g.choice(['1', '-2', 'm'])}, {axis})",
            f"pr.repeat({x}, {g.choice('23k')}, {axis})",
            f"pr.tile({x}, {g.choice('23k')})",
            f"pr.stack([{x}, {g.shaped(g[x].sizes)}], {g.randint(0, g[x].ndim)})",
            f"pr.diff({x}, axis={axis})",
            f"pr.{g.choice(['tril', 'triu', 'diagonal'])}({x}, {g.randint(-1, 1)})",
        ]
    )


@recipe(1)
def source(g):
    x, axis = g.pick_axis()
    shape = [f"{x}.shape[{i}]" if i == axis else "1" for i in range(g[x].ndim)]
    return g.choice(
        [
            f"pr.reshape(pr.arange({x}.shape[{axis}]), [{', '.join(shape)}])",
            f"pr.full_like({x}, {g.choice('012')})",
            f"pr.asarray([{x}.shape[{axis}], 2, m])",
            f"pr.random.uniform(pr.random.key(1), {x}.shape)",
        ]
    )


@recipe(8, 22)
def matmul(g):
    x = g.pick(lambda x: x.ndim and x.dtype != bool)
    *batch, depth = g[x].sizes
    shape = [*(batch[:-1] if g.chance(0.4) else ()), depth, g.size()]
    if g.chance(0.3):
        return f"{x} @ {g.shaped([*shape[:-2], shape[-1], depth], g[x].dtype)}.mT"
    return f"{x} @ {g.shaped(shape, g[x].dtype)}"


@recipe(3, 6)
def product_of_two(g):
    """Scores of attention, or a weight's gradient."""
    x = g.pick(lambda x: x.ndim > 1)
    axis = g.choice([-1, -2])
    y = g.pick(
        lambda y: (
            y.ndim == g[x].ndim and y.sizes[:-2] == g[x].sizes[:-2] and y.sizes[axis] == g[x].sizes[axis]
        )
    )
    return f"{x} @ {y}.mT" if axis == -1 else f"{x}.mT @ {y}"


@recipe(2, 8)
def layer(g):
    x, width = g.pick_float(1), g.size()
    weight, bias = (g.shaped(shape, g[x].dtype) for shape in ([g[x].sizes[-1], width], [width]))
    return f"op[{g.choice(['tanh', 'relu', 'sin', 'silu'])!r}]({x} @ {weight} / 4 + {bias})"


@recipe(1.5, 1)
def attention(g):
    """Tile groups nest here: sequences, then heads, then queries."""
    batch, length, heads, width = (
        g.choice([1, 2, symbol("k")]),
        symbol("n"),
        g.randint(1, 3),
        g.choice([4, 6]),
    )
    x = g.emit(f"pr.tanh({g.shaped([batch, length, heads * width], g[g.pick_float()].dtype)})")
    split = f"pr.swapaxes(pr.reshape({{}}, [{batch}, n, {heads}, {width}]), 1, 2)".format
    key, value = (g.emit(split(f"{x} @ {g.shaped([heads * width] * 2, g[x].dtype)}")) for _ in range(2))
    query = g.emit(split(x))
    g.require_modest([batch, heads, length, length])
    y = g.emit(f"pr.nn.scaled_dot_product_attention({query}, {key}, {value}, is_causal={g.chance(0.3)})")
    return f"pr.reshape(pr.swapaxes({y}, 1, 2), {x}.shape)"


def _channels(g):
    return g.choice([1, 2, 3, 4, 5, 8, 16, 17, 32, 64, 64, 65])


def _image(g):
    with suppress(Unsuitable):
        if g.chance(0.7):
            return g.pick(lambda x: x.ndim in (3, 4) and is_float(x.dtype) and isinstance(x.sizes[1], int))
    space = [g.choice([symbol("m"), symbol("k") + 4, 5, 8, 9]) for _ in range(g.choice([1, 2, 2]))]
    return g.fresh([g.choice([1, 1, 2, symbol("k")]), _channels(g), *space], g.dtypes[0])


def _window(g, x):
    kernel, stride = ([g.choice(odds) for _ in g[x].sizes[2:]] for odds in ([1, 2, 3, 3, 3, 5], [1, 1, 2]))
    return kernel, f"stride={stride}, padding={[g.randint(size // 3, size // 2) for size in kernel]}"


@recipe(3, 0.5)
def convolution(g):
    # A factored product turns an infinity into NaN.
    g.finite, x = True, _image(g)
    channels, (kernel, window) = g[x].sizes[1], _window(g, x)
    groups, transposed = g.choice([1, 1, 1, max(channels, 1), 2 - channels % 2]), g.chance(0.2)
    each = _channels(g) if groups < 3 else g.randint(1, 2)
    sizes = [channels, each] if transposed else [groups * each, channels // groups]
    weight = g.fresh([*sizes, *kernel], g[x].dtype, weight=0.7)
    bias = g.choice([None, g.shaped([groups * each], g[x].dtype)])
    options = f"{window}, dilation={g.choice([1, 1, 1, 2])}, groups={groups}"
    return f"pr.nn.conv{'_transpose' * transposed}{len(kernel)}d({x}, {weight}, {bias}, {options})"


@recipe(1, 0.3)
def pooling(g):
    kernel, window = _window(g, x := _image(g))
    name = f"{g.choice(['max', 'avg'])}_pool{len(kernel)}d"
    return f"pr.nn.{name}({x}, {kernel}, {window}, ceil_mode={g.chance(0.3)})"


@recipe(4, 7)
def gather(g):
    x, axis = g.pick_axis()
    shape, rows = g[x].sizes, [g.choice([symbol("n"), g.size()]) for _ in range(g.choice([0, 1, 1, 1, 2]))]
    if g.chance(0.25):
        index = g.indices(g[x].type.with_size(axis, g.size()).shape, shape[axis])
        return f"pr.take_along_axis({x}, {index}, {axis})"
    indices = [g.indices(rows, size) for size in shape[axis : axis + g.choice([1, 1, 2])]]
    return f"{x}[{_at(axis, ', '.join(indices))}]"


@recipe(1, 2)
def lookup(g):
    """Indices that the program computes."""
    index, length = g.pick(lambda x: is_integer(x.dtype)), g.choice([3, 7, 50])
    return f"{g.shaped([length, g.size()][: g.randint(1, 2)])}[{index} % {length}]"


@recipe(4, 7)
def scatter(g):
    updates, axis = g.pick_axis()
    axis = 0 if g.chance(0.5) else axis
    shape, end = g[updates].sizes, axis + g.choice([1, 1, 2])
    base = g[updates].type.with_shape((*shape[:axis], g.size(), *shape[end:]))
    index = g.indices(shape[axis:end], base.shape[axis])
    if not axis and g.chance(0.3):
        return f"pr.segment_sum({updates}, abs({index} + ({index} < 0)), {base.shape[0]})"
    mode = g.weighted({"add": 5, "set": 2, "max": 1, "min": 1})
    return f"pr.at({g.shaped(base.shape, base.dtype)})[{_at(axis, index)}].{mode}({updates})"


@recipe(2, 1)
def slice_update(g):
    x, axis = g.pick_axis()
    index = _slice(g, x, axis)
    values = g.choice(["1", f"{g.shaped(g[x].sizes, g[x].dtype)}[{index}]"])
    return f"pr.at({x})[{index}].{g.choice(['set', 'add'])}({values})"


@recipe(2, 1)
def masked(g):
    """A size that depends on data."""
    x, axis = g.pick_axis()
    if g.chance(0.3):
        return f"{x}[{_at(axis, ':' + g.fresh([], 'int64', (0, 5)))}]"
    return f"{x}[{_at(axis, g.shaped(g[x].sizes[axis : axis + 1], DTYPES['bool']))}]"


@recipe(2, 0)
def composite(g):
    """Any composite op, on the operands of one of the samples in its record."""
    sample, dtype = g.choice(COMPOSITES), g[g.pick_float()].dtype
    if g.check == "eager" and any(isinstance(value, Expr) for value in sample._arguments.values()):
        raise Unsuitable  # Nothing would bind the symbol in its attribute.
    operands = [
        g.fresh(
            x.type(dtype).shape,
            x.type(dtype).dtype,
            tuple(map(float if is_float(x.type(dtype).dtype) else int, x.domain)),
        )
        for x in sample.operands
    ]
    return f"sample[{str(sample)!r}]([{', '.join(operands)}])[0]"


def _like(g, x):
    """An expression of the type of `x` that draws on the newest value."""
    y = g.pool[-1]
    same = g[y].sizes == g[x].sizes
    return f"pr.astype({y if same else f'{x} + pr.sum({y})'}, {g[x].dtype.name!r})"


def _escapes(g, y):
    """A size that depends on data cannot leave a region."""
    return y if _is_known(g[y]) else f"pr.sum({y})"


@recipe(2, 1)
def cond(g):
    x, predicate, branches = g.pick(), g.shaped([], DTYPES["bool"]), []
    for _ in range(2):
        with g.region(x, steps=2) as ((argument,), spell):
            branches.append(spell(_like(g, argument)))
    return f"pr.cond({predicate}, {branches[0]}, {branches[1]}, {x})"


@recipe(2, 1)
def scan(g):
    xs, init = g.pick(lambda x: x.ndim and _is_known(x) and _is_short(g, x.sizes, [0])), g.pick()
    with g.region(init, f"pr.sum({xs}, 0, {xs}.dtype)") as ((carry, x), spell):
        body = spell(f"({_like(g, carry)}, {_escapes(g, g.choice([x, *g.pool[-3:]]))})")
    return f"pr.scan({body}, {init}, {xs}, reverse={g.chance(0.3)})[{g.randrange(2)}]"


@recipe(1, 0.5)
def while_loop(g):
    init, count = g.pick(), g.fresh([], "int32", (0, 3))
    with g.region(count, init) as ((i, carry), spell):
        body = spell(f"({i} - 1, {_like(g, carry)})")
    return f"pr.while_loop(lambda s: s[0] > 0, lambda s: ({body})(*s), ({count}, {init}))[1]"


@recipe(2, 1)
def vmap(g):
    x, axis = g.pick_axis()
    with g.region(f"pr.sum({x}, {axis}, {x}.dtype)") as (_, spell):
        # The reference back end holds each value of the body for all examples at once.
        if any(g.most_elements([g[x].sizes[axis], *g[line.name].sizes]) > 10**7 for line in g.lines):
            raise Unsuitable
        return f"pr.vmap({spell(_escapes(g, g.pool[-1]))}, {axis})({x})"


@recipe(3, 4)
def derivative(g):
    x = g.pick_float()
    if not g.finite and g.chance(0.5):
        raise Unsuitable
    g.finite, tangent = True, g.shaped(g[x].sizes, g[x].dtype)
    with g.region(x) as (_, spell):
        y = g.pick_float()
        return g.choice(
            [
                f"pr.grad({spell(f'pr.sum({y} * {y})')})({x})",
                f"pr.jvp({spell(_escapes(g, y))}, ({x},), ({tangent},))[1]",
                f"pr.checkpoint({spell(_escapes(g, y))})({x})",
            ]
        )
