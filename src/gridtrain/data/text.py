"""Bytes to text, for tables and YAML alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# By the library's ranking alone, UTF-8 that is dense with symbols can lose to Windows-1252.
_RANKS = {"utf_32": 0, "utf_16": 0, "utf_8": 1, "cp1252": 2, "utf_16_le": 3, "utf_16_be": 3}
# A table is messy as prose goes. UTF-16 that is read a byte at a time scores 4.
_MOST_MESS = 3.0


def detect_encoding(raw: bytes) -> CharsetMatch | None:
    """The encoding of `raw`, whose `str()` is the text. None if it is not text that we read."""
    from charset_normalizer import from_bytes  # late: an exported model may do without it

    matches = from_bytes(raw, threshold=_MOST_MESS, cp_isolation=[*_RANKS], enable_fallback=False)
    return min(matches, key=lambda match: _RANKS[match.encoding], default=None)
