"""Arrays in memory to a Dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gridtrain.data.dataset import Dataset
from gridtrain.data.frames import columns_of, in_order
from gridtrain.data.phrases import counted, listed
from gridtrain.data.splitting import USUAL, Related, Rows, Scheme, Splitting
from gridtrain.data.targets import Targets, class_indices, infer_targets, task_rule
from gridtrain.errors import InputError

if TYPE_CHECKING:
    from gridtrain.data.encoding import Encoder

Pair = tuple[Any, Any]


def split_arrays(
    x: Any,
    y: Any,
    *,
    train_fraction: float = 0.8,
    label_noise: float = 0.0,
    seed: int = 0,
    test_fraction: float = 0.0,
    folds: int | None = None,
    fold: int = 0,
    val: Pair | None = None,
    test: Pair | None = None,
    task: str = "auto",
    scheme: Scheme = USUAL,
) -> Dataset:
    """Split inputs and targets, each an array or a dict or tuple of arrays. Nothing is scaled.

    Integer targets are class indices, and floats are amounts, unless `task` says otherwise.
    `val` and `test` are `(x, y)` pairs to use instead of rows of `x` and `y`.
    """
    splitting = Splitting(train_fraction, label_noise, seed, test_fraction, folds, fold, scheme)
    task = task_rule("data.task", task)
    frames, columns = columns_of(x), columns_of((x, y))
    val, test = in_order(val, columns, "val"), in_order(test, columns, "test")
    x, y, counts = join_splits((x, y), val, test, "the data")
    targets = _own_targets(y, task)
    encoder = None
    if targets.labels or frames:
        from gridtrain.data.encoding import Encoder  # late: the table readers are slow to import

        encoder = Encoder(targets.labels, frames=frames)
    x = _map(lambda leaf: leaf.astype(np.float32) if leaf.dtype == np.float64 else leaf, x)
    related = Related(inputs=_leaves(x)[0], targets=_leaves(y)[0])
    rows = splitting.rows(
        counts[0], targets.strata, val_count=counts[1], test_count=counts[2], related=related
    )
    notes = split_notes(rows, targets, splitting, counts[1])
    return gather(x, targets, rows, splitting, "the data", notes, encoder)


def _own_targets(y: Any, task: str) -> Targets:
    """The targets that a user's own arrays hold. Whole numbers from 0 stay as class indices."""
    if not isinstance(y, np.ndarray):
        if task == "classification":
            raise InputError("data.task=classification: the targets must be one array of labels.")
        return Targets(y)
    if task == "regression" or (task == "auto" and y.dtype.kind == "f"):
        return infer_targets(y, "regression", "y")
    if y.shape[1:] == (1,):
        y = y[:, 0]
    if y.dtype.kind in "iuf" and not (y % 1).any():
        is_padded = y.ndim > 1 and not np.isin(y, (-1, 1)).all()  # by any negative label
        if y.min() >= 0 or is_padded:
            return class_indices(y, "y")
    return infer_targets(y, "classification", "y")


def join_splits(
    train: Pair, val: Pair | None, test: Pair | None, source: str
) -> tuple[Any, Any, list[int]]:
    """The checked inputs and targets of all splits, one after another, and each split's size."""
    pairs: list[Pair] = []
    counts: list[int] = []
    for suffix, pair in (("", train), ("_val", val), ("_test", test)):
        if pair is None:
            counts.append(0)
            continue
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"{source}: {suffix[1:]} must be a pair (x, y).")
        names = f"x{suffix}", f"y{suffix}"
        x = _map(lambda leaf, name=names[0]: _checked(leaf, f"{source}: {name}", False), pair[0])
        y = _map(lambda leaf, name=names[1]: _checked(leaf, f"{source}: {name}", True), pair[1])
        lengths = list(dict.fromkeys(len(leaf) for leaf in _leaves((x, y))))
        if len(lengths) > 1:
            raise InputError(
                f"{source}: {' and '.join(names)} must have one row for each example, but they "
                f"have {lengths[0]:,} and {lengths[1]:,}."
            )
        form = _form((x, y))
        if pairs and form != _form(pairs[0]):
            raise InputError(
                f"{source}: an example of ({', '.join(names)}) is {form}, but one of (x, y) is "
                f"{_form(pairs[0])}. Give all splits the same form."
            )
        pairs.append((x, y))
        counts.append(lengths[0])
    x, y = pairs[0] if len(pairs) == 1 else _map(lambda *parts: np.concatenate(parts), *pairs)
    return x, y, counts


def _checked(leaf: Any, name: str, may_be_text: bool) -> np.ndarray:
    try:
        array = np.asarray(leaf)
        if array.dtype == object:  # as a DataFrame or a Series of mixed types gives
            is_text = any(isinstance(item, str) for item in array.flat)
            if is_text and not all(isinstance(item, str) for item in array.flat):
                raise ValueError
            array = array.astype(str if is_text else float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of one type, with rows of one shape.") from None
    if not array.ndim or not array.size:
        raise InputError(f"{name} has the shape {array.shape}, so it holds no examples.")
    if array.dtype.kind in "USTMmc" and not (may_be_text and array.dtype.kind in "US"):
        raise InputError(f"{name} holds {array.dtype}, but it must hold real numbers.")
    # min and max pass NaN on, and need no second array of this size.
    limit = float(np.finfo(np.float32).max)
    if array.dtype.kind == "f" and not -limit <= float(array.min()) <= float(array.max()) <= limit:
        place = np.argwhere(~(abs(array.astype(float)) <= limit))[0].tolist()
        raise InputError(
            f"{name}{place} is {array[tuple(place)]}, but values must be finite in float32. "
            "Fill it in, or remove that example."
        )
    return array


def gather(
    x: Any,
    targets: Targets,
    rows: Rows,
    splitting: Splitting,
    source: str,
    notes: Iterable[str] = (),
    encoder: Encoder | None = None,
) -> Dataset:
    """The Dataset that has these rows in its splits, and noise in its training labels."""

    def take(part: np.ndarray) -> Pair:
        return _map(lambda leaf: leaf[part], (x, targets.values))

    inputs, labels = take(rows.train)
    train = inputs, splitting.with_noise(labels, targets.classes)
    val, test = (take(part) if len(part) else None for part in (rows.val, rows.test))
    notes = (*targets.notes, *notes)
    return Dataset(train, val, test, targets.classes, encoder, source, notes, rows.overlap)


def split_notes(rows: Rows, targets: Targets, splitting: Splitting, given_val: int) -> list[str]:
    """What a user should know of a split of their own data."""
    sizes = f"{counted(len(rows.train), 'row')} to train on, {len(rows.val):,} to validate"
    if len(rows.test):
        sizes += f", {len(rows.test):,} to test"
    notes = [
        f"{f'{splitting.folds}-fold cross-validation' if splitting.folds else sizes}{rows.how}."
    ]
    if splitting.folds and given_val:
        notes.append("The folds divide the training rows; the validation set is the test set.")
    strata = targets.strata
    if strata is not None:
        unseen = np.setdiff1d(
            strata[np.concatenate([rows.val, rows.test])], strata[rows.train]
        ).tolist()
        if unseen:
            names = [targets.labels[code] for code in unseen] if targets.labels else unseen
            notes.append(f"No training row has the class {listed(names)}.")
    return notes


def _map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`jax.tree.map` over dicts and tuples, without the seconds that importing JAX takes."""
    if isinstance(tree, Mapping):
        return {key: _map(function, tree[key], *(each[key] for each in others)) for key in tree}
    if isinstance(tree, tuple):
        items = [_map(function, *group) for group in zip(tree, *others, strict=True)]
        return getattr(type(tree), "_make", tuple)(items)
    return function(tree, *others)


def _leaves(tree: Any) -> list[np.ndarray]:
    leaves: list[np.ndarray] = []
    _map(leaves.append, tree)
    return leaves


def _form(tree: Any) -> Any:
    return _map(lambda leaf: "text" if leaf.dtype.kind in "US" else list(leaf.shape[1:]), tree)
