"""Calls a test module's function in a new Python process."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def start(function, *arguments, **environment):
    code = (
        f"import json, {function.__module__} as m; print(json.dumps(m.{function.__name__}(*{arguments!r})))"
    )
    return subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        text=True,
    )


def result_of(process):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0
    return json.loads(output)


def in_new_process(function, *arguments, **environment):
    return result_of(start(function, *arguments, **environment))
