"""The user's Hydra tree, composed once for each combination of config-group choices."""

import copy
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.singleton import Singleton
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, flag_override

from gridtrain.cli.config.composer import hydra_errors, record_words
from gridtrain.cli.hydra_internals import AppLoader, allowing
from gridtrain.errors import InputError
from gridtrain.grid.config_keys import OURS, PREFIX, path_of
from gridtrain.grid.ids import to_json
from gridtrain.grid.keys import KEYS, flatten
from gridtrain.task.config.containers import Path, as_written, set_in_omegaconf
from gridtrain.task.config.source import Config, Values, summary
from gridtrain.task.config.watching import Note, watched

SECTION = OURS.removesuffix(".")
"""A config may hold gridtrain's keys under this name. The user's code does not get them."""


@dataclass(frozen=True)
class Tree:
    """Where the configs are, and what a command line does to them for every member."""

    loader: AppLoader
    name: str | None
    words: Sequence[str]
    """The overrides that are no settings: Hydra's own keys, and deletions."""
    signs: Mapping[str, str]
    """For each key that is set, in the order typed, the plus signs before it."""
    groups: Collection[str]
    """Those of the keys that Hydra applies: they choose a config, or their values are dicts."""
    literal: Mapping[str, str]
    """For each key that is part of a dict or is a list, and is no axis, the word that sets it."""
    typed: Sequence[str]
    """All of the command's overrides."""
    whitelist: Any
    """What `instantiate` may build."""

    def overrides(self, values: Mapping[str, Any]) -> list[str]:
        """Hydra's words for these choices. It checks the other keys, and leaves them missing."""
        words = [*self.words]
        for key, signs in self.signs.items():
            if key in self.groups:
                if key in values:
                    text = as_text if isinstance(values[key], dict) else _option
                    words.append(f"{signs}{key}={text(values[key])}")
            else:
                words.append(self.literal.get(key, f"{signs}{key}=???"))
        return [*dict.fromkeys(words)]

    def compose(self, values: Mapping[str, Any], mode: RunMode = RunMode.RUN) -> DictConfig:
        """The config with its `hydra` node, for the choices among these values."""
        try:
            with hydra_errors():
                config = self.loader.load_configuration(self.name, self.overrides(values), mode)
        except InputError as error:
            text = str(error).replace("=???", "=...")
            ours = [key for key in self.signs if key in KEYS and f"'{key}'" in text]
            hint = f" For gridtrain's key, write {OURS}{ours[0]}." if ours else ""
            raise InputError(text + hint) from error
        record_words(config.hydra, self.typed)
        return config


def as_text(value: Any) -> str:
    """A value in Hydra's grammar. An interpolation in it stays one."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{as_text(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_text, value))}]"
    return _option(value) if value is None or isinstance(value, str) else str(value)


def _option(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_option, value))}]"
    return "null" if value is None else QuotedString(str(value), Quote.single).with_quotes()


@dataclass(frozen=True)
class Composed:
    """One composition."""

    job: DictConfig
    """What the user's code gets, before a member's values are set."""
    whole: DictConfig
    """With Hydra's section and gridtrain's, and with the values of `settings`."""
    settings: Values
    """Those of the first member that asked for it."""
    summaries: dict[Path, str] = field(default_factory=dict)


class TreeConfig(Config):
    """Gives each member what Hydra would have given that job."""

    def __init__(
        self,
        tree: Tree,
        first: Values,
        seed_key: str | None,
        stored: Mapping[str, Any] | None = None,
    ) -> None:
        """`first` has the settings of any one member. `stored` are a run's `compositions`."""
        self._tree, self._choices = tree, [PREFIX + group for group in tree.groups]
        self._composed: dict[str, Composed] = {}
        self._output_dir: str | None = None
        self._stored = stored or {}
        self.first = self._compose(first)
        super().__init__(self.first.job, seed_key)

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs the user's resolvers and structured configs too."""
        return super().__getstate__() | {"singletons": Singleton.get_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Singleton.set_state(state.pop("singletons"))
        vars(self).update(state)

    def set_output_dir(self, folder: str) -> None:
        """Says what `${hydra:runtime.output_dir}` is."""
        self._output_dir = folder
        for each in self._composed.values():
            each.whole.hydra.runtime.output_dir = folder

    def _compose(self, settings: Values) -> Composed:
        name = repr([settings.get(key) for key in self._choices])
        if name in self._composed:
            return self._composed[name]
        values = {k: settings[PREFIX + k] for k in self._tree.signs if PREFIX + k in settings}
        whole = self._tree.compose(values)
        job = copy.deepcopy(whole)
        with flag_override(job, ["struct", "readonly"], False):
            for key in {"hydra", SECTION} & {*job}:
                del job[key]
        if name in self._stored:
            _restore(job, self._stored[name])
        with hydra_errors():
            for key in sorted(values.keys() - self._tree.groups):
                set_in_omegaconf(whole, tuple(key.split(".")), values[key])
        if self._output_dir:
            whole.hydra.runtime.output_dir = self._output_dir
        if self._composed:
            check_same_run(self.first.whole, whole)
        self._composed[name] = Composed(job, whole, dict(settings))
        return self._composed[name]

    def base(self, settings: Values) -> Any:
        return self._compose(settings).job

    def values(self, settings: Values) -> dict[Path, Any]:
        return super().values({key: settings[key] for key in settings if key not in self._choices})

    def fill(self, settings: Values, note: Note | None = None) -> Any:
        """It also has `${hydra:...}` and `HydraConfig.get()` answer for this member."""
        whole = self._compose(settings).whole
        HydraConfig.instance().cfg = _WatchedChoices(whole, note) if note else whole  # type: ignore[assignment]
        return super().fill(settings, note)

    def reader(self, settings: Values) -> Callable[[Path], str]:
        of_job = super().reader(settings)

        def read(path: Path) -> str:
            if path[:1] == ("hydra",):
                return summary(self._compose(settings).whole, path)
            entered = HydraConfig.instance().cfg
            try:
                HydraConfig.instance().cfg = self._compose(settings).whole  # type: ignore[assignment]
                return of_job(path)
            finally:
                HydraConfig.instance().cfg = entered

        return functools.cache(read)

    def compositions(self) -> dict[str, Any]:
        return {name: to_json(as_written(each.job)) for name, each in self._composed.items()}

    def _merged(self, path: Path, value: Any) -> dict[Path, Any]:
        return {path: value}  # Hydra has checked its keys

    def in_scope(self) -> AbstractContextManager[Any]:
        return allowing(self._tree.whitelist)

    def has(self, path: str) -> bool:
        return path in self._tree.signs or super().has(path)  # Hydra checks those itself

    def _check_value(self, settings: Values, path: Path, value: Any) -> None:
        self._try_value(settings, path, value)

    def reaches(self, key: str, paths: Collection[Path]) -> bool:
        if path_of(key) not in self._tree.groups:
            return super().reaches(key, paths)
        # A choice can set any path, so its compositions are compared.
        found = [
            (e.settings, [self._at(e, path) for path in paths]) for e in self._composed.values()
        ]
        for (one, at_one), (other, at_other) in itertools.combinations(found, 2):
            differing = [k for k in self._choices if one.get(k) != other.get(k)]
            if differing == [key] and at_one != at_other:
                return True
        return False

    def _at(self, composed: Composed, path: Path) -> str:
        if path not in composed.summaries:
            composed.summaries[path] = self.reader(composed.settings)(path)
        return composed.summaries[path]


class _WatchedChoices:
    """Stands in for the config in `HydraConfig`, and reports which of its choices are read."""

    def __init__(self, whole: DictConfig, note: Note) -> None:
        self._whole, self._note = whole, note

    @functools.cached_property
    def hydra(self) -> DictConfig:
        node = copy.deepcopy(self._whole.hydra)
        watched(node.runtime.choices, self._note, ("hydra", "runtime", "choices"))
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self._whole,)


def _restore(job: DictConfig, stored: Mapping[str, Any]) -> None:
    """Puts back the values that the files had when a run was trained."""
    today = flatten(to_json(as_written(job)))
    for key, value in flatten(stored).items():
        if key in today and (repr(today[key]) == repr(value) or value == "???"):
            continue
        if "_target_" in f"{key}{value}" or "${" in str(value):
            raise InputError(
                f"the run was trained with {key}={value}, and the config has changed there. "
                "gt.open runs no code that a folder names, so put that value back in the config."
            )
        with flag_override(job, "readonly", False), hydra_errors():
            OmegaConf.update(job, key, value, merge=False, force_add=True)


def check_same_run(one: DictConfig, other: DictConfig) -> None:
    """Refuses two compositions that ask for different sweeps."""
    for path in (SECTION, "hydra.sweeper"):
        nodes = [OmegaConf.select(each, path) for each in (one, other)]
        first, second = (node and OmegaConf.to_container(node) for node in nodes)
        if (first or None) != (second or None):
            raise InputError(
                f"the section {path} applies to the whole run, and an option that is swept changes "
                "it. Set it in the primary config or on the command line, or run each in turn."
            )
