"""`<op>_grad`: the op that reverse mode emits for each forward op. Nobody writes one; all are derived.

Its operands are the forward operands, the forward results, and the cotangents that exist. Its results
are the gradients that are wanted.
"""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

from primir.ir import Attrs, OpDef, TensorType
from primir.ir.definition import (
    GRAD_SUFFIX,
    AttrSpec,
    OperandSpec,
    definitions,
    find_definition,
    providers,
    register,
)

_lock = Lock()
_OWN_ATTRS = {"cotangents": AttrSpec("any"), "wanted": AttrSpec("any"), "missing": AttrSpec("any", ())}

# How a gradient op decomposes: `(forward, attrs, operands, results, cotangents, wanted) -> gradients`.
GradientRule = Callable[..., Sequence[Any]]


def grad_attrs(forward: Attrs, cotangents: Sequence[bool], wanted: Sequence[bool]) -> Attrs:
    attrs = forward.without("absent").updated(cotangents=tuple(cotangents), wanted=tuple(wanted))
    return attrs.updated(missing=forward["absent"]) if "absent" in forward else attrs


def provide_grad_ops(gradients: GradientRule) -> None:
    """Has `<op>_grad` declared on first use, for any op, with `gradients` as its decomposition."""

    def provide(name: str) -> OpDef | None:
        forward = find_definition(name.removesuffix(GRAD_SUFFIX)) if name.endswith(GRAD_SUFFIX) else None
        if forward is None or forward.regions:
            return None
        with _lock:
            return definitions.get(name) or register(_derive(forward, gradients))

    providers.append(provide)


def _derive(forward: OpDef, gradients: GradientRule) -> OpDef:
    def shape(operands: list[TensorType], *, wanted: Sequence[bool], **attrs: Any) -> list[TensorType]:
        return [type for type, is_wanted in zip(operands, wanted) if is_wanted]

    def decomposition(
        operands: list[Any],
        *,
        cotangents: Sequence[bool],
        wanted: Sequence[bool],
        missing: Any = (),
        **attrs: Any,
    ) -> Sequence[Any]:
        first_result, first_cotangent = len(wanted), len(wanted) + len(cotangents)
        given = iter(operands[first_cotangent:])
        return gradients(
            forward,
            Attrs(attrs, absent=missing) if missing else Attrs(attrs),
            operands[:first_result],
            operands[first_result:first_cotangent],
            [next(given) if exists else None for exists in cotangents],
            wanted,
        )

    return OpDef(
        forward.name + GRAD_SUFFIX,
        "gradient",
        (OperandSpec("operands", variadic=True),),
        {**forward.attrs, **_OWN_ATTRS},
        forward.traits & {"widens", "ordered"},
        forward=forward,
        rules={"shape": shape, "decomposition": decomposition},
    )
