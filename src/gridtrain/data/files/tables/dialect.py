"""Re-exports from `gridtrain.data.tables.dialect`."""

from gridtrain.data.tables.dialect import SEPARATORS, Dialect

__all__ = ["SEPARATORS", "Dialect"]
