"""`compare=`: each value of some axes at its own best. The configs of one value are an arm."""

from gridtrain.analysis.verdict.comparison.arms import Comparison, compare_arms
from gridtrain.analysis.verdict.comparison.findings import ArmResult

__all__ = ["ArmResult", "Comparison", "compare_arms"]
