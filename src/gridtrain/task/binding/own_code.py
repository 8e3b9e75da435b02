"""What the bindings of the user's own training code share: a `Program`'s, and a function's."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from gridtrain.grid.config_keys import CONFIG
from gridtrain.grid.keys import MEMBER_KEYS, ORDER
from gridtrain.task.binder import BoundFunction, route_all
from gridtrain.task.binding.base import Binding
from gridtrain.task.programs.functions import RATES, KeyedFunction


class OwnCodeBinding(Binding):
    """Few keys mean anything to gridtrain here, so `lr` and its like are the user's settings."""

    def __init__(
        self,
        functions: Sequence[KeyedFunction],
        keys: Collection[str],
        on_host: Sequence[BoundFunction] = (),
    ) -> None:
        self.functions, self.on_host = [*functions, *on_host], on_host
        needed = [key for key in RATES if any(each.requires(key) for each in functions)]
        if CONFIG in keys:  # a default would pass for the config's own value
            needed = []
        self.filled = {key: MEMBER_KEYS[key].default for key in ("seed", *needed)}
        route_all(self.functions, {*keys, *self.filled})
        route_all(functions, set(keys) - self._taken(), reserved={*self.own_keys, ORDER})
        self.check_functions()

    def _taken(self) -> set[str]:
        return {key for function in self.functions for key in function.routes.values()}

    @abstractmethod
    def restore(self, settings: Mapping[str, Any], fill: Callable[[Any], Any]) -> Any:
        """A member's state in the user's own types. `fill` turns shapes into its stored arrays."""
