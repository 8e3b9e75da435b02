"""The bindings of one function of a key and settings, for `gt.run` and for `gt.map`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from gridtrain.errors import InputError
from gridtrain.grid.blocks import Point
from gridtrain.grid.closures import Names
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import to_json
from gridtrain.grid.keys import LENGTH, PLACEMENT
from gridtrain.jax_config import seed_key
from gridtrain.task.binding.own_code import OwnCodeBinding
from gridtrain.task.member import MemberSettings
from gridtrain.task.program import BoundProgram
from gridtrain.task.programs.functions import KeyedFunction
from gridtrain.task.programs.whole_run import WholeRun, one_step
from gridtrain.task.reuse import Reuse

_PLACE = "@place"
"""A member's place in the grid. A traced float holds it exactly, up to 2 ** 24."""


class WholeRunBinding(OwnCodeBinding):
    """The function decides how long it runs, so `steps` and `epochs` can only be its own."""

    own_keys: Collection[str] = ("seed", "eval_every", *PLACEMENT)

    def __init__(self, function: Callable[..., Any], keys: Collection[str]) -> None:
        keys = {*keys, "seed"}
        self.function = KeyedFunction("function", function, keys)
        super().__init__([self.function], keys)
        self.pinned = tuple(key for key in LENGTH if key in self.routed)
        self.own_keys = {*self.own_keys} - {*self.pinned}

    def depends_on_length(self, settings: Mapping[str, Any]) -> bool:
        return False

    def refuse(self, key: str) -> InputError:
        if key not in ("steps", "epochs"):
            return super().refuse(key)
        return InputError(
            f"{key} has no effect: {self.function.name} decides how long it runs. Write the run "
            "as gt.Program(init, step), whose steps gridtrain takes itself, or give the function "
            f"an argument named {key}."
        )

    def program(self, settings: MemberSettings, reuse: Reuse) -> BoundProgram:
        return WholeRun(self.function, settings).program()

    def restore(self, settings: Mapping[str, Any], fill: Callable[[Any], Any]) -> Any:
        return WholeRun(self.function, MemberSettings.shapes(settings, ())).restore(fill)


@dataclass(frozen=True)
class _Namesake:
    """A value, such as a second lambda, under a name that holds for one call of `gt.map`."""

    name: str
    value: Any = field(compare=False)

    def __repr__(self) -> str:
        return self.name


class MapBinding(WholeRunBinding):
    """The function may return anything, and nothing is stored."""

    own_keys = ("seed", _PLACE, *PLACEMENT)

    def __init__(
        self, function: Callable[..., Any], keys: Collection[str], root: Any, names: Names
    ) -> None:
        """With a `root` key, the grid is `Numbered`. All bindings of a grid share `names`."""
        super().__init__(function, keys)
        self._root, self._names = root, names
        try:
            if root is not None:
                jax.eval_shape(jax.random.fold_in, root, 0)
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"key={root}: this must be one key, as jax.random.key(0) is."
            ) from error

    def check(self, key: str, value: Any) -> Any:
        before = self._names.namesakes_before(key, value)
        if not before:
            return super().check(key, value)
        return _Namesake(f"{to_json(value)}#{before + 1}", value)

    def can_trace(self, key: str) -> bool:
        return key == _PLACE or super().can_trace(key)

    def program(self, settings: MemberSettings, reuse: Reuse) -> BoundProgram:
        def call(settings: Mapping[str, Any]) -> Any:
            settings = {k: v.value if isinstance(v, _Namesake) else v for k, v in settings.items()}
            if self._root is None:
                return self.function.run(settings, seed_key(settings["seed"]))
            key = jax.random.fold_in(self._root, jnp.uint32(settings[_PLACE]))
            return self.function.run(settings, key)

        return one_step(call, self.function, settings)


class Numbered(Grid):
    """A grid whose members know their place in it, so that even its repeats differ."""

    def __init__(self, grid: Grid) -> None:
        vars(self).update(vars(grid))

    def iter_points(self, samples: int | None) -> Iterator[Point]:
        points = enumerate(super().iter_points(samples))
        return (point | {_PLACE: float(place)} for place, point in points)
