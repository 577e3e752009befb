"""Rank 1 stops in the way that the command line names, while the others wait for it."""

import os
import signal
import sys

import numpy as np
from cases import RANK, interpreted

import primir as pr
import primir.distributed as dist

how = sys.argv[1]


def lookup(table, indices):
    with pr.guard(chunk_id=0):
        table = table * 2
    with pr.guard(chunk_id=1):
        return pr.take(table, indices).sum()


step = (dist.pipeline if how == "bad index" else dist.data_parallel)(interpreted(lookup), batch="indices")
step(np.ones(3), np.arange(3))
if RANK == 1 and how == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
if RANK == 1 and how == "exit":
    sys.exit(0)
step(np.ones(3), np.arange(4 if how == "bad index" else 3))
print("went on")
