"""A task's data for each choice of its settings, loaded once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax

from gridtrain.data import splits
from gridtrain.data.arrays import split_arrays
from gridtrain.data.dataset import Dataset
from gridtrain.data.frames import columns_of, in_order, is_frame
from gridtrain.data.own import check_no_row_numbers, own_data
from gridtrain.data.prepared import Prepared
from gridtrain.data.splitting import Scheme
from gridtrain.errors import InputError
from gridtrain.grid.config_keys import CONFIG, PREFIX
from gridtrain.grid.ids import to_json
from gridtrain.grid.keys import REFIT
from gridtrain.presets.data import DATA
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
        self._scheme = Scheme(None if isinstance(task.cv, int) else task.cv, task.groups)
        self._is_built_in = any(function is each for each in DATA.values())
        supplied = ("val", "test", "scheme")
        self.splitter = BoundFunction("data", own_data, skip=2, supplied=supplied)
        names = {*self.splitter.parameters} - {*self._load.parameters, *supplied}
        if self._load.open or self._is_built_in:  # which take, or refuse, the keys of tables
            names &= {*inspect.signature(split_arrays).parameters}
        self._split_keys = {f"data.{name}" for name in names} & set(keys)
        self.splitter.route(self._split_keys)
        self._makers: dict[str, BoundFunction] = {}
        """The splits that are functions: of a key, or generators of batches."""
        for name, split in given.items():
            takes_key = not is_frame(split) and splits.form(split, name, whole) == "sampler"
            if takes_key and [*inspect.signature(split).parameters][:1] in (["cfg"], ["config"]):
                raise InputError(
                    f"{name} is a function from a key to a batch, and its first argument is named "
                    "like the config. To load data from the config, pass that function as data=."
                )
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
            REFIT in settings,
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
        scheme = self._scheme._replace(refit=REFIT in settings)
        if self._is_built_in:
            return self._load(settings, scheme=scheme)
        dataset = self._own_dataset(self._load(settings), settings, scheme)
        if not scheme.refit or dataset.val is None:
            return dataset
        parts = [dataset.train, dataset.val]
        if not self._whole:
            parts = [splits.as_pair(part, "a split") for part in parts]
        parts[1] = in_order(parts[1], columns_of(parts[0]), "the validation data")
        joined = splits.join_rows([splits.to_arrays(part, "the data") for part in parts])
        return dataclasses.replace(dataset, train=joined, val=None)

    def _own_dataset(self, found: Any, settings: Mapping[str, Any], scheme: Scheme) -> Dataset:
        """What the user's data function has returned, split as the keys and the task ask."""
        asked = [
            *sorted(self._split_keys),
            *(n for n in ("cv", "groups") if getattr(scheme, n) is not None),
        ]
        split = functools.partial(self.splitter, settings, scheme=scheme)
        if isinstance(found, Dataset):
            if scheme.cv is not None or scheme.groups is not None:
                raise InputError(
                    f"{asked[-1]} has no effect, as {self._load.name} has split the rows already. "
                    "Return (inputs, targets) from it."
                )
            return found
        if is_frame(found) and (asked or not self._whole):
            return split(found, None)
        named = _named_splits(found)
        if named is None and self._whole and not splits.is_pair(found):
            named = {"train": found}
        if named is None:
            return split(*splits.as_pair(found, "what the data function returns"))
        if "train" not in named:
            raise InputError("the task has no training data. Give it train=(inputs, targets).")
        if not asked and (self._whole or not is_frame(named["train"])):
            if not self._whole and splits.is_pair(named["train"]):
                check_no_row_numbers(named["train"][0])
            return Dataset(**{name: self._bound(name, s, settings) for name, s in named.items()})
        pairs = {}
        for name, part in named.items():
            if not is_frame(part) and splits.form(part, name, self._whole) != "arrays":
                raise InputError(f"{asked[0]} works on arrays, and not on batches.")
            pairs[name] = (part, None) if is_frame(part) else splits.as_pair(part, name)
        return split(*pairs.pop("train"), **pairs)

    def _bound(self, name: str, split: Any, settings: Mapping[str, Any]) -> Any:
        maker = self._makers.get(name)
        bound = functools.partial(maker, dict(settings)) if maker else split
        return _Passes(bound, split) if inspect.isgeneratorfunction(split) else bound


def _named_data(choice: Any) -> Callable[..., Any]:
    from gridtrain.task.binding.catalog import resolve  # it imports Flax, which a Program may not

    return resolve("data", choice)


def count_folds(task: Task) -> int | None:
    """How many splits the task's `cv` makes, or None if it has none."""
    cv, groups = task.cv, task.groups
    if cv is None or isinstance(cv, int):
        return cv
    if isinstance(cv, list | tuple):
        return len(cv)
    if not hasattr(cv, "get_n_splits"):
        raise InputError(
            f"cv is a {type(cv).__name__}. Pass a scikit-learn splitter, such as GroupKFold(5), "
            "or a list of pairs of training and validation indices."
        )
    given = task.data if task.train is None else task.train
    inputs, targets = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    if isinstance(groups, str):
        groups = inputs[groups] if is_frame(inputs) and groups in inputs.columns else None
    try:
        return cv.get_n_splits(inputs if hasattr(inputs, "shape") else None, targets, groups)
    except ValueError as error:
        raise InputError(
            f"{type(cv).__name__} counts its splits from data that the task loads later ({error}). "
            "Add data.folds with that number."
        ) from error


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


@dataclasses.dataclass(frozen=True)
class _Passes:
    """A generator function as a re-iterable."""

    start: Callable[[], Iterator[Any]]
    generator_function: Callable[..., Any]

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
