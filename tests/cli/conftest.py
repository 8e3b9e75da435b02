import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def write():
    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text), encoding="utf-8")

    return write


@pytest.fixture
def table():
    """The axes of a command line, and each member's values under them."""
    from gridtrain.cli.command import parse

    def table(line, *more_keys):
        command = parse(line.split())
        keys = (*command.grid.axes, *more_keys)
        points = command.grid.points(command.options.samples)
        return command.grid.axes, [tuple(point.get(key) for key in keys) for point in points]

    return table
