"""Explains a program: where its time goes, where a NaN comes from, and what became of each line."""

from primir.explain.nans import NanReport, find_nan
from primir.explain.profiling import Profile, Row, profile
from primir.explain.reporting import report

__all__ = ["NanReport", "Profile", "Row", "find_nan", "profile", "report"]
