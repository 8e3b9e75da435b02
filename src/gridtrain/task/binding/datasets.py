"""A task's data for each choice of its settings, loaded once."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from gridtrain.data import splits
from gridtrain.data.arrays import split_arrays
from gridtrain.data.dataset import Dataset
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.grid.config_keys import CONFIG, PREFIX
from gridtrain.grid.ids import to_json
from gridtrain.task.binder import BoundFunction
from gridtrain.task.blame import blaming
from gridtrain.task.config.reading import Reading, summaries
from gridtrain.task.task import Task
from gridtrain.task.trees import ByIdentity

_SPLITS = ("train", "val", "test")


class DataBinding:
    """Calls the data function, and splits what it returns if it did not do so itself."""

    def __init__(
        self,
        task: Task,
        choice: Any,
        keys: Collection[str],
        loaded: dict[Any, Prepared],
        whole: bool = False,
    ) -> None:
        """`loaded` is shared by the loaders of one run. With `whole`, a batch is any pytree."""
        self._whole = whole
        self._loaded = loaded
        self._identity = choice if isinstance(choice, str) else ByIdentity(choice)
        given = {name: getattr(task, name) for name in _SPLITS if getattr(task, name) is not None}
        if choice is not None and given:
            raise InputError(f"the task has both data and {next(iter(given))}. Keep one of them.")
        function = (lambda: given) if choice is None else _named_data(choice)
        self._load = BoundFunction("data", function, shares=("batch_size",))
        self.splitter = BoundFunction("data", split_arrays, skip=2, supplied=("val", "test"))
        self._split_keys = {
            f"data.{name}"
            for name in self.splitter.parameters.keys() - self._load.parameters.keys()
        } & set(keys)
        self.splitter.route(self._split_keys)
        self._makers: dict[str, BoundFunction] = {}
        """The splits that are functions: of a key, or generators of batches."""
        for name, split in given.items():
            takes_key = splits.form(split, name, whole) == "sampler"
            if takes_key or inspect.isgeneratorfunction(split):
                skip = 1 if takes_key else 0
                self._makers[name] = BoundFunction(name, split, skip=skip, shares=("batch_size",))
        self.functions = [self._load, *self._makers.values()]
        """The functions that the binding still has to route. The splitter is routed already."""

    def __call__(self, settings: Mapping[str, Any]) -> Prepared:
        keys = [key for f in (*self.functions, self.splitter) for key in f.routes.values()]
        takes_config = CONFIG in keys
        keys = [key for key in keys if not (takes_config and key.startswith(PREFIX))]
        eval_batches = settings.get("eval_batches")
        identity = (
            self._identity,
            eval_batches,
            jax.enable_x64.value,
            repr([(key, to_json(settings[key])) for key in sorted(keys)]),
        )
        if takes_config:
            return self._by_what_is_read(identity, settings)
        if identity not in self._loaded:
            self._loaded[identity] = self._prepared(settings)
        return self._loaded[identity]

    def _by_what_is_read(self, identity: tuple[Any, ...], settings: Mapping[str, Any]) -> Prepared:
        """Data is shared by the configs that agree in all that was read to load it."""
        summary_of = summaries(settings)
        readings = (key[-1] for key in self._loaded if key[:-1] == identity)
        reading = next((each for each in readings if each.serves(summary_of)), None)
        if reading is None:
            reading = Reading(settings)
            self._loaded[*identity, reading] = self._prepared(reading.settings)
        data = self._loaded[*identity, reading]
        if not data.is_arrays:
            reading.share_with(settings)
        for function in self.functions:
            function.user_config = settings[CONFIG]
            function.read.update(reading.found)
        return data

    def _prepared(self, settings: Mapping[str, Any]) -> Prepared:
        with blaming(self._load.name):
            return Prepared(self._dataset(settings), self._whole, settings.get("eval_batches"))

    def _dataset(self, settings: Mapping[str, Any]) -> Dataset:
        found = self._load(settings)
        if isinstance(found, Dataset):
            return found
        named = _named_splits(found)
        if named is None and self._whole and not splits.is_pair(found):
            named = {"train": found}
        if named is None:
            return self.splitter(settings, *splits.as_pair(found, "what the data function returns"))
        if "train" not in named:
            raise InputError("the task has no training data. Give it train=(inputs, targets).")
        if self._split_keys:
            if any(
                splits.form(split, name, self._whole) != "arrays" for name, split in named.items()
            ):
                raise InputError(f"{min(self._split_keys)} works on arrays, and not on batches.")
            pairs = {name: splits.as_pair(split, name) for name, split in named.items()}
            return self.splitter(settings, *pairs.pop("train"), **pairs)
        return Dataset(**{name: self._bound(name, s, settings) for name, s in named.items()})

    def _bound(self, name: str, split: Any, settings: Mapping[str, Any]) -> Any:
        maker = self._makers.get(name)
        bound = functools.partial(maker, dict(settings)) if maker else split
        return _Passes(bound) if inspect.isgeneratorfunction(split) else bound


def _named_data(choice: Any) -> Callable[..., Any]:
    from gridtrain.task.binding.catalog import resolve  # it imports Flax, which a Program may not

    return resolve("data", choice)


def check_batch_axis(key: str, load: Callable[[], Prepared]) -> None:
    """Refuses one of gridtrain's keys for batches, as an axis, where it cannot be one."""
    if key in ("eval_batch_size", "eval_batches"):
        raise InputError(
            f"{key} cannot be an axis, as all members are scored in the same batches. "
            "Give it one value."
        )
    idle = {"batch_size": ("sampler", "stream"), "batch_order": ("stream",)}.get(key, ())
    if idle and load().train_form in idle:
        fix = "Give the function that makes them an argument of that name"
        raise InputError(
            f"{key} has no effect: train gives batches of its own. "
            + (f"{fix}, or drop the axis." if key == "batch_size" else "Drop the axis.")
        )


@dataclass(frozen=True)
class _Passes:
    """A generator function as a re-iterable."""

    start: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.start()


def _named_splits(found: Any) -> dict[str, Any] | None:
    """Splits by name, or None if `found` is one pair of inputs and targets."""
    if isinstance(found, dict) and found.keys() <= set(_SPLITS):
        return {name: split for name, split in found.items() if split is not None}
    if not isinstance(found, tuple | list) or len(found) > 3:
        return {"train": found}
    return dict(zip(_SPLITS, found, strict=False)) if all(map(_is_split, found)) else None


def _is_split(item: Any) -> bool:
    """Whether it holds both inputs and targets: as a pair, a list of pairs, or a loader."""
    if isinstance(item, list):
        return bool(item) and isinstance(item[0], tuple) and hasattr(item[0][0], "shape")
    if isinstance(item, tuple):
        return len(item) == 2
    return not isinstance(item, Mapping) and not hasattr(item, "shape")
