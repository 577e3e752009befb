import os
import subprocess
import sys

SCRIPT = """
import os, torch, primir.torch

def threads():
    return len(os.listdir("/proc/self/task"))

x = torch.randn(512, 512)
expected, before = x.tanh().sum(1), threads()
compiled = primir.torch.compile(lambda x: x.tanh().sum(1), dynamic=False)
torch.testing.assert_close(compiled(x), expected)
assert threads() == before, "primir has started threads of its own"
if (child := os.fork()) == 0:
    os._exit(int(abs(compiled(x).numpy() - expected.numpy()).max() > 1e-3 or threads() != 2))
assert os.waitpid(child, 0)[1] == 0, "a forked child does not compute on threads of its own"
"""


def test_primir_runs_on_pytorchs_threads_until_a_fork():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "PRIMIR_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True, timeout=200)
