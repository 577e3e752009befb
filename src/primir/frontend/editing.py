"""The two ways to rewrite a program from outside: an editor, and declarative patterns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from primir.errors import ArgumentError, ArgumentTypeError
from primir.frontend.nests import unique_names
from primir.frontend.program import Program, checked_graph
from primir.frontend.tracing import frozen_copy
from primir.ir import Graph, Op, TensorType, Value, current_builder, current_tags, tagged, verify
from primir.ops import Tensor, as_tensor
from primir.ops.core.control import checked_as
from primir.ops.expansion import as_list
from primir.rewrite import Pattern, PatternSet, Rebuild
from primir.rewrite.editor import GraphEditor

__all__ = ["Editor", "Patterns"]

F = TypeVar("F", bound=Callable[..., Any])

# A result is matched again as it is built. This many rewrites inside one another must be a cycle.
_MAX_DEPTH = 32


def _value(x: Tensor | Value) -> Value:
    return x.value if isinstance(x, Tensor) else x


class Editor(GraphEditor):
    """Edits a copy of `program`, or builds a new one. At an insertion point, `pr.*` functions add ops."""

    def __init__(self, program: Program | None = None) -> None:
        super().__init__(program.graph if program else Graph([], [], []))
        self._backend = program.backend if program else "cpu"
        self._builder.captured = frozen_copy

    def before(self, op: Op) -> AbstractContextManager[None]:
        return self.inserting(op)

    def after(self, op: Op) -> AbstractContextManager[None]:
        return self.inserting(op, after=True)

    def at_end(self) -> AbstractContextManager[None]:
        return self.inserting(None)

    def operands(self, op: Op) -> list[Tensor]:
        """The op's operands as tensors to compute with. `pr.Tensor(value)` makes one of any value."""
        return list(map(Tensor, op.operands))

    def input(self, name: str, type: TensorType) -> Tensor:
        if name in [value.name for value in self.inputs]:
            raise ArgumentError(f"there is already an input {name!r}")
        return Tensor(self.add_input(type, name))

    def output(self, name: str, x: Tensor | Value) -> None:
        if name in self.output_names:
            raise ArgumentError(f"there is already an output {name!r}")
        self.outputs.append(_value(x))
        self.output_names.append(name)

    def uses(self, value: Tensor | Value) -> list[Op]:
        return super().uses(_value(value))

    def replace_uses(self, old: Tensor | Value, new: Tensor | Value) -> None:
        super().replace_uses(_value(old), _value(new))

    def replace(self, op: Op, *results: Tensor | Value) -> None:
        """Has everything read `results` in place of the op's, and erases it."""
        if len(results) != len(op.results):
            raise ArgumentError(f"{op.describe()} has {len(op.results)} results, not {len(results)}")
        for old, new in zip(op.results, results):
            self.replace_uses(old, new)
        self.erase(op)

    @contextmanager
    def region(self, op: Op, position: int = 0) -> Iterator[Editor]:
        """An editor for one of the op's regions, which takes the changes when the block ends."""
        self._check(op)
        editor = Editor(Program(op.regions[position]))
        editor._builder.captured = None  # A region holds no weights, so arrays become literals.
        yield editor
        op.regions = (*op.regions[:position], editor.graph(), *op.regions[position + 1 :])

    def finish(self) -> Program:
        """The program as it stands, verified, and without dead ops."""
        if len(self.outputs) != len(self.output_names):
            raise ArgumentError("editor.outputs and editor.output_names differ in length")
        self.output_names = unique_names(self.output_names)
        verify(graph := self.graph())
        return Program(graph, self._backend)


class Patterns:
    """A set of rewrites. Called on a program, it applies them wherever they match, regions included."""

    def __init__(self, name: str = "patterns") -> None:
        self.__name__ = name
        self._patterns: list[Pattern] = []

    def pattern(self, *sources: str, when: Callable[..., bool] | None = None) -> Callable[[F], F]:
        """Decorates the function that gives the result, or None to decline.

        It and the constraint `when` take the names in the source as keywords.
        """

        def register(result: F) -> F:
            patterns = [Pattern(source, result, when) for source in sources]
            for pattern in patterns:
                pattern.check()
            self._patterns += patterns
            return result

        return register

    def __call__(self, program: Program) -> Program:
        rewriter = _Checked(self.__name__, self._patterns)
        rebuild = Rebuild()
        rebuild.rewriter = rewriter
        result = Program(rebuild(checked_graph(program)), program.backend)
        result.replaced = dict(rewriter.replaced)
        return result

    def __repr__(self) -> str:
        return f"<Patterns {self.__name__}: {', '.join(pattern.source for pattern in self._patterns)}>"


class _Checked(PatternSet):
    """Applies patterns that nobody has vouched for: checks their results, and records them as an origin."""

    def __init__(self, name: str, patterns: Sequence[Pattern]) -> None:
        super().__init__(Tensor, _value)
        self.name, self.depth = name, 0
        self.replaced: Counter[str] = Counter()
        for pattern in patterns:
            self.add(pattern)

    def apply(self, pattern: Pattern, op: Op, names: dict[str, Any]) -> Sequence[Value] | None:
        what, tags = f"the pattern {pattern.source!r}", current_tags()
        if self.depth == _MAX_DEPTH:
            raise ArgumentError(f"{what} matches its own result again and again; give it a constraint")
        self.depth += 1
        builder = current_builder()
        first = len(builder.ops)
        with tagged(tags._replace(origin=tags.origin.through(self.name)) if self.depth == 1 else tags):
            given = pattern.result(**names)
            results = None if given is None else list(map(as_tensor, as_list(given)))
            self.depth -= 1
            if results is None:
                return None
            if len(results) != len(op.results):
                raise ArgumentTypeError(f"{what} gives {len(results)} results in place of {len(op.results)}")
            if any(y.value.op is op for y in results):
                return None
            if any(value.op is op for new in builder.ops[first:] for value in new.operands):
                raise ArgumentError(f"{what} computes its result from the op that it replaces")
            self.replaced[op.name] += 1
            return [checked_as(y, old.type, what).value for y, old in zip(results, op.results)]
