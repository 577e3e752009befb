"""`primir bench`."""

from collections.abc import Callable
from time import perf_counter
from typing import Annotated

import typer

from primir.cli.options import Backend, Gradients, Inputs, Model, Plugins, Shapes, load_plugins
from primir.cli.terminal import listing, table, working
from primir.display import duration
from primir.errors import ArgumentError

_MIN_CALLS = 5


def bench(
    model: Model,
    inputs: Inputs = None,
    shapes: Shapes = None,
    grad: Gradients = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to keep calling the model.")] = 2.0,
    backend: Backend = "cpu",
    profile: Annotated[bool, typer.Option("--profile", help="Also time each kernel.")] = False,
    plugins: Plugins = None,
) -> None:
    """Times a model's loading, its first call and its later calls. Inputs that no file gives are made up."""
    from statistics import median

    from primir.cli.arrays import read_inputs
    from primir.cli.subject import Subject

    if profile and backend != "cpu":
        raise ArgumentError("--profile times native kernels, so it needs --backend cpu")
    load_plugins(plugins)
    start = perf_counter()
    subject = Subject(model, read_inputs(inputs), shapes, grad, backend)
    loading = perf_counter() - start
    program, arguments = subject.program, subject.arguments()
    with working("compiling"):
        first = _time(lambda: program(*arguments))
    with working("timing"):
        times: list[float] = []
        deadline = perf_counter() + seconds
        while len(times) < _MIN_CALLS or perf_counter() < deadline:
            times.append(_time(lambda: program(*arguments)))
    table(
        [
            *((port.name, f"{x.dtype.name}{list(x.shape)}") for port, x in zip(program.inputs, arguments)),
            ("load", duration(loading)),
            ("first call", duration(first)),
            ("median", f"{duration(median(times))} over {len(times):,} calls"),
            ("range", f"{duration(min(times))} to {duration(max(times))}"),
        ]
    )
    if profile:
        from primir.explain.call import Call
        from primir.explain.profiling import profile_call

        with working("profiling"):
            kernels = profile_call(Call.of(program, arguments, {}, model.name))
        listing(f"\n{kernels}")


def _time(action: Callable[[], object]) -> float:
    start = perf_counter()
    action()
    return perf_counter() - start
