"""The ranked table and the verdict, on a terminal or a pipe."""

import sys
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gridtrain.analysis.leaderboard import Leaderboard, comparison_board, leaderboard
from gridtrain.analysis.standing import standing
from gridtrain.analysis.verdict import verdict
from gridtrain.store.view import RunView

_MOST_ROWS = 24
_ROWS_BESIDE_ARMS = 8
_MOST_ARMS = 48
_UNBOUNDED = 100_000


def print_results(view: RunView, file: TextIO | None = None) -> None:
    """Prints the best configs, the best of each compared value, and then the verdict."""
    file = file or sys.stdout
    configs = standing(view)
    judged = verdict(view, configs)
    board = leaderboard(view, configs, _ROWS_BESIDE_ARMS if judged.comparison else _MOST_ROWS)
    console = Console(file=file, width=None if file.isatty() else _UNBOUNDED, force_jupyter=False)
    console.print(_table(board, console.encoding))
    if board.footer:
        console.print(Text(f"{board.footer} in summary.csv", "dim"))
    console.print()
    if judged.comparison:
        board = comparison_board(configs, judged.comparison, _MOST_ARMS)
        console.print(_table(board, console.encoding))
        if board.footer:
            where = "Results.comparison" if view.info.get("overrides") else "comparison.csv"
            console.print(Text(f"{board.footer} in {where}", "dim"))
        console.print()
    for line in judged.lines:
        topic = _text(f"{line.topic}: ", console.encoding, "bold")
        console.print(Text.assemble(topic, _text(line.text, console.encoding)))
        if line.code:  # left to the terminal to wrap, so that it is copied as one line
            console.print(_text(f"  {line.code}", console.encoding, "cyan"), soft_wrap=True)


def _table(board: Leaderboard, encoding: str) -> Table:
    header = [
        Column(_text(name, encoding), justify="right", overflow="fold") for name in board.header
    ]
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in board.rows:
        table.add_row(*(_text(cell, encoding) for cell in row))
    return table


def _text(text: str, encoding: str, style: str = "") -> Text:
    """Text that Rich does not read as markup, and that a terminal with this encoding can print."""
    if not encoding.startswith("utf"):
        text = text.replace("±", "+/-")
    return Text(text.encode(encoding, "backslashreplace").decode(encoding), style)
