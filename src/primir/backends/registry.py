"""The kernels that users register, keyed by back end, layout and dtype."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from primir.backends.calling import is_c_function
from primir.errors import ArgumentError, ArgumentTypeError, UnsupportedError, suggestion
from primir.ir import Op, OpDef, definition, to_dtype
from primir.ops.opaque import subject
from primir.ops.registry import extended

__all__ = ["register_kernel", "registered_kernels", "unregister_kernel"]

Key = tuple[str, str, str]
Function = Callable[..., Any]

_LAYOUTS = ("dense", "any")
_DERIVATIVE_RULES = {"vjp", "jvp", "transpose", "decomposition"}

_kernels: dict[OpDef, dict[Key, Function]] = {}


def register_kernel(
    op: Any,
    function: Function | None = None,
    *,
    backend: str = "cpu",
    layout: str = "dense",
    dtype: Any = None,
) -> Any:
    """Has `function` compute `op` in what is compiled from now on. It also works as a decorator.

    `function` takes and gives NumPy arrays, or is a ctypes pointer to a C function. It serves calls whose
    first operand has this `dtype` (default: any). Operands are contiguous, unless the `layout` is "any".
    """
    if function is None:
        return partial(register_kernel, op, backend=backend, layout=layout, dtype=dtype)
    op, key = _definition(op), _key(backend, layout, dtype)
    if not callable(function):
        raise ArgumentTypeError(
            f"a kernel is a Python function or a ctypes function pointer, not {function!r}"
        )
    if is_c_function(function) and dtype is None:
        raise ArgumentError("a C kernel needs a dtype")
    if op.regions or op.dialect in ("sources", "dialect", "external", "opaque"):
        raise ArgumentError(f"{op.name} is part of a program's structure, and cannot have a kernel")
    if key in _kernels.setdefault(op, {}):
        raise ArgumentError(f"{op.name} already has a kernel for {key}; unregister_kernel removes it")
    _kernels[op][key] = function
    op.rules["select_kernel"] = partial(_select_layout, op)
    extended.add(op)
    if op.forward and not (op.forward.rules.keys() & _DERIVATIVE_RULES or "linear" in op.forward.traits):
        # With no rule to derive it from, the gradient is opaque too.
        op.rules.pop("decomposition", None)
    return function


def unregister_kernel(op: Any, *, backend: str = "cpu", layout: str = "dense", dtype: Any = None) -> None:
    """Undoes the `register_kernel` that had these arguments. Compiled code keeps the kernel."""
    op, key = _definition(op), _key(backend, layout, dtype)
    if _kernels.get(op, {}).pop(key, None) is None:
        raise ArgumentError(f"{op.name} has no kernel for {key}")
    if not _kernels[op]:
        del _kernels[op], op.rules["select_kernel"]


def registered_kernels() -> dict[str, list[Key]]:
    """For each op that has registered kernels, their keys: a back end, a layout and a dtype."""
    return {op.name: list(kernels) for op, kernels in _kernels.items() if kernels}


def _definition(op: Any) -> OpDef:
    name = op if isinstance(op, str) else getattr(op, "__name__", None)
    if name is None:
        raise ArgumentTypeError(f"expected an op or its name, not {op!r}")
    return definition(name)


def _key(backend: str, layout: str, dtype: Any) -> Key:
    if backend != "cpu":
        raise ArgumentError(
            f"kernels are registered for 'cpu', not {backend!r}; op.reference serves the rest"
        )
    if layout not in _LAYOUTS:
        raise ArgumentError(
            f"a layout is 'dense' or 'any', not {layout!r}{suggestion(str(layout), _LAYOUTS)}"
        )
    return backend, layout, "any" if dtype is None else to_dtype(dtype).name


def _find(op: OpDef, backend: str, layout: str, dtype: str) -> Function | None:
    kernels = _kernels.get(op, {})
    return kernels.get((backend, layout, dtype), kernels.get((backend, layout, "any")))


def _select_layout(op: OpDef, backend: str, layout: str, dtype: str) -> str | None:
    """The operands' own layout, then any layout, and last a kernel that needs them copied."""
    return next(
        (name for name in (layout, "any", "dense") if _find(op, backend, name, dtype) is not None), None
    )


def kernel_for(op: Op, key: Key | None = None) -> Function:
    """The kernel under `key`. The default is the reference kernel, or else one that was registered."""
    target = subject(op)[0]
    if key is None or key[0] == "reference":
        if "reference" in target.rules:
            return target.rules["reference"]
        dtype = (op.operands or op.results)[0].dtype.name
        key = "cpu", _select_layout(target, "cpu", "dense", dtype) or "dense", dtype
    if (function := _find(target, *key)) is None:
        raise UnsupportedError(f"{op.describe()} has no decomposition, and no kernel for {key[2]}")
    return function
