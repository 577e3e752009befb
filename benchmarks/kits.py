"""Each framework behind the same few names, and how it is compiled and called."""

from types import SimpleNamespace

import numpy as np

_ACTIVATIONS = ("silu", "softplus")
_MATHS = ("tanh", "sin", "exp", "sqrt", "stack")


def _names(module, names):
    return {name: getattr(module, name) for name in names}


def _hessian_trace(kit):
    """Peers have no Laplacian. One JVP of a JVP per coordinate, batched, is their fastest way to it."""

    def laplacian(f):
        def at(x):
            def second(v):
                return kit.jvp(lambda x: kit.jvp(f, (x,), (v,))[1], (x,), (v,))[1]

            return kit.vmap(second)(kit.eye_like(x)).sum(0)

        return at

    return laplacian


def primir_kit():
    import primir as pr

    return SimpleNamespace(
        **_names(pr, (*_MATHS, "grad", "jvp", "vmap", "scan", "segment_sum", "laplacian")),
        **_names(pr.nn, (*_ACTIVATIONS, "gelu", "cross_entropy")),
        unit_like=lambda x, i: pr.broadcast_to(pr.eye(x.shape[1], dtype=x.dtype)[i], x.shape),
        layer_norm=lambda x, gain, bias: pr.nn.layer_norm(x, gain.shape, gain, bias),
        softmax=lambda x: pr.nn.softmax(x, axis=-1),
        attention=pr.nn.scaled_dot_product_attention,
        compile=lambda function, shapes: pr.jit(function, shapes=shapes),
        put=lambda array: array,
    )


def jax_kit():
    import jax
    import jax.numpy as jnp

    def compile(function, shapes):
        jitted = jax.jit(function)
        return lambda *arguments: jax.block_until_ready(jitted(*arguments))

    def put(array):
        if array.dtype == np.float64:
            jax.config.update("jax_enable_x64", True)
        return jnp.asarray(array)

    kit = SimpleNamespace(
        **_names(jnp, _MATHS),
        **_names(jax, ("grad", "jvp", "vmap")),
        **_names(jax.nn, (*_ACTIVATIONS, "softmax")),
        attention=lambda *qkv: jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in qkv)).swapaxes(1, 2),
        scan=jax.lax.scan,
        segment_sum=jax.ops.segment_sum,
        gelu=lambda x: jax.nn.gelu(x, approximate=False),
        cross_entropy=lambda x, labels: (
            -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean()
        ),
        unit_like=lambda x, i: jnp.broadcast_to(jnp.eye(x.shape[1], dtype=x.dtype)[i], x.shape),
        eye_like=lambda x: jnp.eye(x.shape[0], dtype=x.dtype),
        layer_norm=lambda x, gain, bias: jax.nn.standardize(x, epsilon=1e-5) * gain + bias,
        compile=compile,
        put=put,
    )
    kit.laplacian = _hessian_trace(kit)
    return kit


def _autograd():
    """`grad` by `torch.autograd`, which costs less per op than `torch.func`."""
    import torch
    from torch.utils import _pytree as tree

    enclosing = []

    def grad(f, argnums=0):
        positions = argnums if isinstance(argnums, tuple) else (argnums,)

        def gradient(*arguments):
            leaves, structure = tree.tree_flatten(tuple(arguments[i] for i in positions))
            leaves = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in leaves]
            watched = dict(zip(positions, structure.unflatten(leaves)))
            enclosing.append(f)
            y = f(*(watched.get(i, x) for i, x in enumerate(arguments)))
            enclosing.pop()
            grads = torch.autograd.grad(y, leaves, create_graph=bool(enclosing), materialize_grads=True)
            return structure.unflatten(grads) if positions is argnums else structure.unflatten(grads)[0]

        return gradient

    return grad


def torch_kit():
    import torch
    from torch.nn import functional

    def scan(step, carry, xs):
        ys = []
        for x in xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, torch.stack(ys)

    kit = SimpleNamespace(
        **_names(torch, _MATHS),
        **_names(torch.func, ("jvp", "vmap")),
        **_names(functional, (*_ACTIVATIONS, "gelu", "cross_entropy")),
        grad=_autograd(),
        attention=functional.scaled_dot_product_attention,
        scan=scan,
        segment_sum=lambda x, ids, count: x.new_zeros(count).index_add(0, ids, x),
        unit_like=lambda x, i: torch.eye(x.shape[1], dtype=x.dtype)[i].expand(x.shape),
        eye_like=lambda x: torch.eye(x.shape[0], dtype=x.dtype),
        layer_norm=lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
        softmax=lambda x: x.softmax(-1),
        compile=lambda function, shapes: function,
        put=lambda array: torch.from_numpy(array.copy()),
    )
    kit.laplacian = _hessian_trace(kit)
    return kit


def inductor_kit():
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    def compile(function, shapes):
        # make_fx takes the derivatives that torch.compile refuses. Each size is captured and compiled once.
        compiled = {}

        def call(*arguments):
            size = arguments[-1].shape
            if size not in compiled:
                compiled[size] = torch.compile(make_fx(lambda *xs: function(*xs))(*arguments), dynamic=False)
            return compiled[size](*arguments)

        return call

    kit = torch_kit()
    kit.grad, kit.compile = torch.func.grad, compile
    return kit


def numpy_kit():
    return SimpleNamespace(compile=lambda function, shapes: function, put=lambda array: array)


KITS = {
    "primir": primir_kit,
    "NumPy": numpy_kit,
    "JAX": jax_kit,
    "PyTorch": torch_kit,
    "Inductor": inductor_kit,
}
