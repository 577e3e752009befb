"""`primir ops`."""

from typing import Annotated

import typer

from primir.cli.terminal import say, table


def ops(
    onnx: Annotated[bool, typer.Option("--onnx", help="List the ONNX op types that load instead.")] = False,
) -> None:
    """Lists every op, with its kind and what it computes."""
    if onnx:
        from primir.onnx.importer import supported_op_types

        for name in supported_op_types():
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
