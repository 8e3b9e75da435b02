"""The `data.*` keys that are about a table, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gridtrain.data.tables.dialect import SEPARATORS, Dialect
from gridtrain.data.tables.numerals import MARKS
from gridtrain.grid import rules


@dataclass(frozen=True)
class TableOptions:
    """What the user said about a table."""

    target: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: str | None = None
    time: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    dialect: Dialect = Dialect()  # noqa: RUF009 (it is frozen)

    def changed(self) -> dict[str, Any]:
        """The keys that are not at their defaults, with their values."""
        given, usual = (vars(each) | vars(each.dialect) for each in (self, TableOptions()))
        return {
            key: ",".join(value) if isinstance(value, tuple) else value
            for key, value in given.items()
            if value != usual[key] and key != "dialect"
        }


def table_options(keys: Mapping[str, Any]) -> TableOptions:
    """The options among a data function's arguments. Any that it lacks are at their defaults."""

    def optional(name: str, rule: rules.Rule) -> Any:
        return None if keys.get(name) is None else rule(f"data.{name}", keys[name])

    return TableOptions(
        target=_names("data.target", keys["target"]),
        categorical=_names("data.categorical", keys["categorical"]),
        drop=_names("data.drop", keys["drop"]),
        keep=_names("data.keep", keys["keep"]),
        group=optional("group", _name),
        time=optional("time", _name),
        decimal=_character("data.decimal", keys["decimal"], MARKS),
        day_first=optional("day_first", rules.flag),
        dialect=Dialect(
            _character("data.separator", keys.get("separator"), SEPARATORS),
            optional("encoding", rules.text),
            rules.flag("data.header", keys.get("header", True)),
            optional("quotes", rules.flag),
        ),
    )


def _names(key: str, value: Any) -> tuple[str, ...]:
    """Column names. The command line gives one like 2024 as a number."""
    if value is None:
        return ()
    names = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str | int | float) and name != "" for name in names):
        raise rules.refuse(key, value, "this must be a column name or a list of them")
    return tuple(map(str, names))


def _name(key: str, value: Any) -> str | None:
    names = _names(key, value)
    if len(names) > 1:
        raise rules.refuse(key, value, "this must be the name of one column")
    return names[0] if names else None


def _character(key: str, value: Any, named: Mapping[str, str]) -> str | None:
    """A character, or its name, which needs no quotes on the command line."""
    if value is None or value in named.values():
        return value
    return named[rules.one_of(*named)(key, "tab" if value == "\\t" else value)]
