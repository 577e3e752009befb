"""Runs graphs: checks inputs, picks or compiles a variant, and keeps the code cache."""

from primir.runtime.runner import Runner, runner_for

__all__ = ["Runner", "runner_for"]
