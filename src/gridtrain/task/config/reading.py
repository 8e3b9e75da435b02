"""What a call on the host has read of a config, and so which other members it serves."""

from collections.abc import Callable
from typing import Any

from gridtrain.errors import InputError
from gridtrain.grid.config_keys import CONFIG
from gridtrain.task.config.containers import Path
from gridtrain.task.config.source import Config, Values, overlaps
from gridtrain.task.config.watching import KEYS, Note


def summaries(settings: Values) -> Callable[[Path], str]:
    """`summary` for one member's config."""
    return settings[CONFIG].reader(settings)


class Reading:
    """Stands in for the `Config` among the settings of that call."""

    def __init__(self, settings: Values) -> None:
        self._config: Config = settings[CONFIG]
        self._settings, self.in_scope = dict(settings), self._config.in_scope
        self._own = self._config.reader(settings)
        self.found: dict[Path, str] = {}
        """The `summary` of each path that has been read."""
        self._served: dict[str, Values] = {}

    @property
    def settings(self) -> dict[str, Any]:
        """The settings to make the call with."""
        return self._settings | {CONFIG: self}

    def fill(self, settings: Values, note: Note | None = None) -> Any:
        """As `Config.fill`."""
        return self._config.fill(settings, self._note)

    def reader(self, settings: Values) -> Callable[[Path], str]:
        """As `Config.reader`."""
        return self._config.reader(settings)

    def _note(self, path: Path) -> None:
        if path in self.found:
            return
        own = self._own(path)
        if any(summaries(other)(path) != own for other in self._served.values()):
            name = ".".join(part for part in path if part != KEYS)
            raise InputError(
                f"a loader read {name} from the config only after it had been shared by members "
                "that differ in it. Read it in the data function, before its first batch."
            )
        self.found[path] = own

    def serves(self, summary_of: Callable[[Path], str]) -> bool:
        """Whether a call for the member with these `summaries` would have read the same."""
        return all(summary_of(path) == own for path, own in [*self.found.items()])

    def share_with(self, settings: Values) -> None:
        """Has a later read, as by a loader that keeps the config, held against these settings."""
        self._served.setdefault(repr(settings), settings)


class Following:
    """A function of a config, as one of a member's settings. It runs only where it may differ."""

    def __init__(self, config: Config, function: Callable[[Any], Any]) -> None:
        self._config, self._function = config, function
        self._paths: set[Path] = set()
        self._known: dict[str, Any] = {}

    def __call__(self, settings: Values) -> Any:
        if self._config.derives_unseen or self._name(settings) not in self._known:
            value = self._function(self._config.fill(settings, self._paths.add))
            self._known[self._name(settings)] = value
        return self._known[self._name(settings)]

    def follows(self, key: str) -> bool:
        """Whether this setting may change it, going by the calls so far."""
        return self._config.reaches(key, self._paths)

    def _name(self, settings: Values) -> str:
        values = self._config.values(settings).items()
        read = [(path, value) for path, value in values if overlaps(path, self._paths)]
        return repr((id(self._config.base(settings)), read))
