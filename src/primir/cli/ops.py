"""`primir ops`."""

import importlib
from typing import Annotated

import typer

from primir.cli.terminal import say, table


def ops(
    onnx: Annotated[bool, typer.Option("--onnx", help="List the ONNX op types that load instead.")] = False,
    paddle: Annotated[bool, typer.Option("--paddle", help="List the Paddle ops that load instead.")] = False,
) -> None:
    """Lists every op, with its kind and what it computes."""
    if onnx or paddle:
        for name in importlib.import_module(
            f"primir.{'onnx' if onnx else 'paddle'}.importer"
        ).supported_op_types():
            say(name)
        return
    from primir.ops.registry import operators

    table(
        (
            name,
            "primitive" if "primitive" in op.definition.traits else "composite",
            op.record.doc.partition(". ")[0],
        )
        for name, op in sorted(operators.items())
    )
