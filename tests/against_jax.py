"""Runs one piece of user code on primir and on JAX, and compares the results."""

import jax
import jax.numpy as jnp
import numpy as np
import optree

import primir as pr

jax.config.update("jax_enable_x64", True)


class _Jax:
    """JAX under primir's names."""

    def laplacian(self, function):
        def trace(x, *rest):
            hessian = jax.hessian(function)(x, *rest)
            shape = hessian.shape[: hessian.ndim - 2 * x.ndim]
            return jnp.trace(hessian.reshape(*shape, x.size, x.size), axis1=-2, axis2=-1)

        return trace

    def __getattr__(self, name):
        modules = (jax, jnp, jax.lax)
        return next(getattr(module, name) for module in modules if hasattr(module, name))


JAX = _Jax()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def assert_nests_close(actual, expected, tolerance=1e-9):
    (leaves, tree), (wanted, wanted_tree) = optree.tree_flatten(actual), optree.tree_flatten(expected)
    assert tree == wanted_tree
    for a, b in zip(leaves, wanted):
        np.testing.assert_allclose(a, np.asarray(b), rtol=tolerance, atol=tolerance, strict=True)


def assert_matches_jax(make, *calls, shapes=None, oracle=None):
    """`make(library)` gives a function. One compilation must serve each tuple of arguments in `calls`."""
    compiled = pr.jit(make(pr), shapes=shapes)
    expected = jax.jit((oracle or make)(JAX), compiler_options={"xla_backend_optimization_level": 0})
    for arguments in calls:
        assert_nests_close(compiled(*arguments), expected(*arguments))
    assert compiled.compilations == 1
