"""The rebuild driver that most passes share, and declarative patterns."""

from primir.rewrite.patterns import Pattern, PatternSet
from primir.rewrite.rebuild import Rebuild, inline

__all__ = ["Pattern", "PatternSet", "Rebuild", "inline"]
