"""A grid's points to checked members with ids.

It works a column at a time, so that a value is checked and spelled once however many members
share it.
"""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid import rules
from gridtrain.grid.axes import MAX_MEMBERS
from gridtrain.grid.closures import Names, told_apart
from gridtrain.grid.config_keys import SEED
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings, digest, id_text, is_json, to_json
from gridtrain.grid.keys import MEMBER_KEYS, ORDER, PARTS, REPLICATES, UNSTORED
from gridtrain.grid.table import ABSENT, Column, MemberTable, factorize, rows_by

_POINTS_AT_ONCE = 16_384
_MISSING = object()


class KeyRules(Protocol):
    """What a task says about its keys. `task.binding.base.Binding` documents these."""

    filled: dict[str, Any]

    @property
    def defaults(self) -> dict[str, Any]: ...
    def takes(self, key: str) -> bool: ...
    def check(self, key: str, value: Any) -> Any: ...
    def refuse(self, key: str) -> InputError: ...


B = TypeVar("B", bound=KeyRules)


class Family(NamedTuple, Generic[B]):
    """Members with the same keys and the same parts. Their `row` is their place in the grid."""

    binding: B
    members: MemberTable
    varying: list[str]
    """The keys that differ between them and have an effect."""


def expand(
    points: Iterable[Settings], grid: Grid, bind: Callable[[Settings], B]
) -> tuple[tuple[str, ...], list[Family[B]]]:
    """The members by family, and the axes under gridtrain's own names for them."""
    given, axes, labels = _as_columns(points), grid.axes, grid.labels
    named = {key: Column(told_apart(c.values), c.codes) for key, c in given.settings.items()}
    given = dataclasses.replace(given, settings=named)
    for alias, key in grid.aliases.items():
        if alias in given.settings:
            given = _resolve_alias(given, alias, key, is_axis=key in axes)
    axes = tuple(dict.fromkeys(grid.aliases.get(axis, axis) for axis in axes))
    folded = _with_folds(given)
    if len(folded) > len(given):
        given, axes = folded, tuple(dict.fromkeys([*axes, "data.fold"]))

    def kind(key: str, column: Column) -> np.ndarray:
        if key in PARTS or (key in axes and key.rpartition(".")[0] == "metrics"):
            return column.levels(lambda value: value if isinstance(value, str) else id(value))
        return np.minimum(column.codes, 0)

    kinds = [np.zeros(len(given), int), *itertools.starmap(kind, given.settings.items())]
    families = (given.take(rows) for rows in rows_by(*kinds))
    names = Names()  # one for all families, as two values of a part are never in the same
    return axes, [_family(each, labels, bind(each.settings_of(0)), names) for each in families]


def _as_columns(points: Iterable[Settings]) -> MemberTable:
    """A table without ids, whose values are still the user's own objects."""
    points, parts = iter(points), []
    orders: dict[tuple[str, ...], int] = {}
    order_of: list[int] = []
    while batch := list(itertools.islice(points, _POINTS_AT_ONCE)):
        order_of += [orders.setdefault(tuple(point), len(orders)) for point in batch]
        columns = {}
        for key in dict.fromkeys(itertools.chain.from_iterable(batch)):
            raw = [_MISSING] + [point.get(key, _MISSING) for point in batch]
            ids = [*map(id, raw)]
            distinct = dict(zip(ids, raw, strict=True))
            columns[key] = Column([*distinct.values()][1:], factorize(ids)[1:] - 1)
        parts.append(MemberTable.of(columns, [""] * len(batch), [""] * len(batch), 0))
    table = MemberTable.join(parts)
    dotted = [tuple(key for key in keys if "." in key) for keys in orders]
    settings = dict(table.settings)
    if any(keys != tuple(key for key in settings if key in keys) for keys in dotted):
        settings[ORDER] = Column([*dotted], np.array(order_of))
    return dataclasses.replace(table, settings=settings, row=np.arange(len(table)))


def _resolve_alias(table: MemberTable, alias: str, key: str, *, is_axis: bool) -> MemberTable:
    """Moves a key such as `optimizer.learning_rate` to gridtrain's own."""
    old, new = table.column(key), table.column(alias)
    for row in (rows[0] for rows in rows_by(old.codes, new.codes)):
        if ABSENT not in (old.codes[row], new.codes[row]):
            own, value = old.values[old.codes[row]], new.values[new.codes[row]]
            if (is_axis or own != MEMBER_KEYS[key].default) and own != value:
                raise InputError(
                    f"{alias}={value} and {key}={own} set the same thing. Set only {key}, "
                    f"or write {alias}: ${{{key}}} in the config."
                )
    codes = np.where(new.codes == ABSENT, old.codes, new.codes + len(old.values))
    settings = {name: column for name, column in table.settings.items() if name != alias}
    settings[key] = Column(old.values + new.values, codes)
    return dataclasses.replace(table, settings=settings)


def _with_folds(table: MemberTable) -> MemberTable:
    """A row for each fold of each row that sets `data.folds`, and no fold of its own."""
    rule, counts = rules.whole(2, 1000), np.ones(len(table), int)
    is_free = table.column("data.fold").codes == ABSENT
    folds = table.column("data.folds").take(is_free)
    counts[is_free] = folds.map(lambda n: 1 if n is None else rule("data.folds", n), 1, int)
    total = counts.sum()
    if total == len(table):
        return table
    if total > MAX_MEMBERS:
        raise InputError(f"the folds make {total:,} members, and the limit is {MAX_MEMBERS:,}.")
    table, rows = table.take(np.repeat(table.row, counts)), np.arange(total)
    own, fold = table.column("data.fold"), rows - (np.cumsum(counts) - counts)[table.row]
    codes = np.where(counts[table.row] > 1, len(own.values) + fold, own.codes)
    settings = {**table.settings, "data.fold": Column([*own.values, *range(counts.max())], codes)}
    return dataclasses.replace(table, settings=settings, row=rows)


def _family(given: MemberTable, labels: Collection[str], binding: B, names: Names) -> Family[B]:
    everyone = np.zeros(len(given), int)
    raw = {key: Column([value], everyone) for key, value in binding.filled.items()}
    raw |= {key: column for key, column in given.settings.items() if column.values}
    settings = {}
    for key, column in raw.items():
        if binding.takes(key) or key in labels:
            settings[key] = _checked(binding, key, column, names)
        # The command line passes every key, and one that nothing takes must be at its default.
        elif key != ORDER and (
            key not in MEMBER_KEYS or any(v != MEMBER_KEYS[key].default for v in column.values)
        ):
            raise binding.refuse(key)

    configs, replicates = np.full((2, len(given)), "", object)
    for key in sorted(settings):
        # A label only names what interpolation made of it, so it is no part of an id.
        if binding.takes(key) and key not in (*UNSTORED, SEED):
            texts = [id_text(key, value) for value in settings[key].values]
            default = key in binding.defaults and id_text(key, to_json(binding.defaults[key]))
            texts = ["" if text == default else text for text in texts]
            if any(texts):
                into = replicates if key in REPLICATES else configs
                into += np.array(texts, object)[settings[key].codes]
    config_ids = {text: digest(text) for text in set(configs)}
    members = dataclasses.replace(
        given,
        settings=settings,
        id=np.array([digest(f"{a}/{b}") for a, b in zip(configs, replicates, strict=True)], object),
        config=np.array([config_ids[text] for text in configs], object),
    )
    return Family(
        binding, members, [k for k in settings if binding.takes(k) and varies(members, k)]
    )


def _checked(binding: KeyRules, key: str, column: Column, names: Names) -> Column:
    """The column as JSON, with each value in its one spelling and held once."""
    real = [binding.check(key, v) for v in column.values] if binding.takes(key) else column.values
    stored = [*map(to_json, real)]
    for value, name in zip(real, stored, strict=True):
        if names.namesakes_before(key, value):
            raise InputError(
                f"two values of {key} are both called {name!r}, so their results could "
                "not be told apart. Use named functions, or sweep names and look them up."
            )
    codes = factorize(
        (repr(name), is_json(value)) for value, name in zip(real, stored, strict=True)
    )
    firsts = np.unique(codes, return_index=True)[1].tolist()
    objects = {code: real[at] for code, at in enumerate(firsts) if not is_json(real[at])}
    return Column([stored[at] for at in firsts], codes[column.codes], objects)


def varies(members: MemberTable, key: str) -> bool:
    """Whether the members differ in a setting. To lack it is the same as None."""
    column = members.column(key)
    values = [*column.values, None]
    return len({id_text(key, values[code]) for code in np.unique(column.codes).tolist()}) > 1
