"""Re-exports from `gridtrain.data.text`."""

from gridtrain.data.text import detect_encoding

__all__ = ["detect_encoding"]
