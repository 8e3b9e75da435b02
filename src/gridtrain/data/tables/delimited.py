"""CSV and TSV files to tables: the separator, the header and the rows that are not data."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np
from numpy.dtypes import StringDType

from gridtrain.data.phrases import counted, quoted
from gridtrain.data.tables.cells import name_key, tidy
from gridtrain.data.tables.dialect import (
    NAME_THE_ENCODING,
    Dialect,
    Row,
    TextFile,
    find_encoding,
)
from gridtrain.data.tables.table import Table, numbered
from gridtrain.errors import InputError

_BLOCK_CELLS = 200_000
_TOTAL = re.compile(r"(grand )?totals?:?|(sum|summe|gesamt|average|mean):?")
_NUMBER = re.compile(r"[-\d.,]+")


def read_delimited(data: bytes, source: str, dialect: Dialect, expected: Collection[str]) -> Table:
    """Parse a file. The `expected` column names tell the header from a title above it."""
    file = TextFile(data, find_encoding(data, source, dialect.encoding), source, dialect.quotes)
    keys = {name_key(name) for name in expected} if dialect.header else set()
    file = _below_comments(file, dialect, keys)
    separator = dialect.separator or _find_separator(file, keys)
    rows = file.rows(separator)
    sample = file.sample(separator) or list(islice(rows, 1))
    if not sample:
        raise InputError(f"{source} is empty. Export it again.")
    if len(sample) == 1 and dialect.header and file.encoding.startswith("utf_16_"):
        raise InputError(f"{source} is one line when read as {file.encoding}. {NAME_THE_ENCODING}")
    notes = []
    if file.comments:
        notes.append(f"Skipped {counted(file.comments, 'line')} of comments in {source}.")
    if file.encoding == "cp1252" and not dialect.encoding:
        notes.append(f"{source} is not UTF-8, so it was read as Windows-1252 (data.encoding).")

    if dialect.header:
        above = _find_header(sample, keys)
        line, header = next(islice(rows, above, None))
        if above:
            notes.append(f"Skipped {counted(above, 'row')} above the header of {source}.")
    else:
        line, header = 0, [str(number + 1) for number in range(len(sample[0][1]))]
    names = _names(header, f"{source}, row {line}")
    if dialect.quotes is None:
        rows = _unswallowed(rows, separator, len(header), source)
    lines, cells = _body(rows, header, source)
    if _ends_with_totals(cells):
        notes.append(f"Skipped the totals in row {lines.pop()} of {source}.")
        cells = cells[:-1]
    columns = {
        name: column
        for name, written, column in zip(names, header, cells.T, strict=True)
        if written.strip() or (column != "").any()
    }
    return Table(columns, (source,), numbered(lines), separator, tuple(notes))


def _below_comments(file: TextFile, dialect: Dialect, keys: set[str]) -> TextFile:
    """Passes over the `#` lines at the top, unless one is the header, as NumPy writes it."""
    lines = list(takewhile(re.compile(r'"?#|\s*$').match, file.lines()))
    comments = [line for line in lines if line.strip()]
    if not comments:
        return file
    below = replace(file, comments=len(lines))
    if not dialect.header:  # a row can start with a value such as #ff0000
        return below if all(re.match(r"#[#\s]", line) for line in comments) else file
    separator = dialect.separator or _find_separator(below, keys)
    first = [name_key(cell) for _, cells in below.sample(separator)[:1] for cell in cells]
    for line in comments:
        names = [name_key(cell).strip('"') for cell in line.split(separator)]
        if not keys.isdisjoint(names) and len(names) >= len(first) and names[1:] != first[1:]:
            return file
    return below if first and not any(map(_NUMBER.fullmatch, first)) else file


def _find_separator(file: TextFile, keys: set[str]) -> str:
    said = re.match(r'"?sep=([,;\t|])"?\s*$', next(file.lines(), ""), re.IGNORECASE)
    if said:
        return said[1]  # Excel's convention

    def fit(separator: str) -> tuple[bool, float, int]:
        sample = file.sample(separator)
        if not sample:
            return False, 0, 0
        width, count = Counter(len(cells) for _, cells in sample).most_common(1)[0]
        header = sample[_find_header(sample, keys)][1]
        named = not keys.isdisjoint(map(name_key, header))
        return named, count / len(sample) if width > 1 else 0, width

    return max(",;\t|", key=fit)


def _find_header(sample: list[Row], keys: set[str]) -> int:
    """The first wide row with an expected name, or else the first that is about full."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
    widest = max(filled)
    # One short is full enough, as an index column often has no name.
    full = next(i for i, count in enumerate(filled) if count >= max(widest - 1, min(widest, 2)))
    named = [
        index
        for index, (_, cells) in enumerate(sample)
        if 2 * filled[index] > widest and not keys.isdisjoint(map(name_key, cells))
    ]
    if not named:
        return full
    # Below a full row, the name may be only a value, as 'Y' often is.
    is_data = len(named) > 1 or any(map(_NUMBER.fullmatch, sample[named[0]][1]))
    return full if named[0] > full and is_data else named[0]


def _names(header: list[str], where: str) -> list[str]:
    names = [tidy(cell) or f"Unnamed: {index}" for index, cell in enumerate(header)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{where}: {count} columns are named {quoted(name)}. Give each its own name, "
            "or add data.header=false if the file has no header."
        )
    return names


def _unswallowed(rows: Iterator[Row], separator: str, width: int, source: str) -> Iterator[Row]:
    """The same rows, but an error if two stray quotes have made one cell of the rows between."""
    start = None
    is_row: list[bool] = []
    for line, cells in rows:
        text = separator.join(cells)
        if "\n" in text or "\r" in text:
            start = start or line
            is_row += (part.count(separator) == width - 1 for part in re.split("[\r\n]+", text))
            if len(cells) != width and all(is_row):
                break  # or the row would be refused for its length, which is not the cause
        yield line, cells
    if start and np.mean(is_row) >= 0.9:
        raise InputError(
            f"{source}, row {start}: a quote opens a cell that runs on over lines which look like "
            "rows. If quotes are plain text in this file, add data.quotes=false. If the cell does "
            "hold those lines, add data.quotes=true."
        )


def _body(rows: Iterator[Row], header: list[str], source: str) -> tuple[list[int], np.ndarray]:
    """The line numbers and the cells of the rows below the header."""
    width = len(header)
    named = max(index + 1 for index, cell in enumerate(header) if cell.strip())
    lines, blocks = [], []
    # Packed a block at a time, as a Python string takes four times the memory of a packed one.
    while block := list(islice(rows, _BLOCK_CELLS // width + 1)):
        for line, cells in block:
            lines.append(line)
            if len(cells) == width:
                continue
            if len(cells) < named or any(map(str.strip, cells[width:])):
                raise _ragged(f"{source}, row {line}", cells, named)
            cells[:] = (cells + [""] * width)[:width]
        blocks.append(np.array([cells for _, cells in block], StringDType()))
    if not blocks:
        raise InputError(f"{source} has a header but no rows of data.")
    return lines, np.concatenate(blocks)


def _ragged(where: str, cells: list[str], width: int) -> InputError:
    fix = (
        "Put quotes around a value that contains the separator"
        if len(cells) > width
        else "Complete the row, or delete it if it is not data"
    )
    return InputError(
        f"{where}: it has {counted(len(cells), 'cell')}, starting with {quoted(cells[0])}, "
        f"but the table has {counted(width, 'column')}. {fix}."
    )


def _ends_with_totals(cells: np.ndarray) -> bool:
    """Whether the last row opens with a word like 'Total' that is not a value of its column."""
    column = int(np.argmax(np.strings.strip(cells[-1]) != ""))
    word = cells[-1, column]
    return (
        len(cells) > 2 and bool(_TOTAL.fullmatch(name_key(word))) and word not in cells[:-1, column]
    )
