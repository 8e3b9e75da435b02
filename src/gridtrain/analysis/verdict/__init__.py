"""Which settings to use, and how far that answer can be trusted."""

from gridtrain.analysis.verdict.judging import Verdict, verdict

__all__ = ["Verdict", "verdict"]
