"""How a text table is written, and its bytes as rows of cells.

The rows go through the `csv` module and not pandas, which cannot say what line a cell came from
and pads a row that was cut short.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from gridtrain.data.text import detect_encoding
from gridtrain.errors import InputError
from gridtrain.grid.rules import refuse

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}

_SAMPLE_ROWS = 100
_FENCE = re.compile(r"```[\w-]*")
_OTHER_FORMATS = {
    (b"pk\x03\x04",): "a spreadsheet or a zip archive. Save the sheet as CSV, or unpack it",
    (b"\xd0\xcf\x11\xe0",): "an Excel workbook. Save the sheet as CSV",
    (b"version https://git-lfs",): "a Git LFS pointer. Fetch the data with `git lfs pull`",
    (b"<!doctype html", b"<html"): "a web page. Download the raw file instead",
    (b'{"', b"[{"): "JSON. Save it as CSV or Parquet",
}
NAME_THE_ENCODING = "Save it as UTF-8, or name its encoding, as in data.encoding=shift_jis."

Row = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""


@dataclass(frozen=True)
class Dialect:
    """How a file is written. What is None is found from the file."""

    separator: str | None = None
    encoding: str | None = None
    header: bool = True
    quotes: bool | None = None
    """Whether quotes enclose cells. If None they do, unless they seem to enclose whole rows."""


@dataclass(frozen=True)
class TextFile:
    """A table's bytes, which are decoded afresh for each pass so that no copy is held."""

    data: bytes
    encoding: str
    source: str
    quotes: bool | None = None
    comments: int = 0
    """How many lines at the top to pass over."""

    def lines(self) -> Iterator[str]:
        """The decoded lines below the comments."""
        lines = io.TextIOWrapper(io.BytesIO(self.data), self.encoding, newline="")
        return islice(lines, self.comments, None)

    def rows(self, separator: str, *, strict: bool = True) -> Iterator[Row]:
        """The rows that hold something, without a Markdown fence around them."""
        lines = self.lines()
        if separator == " ":
            lines = (line.strip(" \r\n") + "\n" for line in lines)
        reader = csv.reader(
            lines,
            delimiter=separator,
            skipinitialspace=True,
            strict=strict,
            quoting=csv.QUOTE_NONE if self.quotes is False else csv.QUOTE_MINIMAL,
        )
        line, is_first = self.comments + 1, True
        try:
            for cells in reader:
                text = "".join(cells).strip().strip("\x1a")  # which ends a file under DOS
                if text:
                    is_fence = text == "```" or (is_first and _FENCE.fullmatch(text))
                    if not is_fence:
                        yield line, cells
                    is_first = False
                line = self.comments + reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise InputError(
                    f"{self.source}, row {line}: a quoted cell does not end where it should "
                    f'({error}). Close the quote, and write a " inside a cell as "". '
                    "If quotes are plain text in this file, add data.quotes=false."
                ) from None

    def sample(self, separator: str) -> list[Row]:
        """The first rows, as far as they parse with this separator."""
        return list(islice(self.rows(separator, strict=False), _SAMPLE_ROWS))


def find_encoding(data: bytes, source: str, asked: str | None) -> str:
    """A codec that decodes all of `data`. A byte-order mark outranks the one asked for."""
    for starts, what in _OTHER_FORMATS.items():
        if data[:64].lstrip().lower().startswith(starts):
            raise InputError(f"{source} is {what}.")
    match = detect_encoding(data)
    if match and (match.bom or not asked):
        return "utf_8_sig" if match.encoding == "utf_8" else match.encoding
    if not asked:
        raise InputError(f"{source} is not CSV, TSV, Parquet or .npz. {NAME_THE_ENCODING}")
    try:
        data.decode(asked)
    except UnicodeDecodeError as error:
        row = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{source}, row {row}: this is not {asked} text. {NAME_THE_ENCODING}"
        ) from None
    except LookupError:
        raise refuse("data.encoding", asked, "unknown encoding. Try utf-8 or cp1252") from None
    return asked
