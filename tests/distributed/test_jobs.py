"""Runs the scripts in `ranks` under mpiexec. MPI never starts in pytest's own process."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

RANKS = Path(__file__).with_name("ranks")
EXAMPLE = Path(__file__).parents[2] / "examples" / "many_ranks.py"


@pytest.fixture
def launch(tmp_path):
    def launch(script, ranks, *arguments):
        """One rank runs without mpiexec."""
        mpiexec = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-n", str(ranks)] if ranks > 1 else []
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
        return subprocess.run(
            [*mpiexec, sys.executable, RANKS / script, *arguments],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return launch


@pytest.mark.parametrize(
    ("script", "ranks"),
    [("training.py", 1), ("training.py", 2), ("training.py", 4), ("splitting.py", 2), ("collectives.py", 3)],
)
def test_every_case_passes(launch, script, ranks):
    job = launch(script, ranks)
    assert job.returncode == 0, job.stdout + job.stderr
    assert re.findall(r"passed (\w+)", job.stdout) == re.findall(
        r"def (case_\w+)", (RANKS / script).read_text()
    )


@pytest.mark.parametrize(
    ("how", "ranks", "phrases"),
    [
        ("kill", 4, ["signal 9"]),
        ("exit", 2, ["RankError: rank 1 has exited, but rank 0 is waiting for it"]),
        ("bad index", 2, ["OutOfRangeError", "failing.py:", "on rank 1 of 2"]),
    ],
)
def test_one_rank_ends_the_job(launch, how, ranks, phrases):
    job = launch("failing.py", ranks, how)
    assert job.returncode != 0 and "went on" not in job.stdout
    assert all(phrase in job.stdout + job.stderr for phrase in phrases), job.stdout + job.stderr


def test_the_example_resumes_on_other_ranks_and_another_scheme(launch):
    first = launch(EXAMPLE, 1, "--steps", "100", "--checkpoint", "run.safetensors")
    second = launch(EXAMPLE, 2, "--steps", "200", "--checkpoint", "run.safetensors", "--pipeline", "1f1b")
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    losses = [re.findall(r"step (\d+): loss (\S+)", job.stdout) for job in (first, second)]
    assert [[step for step, _ in found] for found in losses] == [["100"], ["200"]]
    assert float(losses[1][0][1]) < float(losses[0][0][1]) < 0.1
