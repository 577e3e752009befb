"""Runs an FX graph so that each op is stamped with the line of Python that it came from."""

import re
from typing import Any

from torch.fx import GraphModule, Interpreter, Node

from primir.ir import guard
from primir.torch.tracer import LIBRARY_FOLDERS

_FRAME = re.compile(r'File "(.+)", line (\d+)')


class LineInterpreter(Interpreter):
    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def run_node(self, node: Node) -> Any:
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        own = [frame for frame in frames if not frame[0].startswith(LIBRARY_FOLDERS)] or frames
        with guard(origin=":".join(own[-1]) if own else node.name):
            return super().run_node(node)
