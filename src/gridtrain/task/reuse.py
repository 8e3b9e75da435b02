"""The traced parts of a task, kept so that each is traced once for each value that it takes."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from gridtrain.grid.ids import id_text, to_json
from gridtrain.jaxprs.rows import FEW
from gridtrain.task.member import MemberSettings

T = TypeVar("T")
_MOST_OF_A_KIND = 32
"""A random search never comes back to a value, and a part can hold a whole model."""


class Reuse:
    """Serves the variants of one binding, which differ only in settings that JSON can hold."""

    def __init__(self) -> None:
        self._kept: dict[str, dict[Hashable, Any]] = {}
        self.evaluated_rows = FEW
        """Those of a batch on which the last variant was evaluated, as the next is likely to be."""

    def __call__(
        self,
        kind: str,
        make: Callable[[], T],
        settings: MemberSettings,
        keys: Iterable[str],
        *facts: Hashable,
    ) -> T:
        """What `make` returned for the same values of `keys` and the same `facts`, or a new one."""
        plain = (key for key in sorted({*keys} & {*settings}) if not settings.is_tracer(key))
        values = [id_text(key, to_json(settings.static[key])) for key in plain]
        kept, name = self._kept.setdefault(kind, {}), (*values, *settings.hparams.values, *facts)
        kept[name] = part = kept.pop(name) if name in kept else make()
        if len(kept) > _MOST_OF_A_KIND:
            del kept[next(iter(kept))]
        return part

    def keep_latest(self) -> None:
        """Frees all but the last part of each kind."""
        self._kept = {kind: dict([*kept.items()][-1:]) for kind, kept in self._kept.items()}
