"""Data-parallel and pipeline training on MPI. Importing it joins the job, or starts one of a single rank."""

from primir.distributed.collectives import all_gather, all_reduce, broadcast, recv, reduce_scatter, send
from primir.distributed.job import barrier, rank, save, world_size
from primir.distributed.replicas import data_parallel
from primir.distributed.staged import StageArray, gather
from primir.distributed.stages import pipeline
from primir.distributed.world import RankError, bytes_sent

__all__ = [
    "RankError",
    "StageArray",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "bytes_sent",
    "data_parallel",
    "gather",
    "pipeline",
    "rank",
    "recv",
    "reduce_scatter",
    "save",
    "send",
    "world_size",
]
