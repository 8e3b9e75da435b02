"""Users' names and values, short and inert enough to stand in a sentence."""

from collections.abc import Iterable


def quoted(value: object) -> str:
    """A value in quotes, with control characters escaped and a long one cut short."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:39] + "…")


def listed(values: Iterable[object], most: int = 6) -> str:
    """The first few values, quoted."""
    values = list(values)
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + more


def counted(count: int, noun: str) -> str:
    """A count and its noun, as in '1 row' and '1,200 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
