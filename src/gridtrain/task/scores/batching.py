"""Which rows a score sees together, when its value depends on that.

The answer follows from the data, the scores and `eval_batch_size`. The model's width, the layout
and the memory have no say in it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError

LARGEST_ARRAY = 2**28
"""A function of the outputs sees a whole split if none of its arrays then has more bytes."""
MOST_ROWS = 4096
"""The model itself runs on a whole split, where it has to, if that has no more rows."""
BATCH_ROWS = 1024
"""Past those limits, a split is scored in batches of this size."""


def rows_together(
    data: Prepared, asked: int | None, fits: Callable[[str, int], bool] | None
) -> dict[str, int]:
    """For each split, the rows in one batch, or 0 for a loader's own batches.

    Args:
        data: The splits to score.
        asked: The value of `eval_batch_size`.
        fits: Whether the scores can take this many rows of a split. None if the model must run on
            the same rows at once, so that no limit in bytes could be the same for all members.
    """

    def size(name: str) -> int:
        if fits is None and data.is_streamed(name):
            return asked or 0
        rows = data.scored_rows(name)
        if rows is None:
            return asked or 0
        if asked:
            return min(asked, rows)
        if fits is None:
            return rows if rows <= MOST_ROWS else BATCH_ROWS
        # In growing steps, as tracing a function builds its NumPy constants at their full size.
        steps = [BATCH_ROWS << power for power in range(32) if BATCH_ROWS << power < rows]
        if all(fits(name, step) for step in (*steps, rows)):
            return rows
        halves = (BATCH_ROWS >> power for power in range(BATCH_ROWS.bit_length() - 1))
        return next((half for half in halves if half < rows and fits(name, half)), 2)

    return {name: size(name) for name in data.names}


def caveats(data: Prepared, together: Mapping[str, int], columns: Sequence[str]) -> Iterator[str]:
    """A sentence for each split on which these scores are means over batches."""
    for name, size in together.items():
        if columns and not (size and size == data.scored_rows(name)):
            batches = f"batches of {size:,} rows" if size else "the loader's batches"
            listed = ", ".join(f"{name}_{column}" for column in columns)
            yield (
                f"{listed}: {'this is a mean' if len(columns) == 1 else 'these are means'} over "
                f"{batches}, which may differ from the value on all of {name}. eval_batch_size "
                "sets the batches, and gt.weighted or gt.on_host is exact at any size."
            )


def check_alike(groups: Iterable[Mapping[object, int]]) -> None:
    """Refuses groups whose `TaskInfo.rows_together` would score the same rows in other batches."""
    seen: dict[object, int] = {}
    for sizes in groups:
        for split, size in sizes.items():
            other = seen.setdefault(split, size)
            if other != size:
                small, large = sorted([size, other])
                raise InputError(
                    f"some members would be scored on {large:,} rows at a time and others on "
                    f"{f'{small:,}' if small else 'the batches of the loader'}, by a function "
                    "that depends on its batch, so their scores could not be compared. Set "
                    f"eval_batch_size={small or BATCH_ROWS}."
                )
