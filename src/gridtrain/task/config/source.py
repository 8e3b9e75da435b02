"""The user's config, from which each member gets its own."""

import functools
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax

from gridtrain.errors import InputError, suggest
from gridtrain.grid.config_keys import OURS, SEED, path_of
from gridtrain.grid.ids import to_json
from gridtrain.grid.keys import KEYS as GRIDTRAINS
from gridtrain.task.blame import blaming
from gridtrain.task.config import containers
from gridtrain.task.config.containers import ABSENT, Path
from gridtrain.task.config.watching import KEYS, Note, watched

Values = Mapping[str, Any]
"""A member's settings. Those that are not for the config are passed over."""


class Config:
    """A config as the user gave it. It counts as code: a member's id has only what the grid sets.

    Examples:
        >>> Config({"optim": {"lr": 0.1, "betas": [0.9, 0.99]}}).fill({"cfg.optim.lr": 0.5})
        {'optim': {'lr': 0.5, 'betas': [0.9, 0.99]}}
    """

    __name__ = "config"

    def __init__(self, base: Any, seed_key: str | None = None) -> None:
        """`seed_key` is the path of the seed, if that is not a top-level `seed`."""
        keys = containers.names(base)
        if keys is None:
            raise InputError(
                f"the config is a {type(base).__name__}. Pass a DictConfig, a dict, a dataclass's "
                "instance or a ConfigDict."
            )
        self._base = containers.filled(base, {})
        self.is_omegaconf = containers.is_omegaconf(base)
        self.derives_unseen = _derives_unseen(base)
        """Whether one value may follow another where watching cannot see it."""
        self._checked: set[Any] = set()
        self._scratch: dict[int, Any] = {}
        if seed_key is not None:
            self.check_path(seed_key, "seed_key=")
        seeds = [key for key in keys if str(key).lower() == "seed"]
        self.seed_key: str | None = seed_key or max(seeds, default=None)  # lower case is greatest

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_checked": set(), "_scratch": {}}

    def has(self, path: str) -> bool:
        """Whether the config has a value or a section there."""
        return containers.lookup(self._base, tuple(path.split("."))) is not ABSENT

    def check_path(self, path: str, before: str = "") -> None:
        """Refuses a path that the config lacks."""
        if self.has(path):
            return
        hint = suggest(path, _paths(containers.as_written(self._base)))
        if path in GRIDTRAINS and not before:
            hint = f"For gridtrain's key, write {OURS}{path}, or pass it as a keyword."
        raise InputError(f"{before}{path}: the config has no such key. {hint}")

    def base(self, settings: Values) -> Any:
        """The config before a member's values are set. It must not be changed."""
        return self._base

    def values(self, settings: Values) -> dict[Path, Any]:
        """What to set in `base`, with sections before what is in them."""
        paths = {path_of(key): key for key in settings}
        if SEED in settings:
            paths[self.seed_key] = SEED
        found: dict[Path, Any] = {}
        for path in sorted(filter(None, paths)):
            value = settings[paths[path]]
            is_traced_seed = paths[path] == SEED and isinstance(value, jax.core.Tracer)
            value = value.astype(int) if is_traced_seed else value
            found |= self._merged(tuple(path.split(".")), value)
        return found

    def _merged(self, path: Path, value: Any) -> dict[Path, Any]:
        """A dict sets its own keys of a section, and leaves the others, as it does in Hydra."""
        if not (isinstance(value, dict) and containers.names(containers.lookup(self._base, path))):
            return {path: value}
        found: dict[Path, Any] = {}
        for key, item in value.items():
            self.check_path(".".join((*path, str(key))))
            found |= self._merged((*path, str(key)), item)
        return found

    def fill(self, settings: Values, note: Note | None = None) -> Any:
        """A member's own copy. It tells `note` of each path that is read."""
        config = containers.filled(self.base(settings), self.values(settings))
        return watched(config, note) if note else config

    def reader(self, settings: Values) -> Callable[[Path], str]:
        """`summary` for one member's config, which is built once."""
        config = functools.cache(lambda: self.fill(settings))
        return functools.cache(lambda path: summary(config(), path))

    def compositions(self) -> dict[str, Any]:
        """What was read from files, for `gt.open` to hold today's files against."""
        return {}

    def in_scope(self) -> AbstractContextManager[Any]:
        """Surrounds each call of the user's code, in whichever thread or process that is."""
        return nullcontext()

    def check(self, settings: Values) -> None:
        """Refuses values that the config cannot take."""
        for path, value in self.values(settings).items():
            name = (id(self.base(settings)), path, repr(value))
            if name not in self._checked:
                self._check_value(settings, path, value)
                self._checked.add(name)

    def _check_value(self, settings: Values, path: Path, value: Any) -> None:
        old, key = containers.lookup(self.base(settings), path), ".".join(path)
        if containers.is_list(old) and isinstance(value, int | float):
            raise InputError(
                f"{key} is a list in the config, and the grid gives it {value}, as a list there is "
                "an axis. Put each value in a list of its own, as in [[64, 64], [32]]."
            )
        self._try_value(settings, path, value)

    def _try_value(self, settings: Values, path: Path, value: Any) -> None:
        """A structured config has a type for each value."""
        if not self.is_omegaconf:
            if self.derives_unseen and not self._scratch:  # a dataclass may refuse to be made again
                self._scratch[0] = self.fill(settings)
        else:
            base = self.base(settings)
            if id(base) not in self._scratch:
                self._scratch[id(base)] = self.fill(settings)
            with blaming(f"{'.'.join(path)}={to_json(value)}: setting this"):
                containers.set_in_omegaconf(self._scratch[id(base)], path, value)

    def as_json(self, settings: Values) -> Any:
        """A member's config for run.json. Interpolations stay, as one may read a secret."""
        return to_json(containers.as_written(self.fill(settings)))

    def reaches(self, key: str, paths: Collection[Path]) -> bool:
        """Whether a setting can change what is at these paths."""
        path = self.seed_key if key == SEED else path_of(key)
        return path is not None and overlaps(tuple(path.split(".")), paths)


def overlaps(path: Path, others: Collection[Path]) -> bool:
    """Whether a path is one of the others, or lies above or below one."""
    return any(path[: len(each)] == each[: len(path)] for each in others)


def summary(config: Any, path: Path) -> str:
    """Text that is equal for two configs if a read of this path gives the same in both."""
    if path[-1:] == (KEYS,):
        node = containers.lookup(config, path[:-1])
        return repr((node is ABSENT, containers.names(node)))
    value = containers.lookup(config, path)
    return "absent" if value is ABSENT else repr(to_json(containers.as_plain_data(value)))


def _derives_unseen(node: Any) -> bool:
    """A dataclass has its `__post_init__`, and a `ConfigDict` its references."""
    if containers.is_omegaconf(node):
        return False
    if hasattr(node, "__post_init__") or containers.is_config_dict(node):
        return True
    keys = containers.names(node) or ()
    return any(_derives_unseen(containers.lookup(node, (str(key),))) for key in keys)


def _paths(node: Any) -> list[str]:
    if not isinstance(node, dict):
        return []
    return [*node, *(f"{key}.{path}" for key, child in node.items() for path in _paths(child))]
