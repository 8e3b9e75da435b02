"""Re-exports from `gridtrain.data.tables.numerals`."""

from gridtrain.data.tables.numerals import MARKS, parse_number

__all__ = ["MARKS", "parse_number"]
