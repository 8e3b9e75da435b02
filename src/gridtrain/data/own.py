"""The arrays or the DataFrame that a task holds, as a Dataset."""

from collections.abc import Sequence
from typing import Any

from gridtrain.data.arrays import Pair, split_arrays
from gridtrain.data.dataset import Dataset
from gridtrain.data.frames import is_frame
from gridtrain.data.splitting import USUAL, Scheme, Splitting
from gridtrain.data.targets import task_rule
from gridtrain.errors import InputError
from gridtrain.grid import rules


def own_data(
    x: Any,
    y: Any,
    *,
    val: Pair | None = None,
    test: Pair | None = None,
    target: str | Sequence[str] | None = None,
    task: str = "auto",
    scale_target: bool = False,
    categorical: Sequence[str] = (),
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    train_fraction: float = 0.8,
    label_noise: float = 0.0,
    seed: int = 0,
    test_fraction: float = 0.0,
    folds: int | None = None,
    fold: int = 0,
    scheme: Scheme = USUAL,
) -> Dataset:
    """Splits the arrays or the DataFrame that a task holds. `y` is None if the frame has it too.

    A DataFrame is encoded as a file is, unless it comes with its targets and nothing else is said.
    """
    keys = {**locals()}
    from gridtrain.data import amounts  # late: the table readers are slow to import
    from gridtrain.data.files.table_files import load_frames
    from gridtrain.data.tables.options import table_options

    splitting = Splitting(train_fraction, label_noise, seed, test_fraction, folds, fold, scheme)
    options = table_options(keys)
    is_scaled = rules.flag("data.scale_target", scale_target)
    is_divided = scheme.cv is not None or scheme.groups is not None
    if is_frame(x) and (y is None or is_divided or options.changed()):
        given = {"train": (x, y), "val": val, "test": test}
        pairs = {split: pair for split, pair in given.items() if pair is not None}
        dataset = load_frames(pairs, splitting, task_rule("data.task", task), options)
        return amounts.scaled(dataset) if is_scaled else amounts.unscaled(dataset)
    for key, value in options.changed().items():
        fix = "Give the task groups=" if key == "group" else "Pass a DataFrame"
        raise rules.refuse(
            f"data.{key}", value, f"this is for tables, and the data is arrays. {fix}"
        )
    check_no_row_numbers(x)
    dataset = split_arrays(x, y, val=val, test=test, task=task, **vars(splitting))
    return amounts.scaled(dataset) if is_scaled else dataset


def check_no_row_numbers(inputs: Any) -> None:
    """Refuses a DataFrame that goes to the model as it is, if a column only numbers its rows."""
    if not is_frame(inputs):
        return
    from gridtrain.data.tables import identifiers
    from gridtrain.data.tables.columns import NumberColumn
    from gridtrain.data.tables.table import from_columns, is_numeric

    table = from_columns({name: inputs[name] for name in inputs.columns}, "the DataFrame")
    columns = [NumberColumn(n, x.astype(float)) for n, x in table.columns.items() if is_numeric(x)]
    names = [name for name in table.columns if identifiers.is_row_id(table, name)]
    names += identifiers.row_numbers(columns, len(inputs))
    if names:
        raise InputError(
            f"the DataFrame's column {names[0]!r} only numbers the rows, and in sorted data that "
            "gives the targets away. Drop it. If it is an input, pass frame.to_numpy()."
        )
