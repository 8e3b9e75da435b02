"""Trained members, ready to predict."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gridtrain.data import splits
from gridtrain.data.encoding import Encoder
from gridtrain.errors import InputError
from gridtrain.grid.closures import full_name
from gridtrain.grid.config_keys import CONFIG
from gridtrain.grid.ids import to_json
from gridtrain.jax_config import seed_key, x64_if
from gridtrain.jaxprs.rows import FEW, MANY, resized
from gridtrain.presets.models import MODELS
from gridtrain.task.binder import BoundFunction
from gridtrain.task.binding.bindings import own_code_binding
from gridtrain.task.binding.of_task import model_factory
from gridtrain.task.blame import blaming
from gridtrain.task.metrics import is_single
from gridtrain.task.models.base import Model
from gridtrain.task.models.frameworks import adapt
from gridtrain.task.models.heads import Head, as_stated, head_of
from gridtrain.task.task import AnyTask, Task
from gridtrain.task.trees import cast, is_key, path_name

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class TrainedWith:
    """What is known of the code that a member was trained with."""

    task: AnyTask | None
    manifest: Mapping[str, Any]
    arguments: Mapping[str, Any]
    """The member's settings as the code got them, under their stored keys."""
    missing: Sequence[str]
    """The settings that held objects, of which only the names are known."""
    trusted: bool
    placed: dict[int, tuple[Any, jax.Array]]
    """By `id`, the host arrays of the members loaded with it, and their copies on the device."""

    def place(self, array: Any) -> jax.Array:
        """An array on the device, where an ensemble so holds its frozen weights once."""
        if id(array) not in self.placed:
            self.placed[id(array)] = array, jax.device_put(array)
        return self.placed[id(array)][1]


class Trained:
    """One member at one step.

    Attributes:
        id: As in `results.members`.
        settings: All its settings, by dotted key.
        step: The step that these weights are from.
    """

    def __init__(
        self,
        id_: str,
        settings: dict[str, Any],
        step: int,
        arrays: Mapping[str, np.ndarray],
        source: TrainedWith,
    ) -> None:
        self.id, self.settings, self.step = id_, settings, step
        self._arrays, self._source, self._arguments = arrays, source, dict(source.arguments)
        encoder = source.manifest.get("encoder")
        self._encoder = Encoder.from_json(encoder) if encoder else Encoder()
        self._programs: dict[Any, tuple[Callable[[Any], Any], Head | None]] = {}

    @property
    def params(self) -> Any:
        """The parameters as nested dicts. For a `Program` with no `params`, its whole state."""
        nested = _nested(self._arrays)
        return nested.get("params", nested)

    @property
    def config(self) -> Any:
        """The member's copy of your own config, in a run that had one."""
        if not self._arguments.get(CONFIG):
            raise _no_config()
        return self._arguments[CONFIG].fill(self._arguments)

    @functools.cached_property
    def state(self) -> Any:
        """A model's batch statistics and the like, a `Program`'s state, or a function's output."""
        task = self._source.task
        if self._source.manifest:
            return _nested(self._arrays).get("state", {})
        names_code = not self._source.trusted and any("_target_" in k for k in self._arguments)
        if task is None or isinstance(task, Task) or self._source.missing or names_code:
            return _nested(self._arrays)
        settings = {"steps": self.step} | self._arguments
        return own_code_binding(task, self._arguments, {}).restore(settings, self._filled)

    @functools.cached_property
    def model(self) -> Any:
        """The model in evaluation mode, as an objective gets it, for methods such as `decode`."""
        adapter, settings, key = self._adapted(None)
        if adapter.needs_inputs:
            variables = {"params": self.params, "state": self.state}
        else:
            variables = self._variables(adapter, settings, key, None)
        return adapter.run(settings, jax.device_put(variables), lambda m, _: m, key, False)[0]

    def predict(self, inputs: Any) -> Any:
        """The model's outputs in evaluation mode. Raw inputs are prepared as in training."""
        return self._with_head(inputs)[0]

    def classify(self, inputs: Any) -> np.ndarray:
        """The predicted labels, as they were written in the data."""
        return self._labels(*self._with_head(inputs))

    def _with_head(self, inputs: Any) -> tuple[Any, Head | None]:
        """The outputs, and their head if they are logits or probabilities of classes."""
        is_double = self._arguments.get("precision") == "float64"
        with x64_if(is_double):
            inputs = splits.to_arrays(self._encoder.transform(inputs), "the input")
            return self._apply(jax.device_get(cast(inputs, float)) if is_double else inputs)

    def _apply(self, inputs: Any) -> tuple[Any, Head | None]:
        splits.check_finite((inputs, ()), "the input")
        if not all(leaf.ndim and len(leaf) for leaf in jax.tree.leaves(inputs)):
            raise InputError("the input has no rows. Pass an array with a row for each example.")
        key, rows = splits.signature(inputs, 1), splits.count_rows(inputs)
        with blaming("predict"):
            if key not in self._programs:
                self._programs[key] = self._program(splits.take_rows(inputs, slice(_ROWS_AT_ONCE)))
            program, head = self._programs[key]
            joined = _in_parts(program, inputs) if rows > _ROWS_AT_ONCE else program(inputs)
        joined = jax.tree.map(np.array, joined)
        is_known = self._are_classes(joined) and not (head is Head.LOGITS and self._is_by_squares)
        return self._encoder.in_own_units(joined), head if is_known else None

    @property
    def _is_by_squares(self) -> bool:
        """Whether the outputs were fitted to the labels themselves."""
        return self._arguments.get("loss") in ("mse", "mae")

    def _are_classes(self, outputs: Any) -> bool:
        manifest = self._source.manifest
        if not (manifest["has_labels"] and isinstance(outputs, np.ndarray) and outputs.ndim):
            return False
        return not is_single(outputs) or manifest["sizes"]["outputs"] == 2

    def _labels(self, outputs: Any, head: Head | None) -> np.ndarray:
        if not self._are_classes(outputs):
            raise InputError(
                "classify needs a model with one output for each class, or a single one for two "
                "classes. Use predict."
            )
        if is_single(outputs):
            if head is None and not self._is_by_squares:
                raise InputError(
                    "classify must know whether the model's output is a logit or a probability, "
                    "and its last operations prove neither. Use predict, or train with "
                    "outputs=logits or outputs=probabilities."
                )
            is_one = outputs > 0.5 if head is None else np.asarray(head.logits(outputs)) > 0
            classes = is_one.reshape(outputs.shape[:-1] or -1).astype(int)
        else:
            classes = outputs.argmax(-1)
        if self._encoder.labels is not None:
            return np.array(self._encoder.labels)[classes]
        return classes

    def _program(self, example: Any) -> tuple[Callable[[Any], Any], Head | None]:
        adapter, settings, key = self._adapted(example)
        variables = jax.tree.map(
            self._source.place, self._variables(adapter, settings, key, example)
        )

        @jax.jit
        def apply(variables: Any, inputs: Any) -> Any:
            return adapter.apply(settings, variables, inputs, key, train=False)[0]

        proved = head_of(apply.trace(variables, example).jaxpr)
        (head,) = as_stated([proved], self._arguments.get("outputs"))
        return functools.partial(apply, variables), head

    def _adapted(self, example: Any) -> tuple[Model, dict[str, Any], jax.Array]:
        """The model's adapter, with the settings and the key to call it with."""
        settings = {"steps": self.step} | self._arguments
        if settings.get("precision") in ("bfloat16", "float16"):
            settings["precision"] = "float32"  # that of the stored weights
        adapter = adapt(self._factory(), settings, self._source.manifest["sizes"], example)
        return adapter, settings, jax.random.fold_in(seed_key(settings["seed"]), 0)

    def _variables(self, adapter: Model, settings: Any, key: jax.Array, example: Any) -> Any:
        shapes = jax.eval_shape(functools.partial(adapter.init, settings), key, example)
        stored, found = (len(jax.tree.leaves(tree)) for tree in (self.params, shapes["params"]))
        if found < stored and not adapter.needs_inputs:
            raise InputError(
                f"{self.id} was trained with {stored} arrays of weights, and the model has "
                f"{found}. If it is Keras's, build all its layers in the function that makes it."
            )
        return self._filled(shapes)

    def _factory(self) -> BoundFunction:
        source, named = self._source, self._arguments.get("model")
        if not source.manifest:
            raise InputError("only a Task has a model to predict with. Use the member's state.")
        routes, choice = dict(source.manifest["routes"]), named
        is_path = isinstance(named, str) and named not in MODELS
        if named is None or "model" in source.missing or (is_path and not source.trusted):
            choice = source.task.model if isinstance(source.task, Task) else None
            is_other = "model" in source.missing and named not in (
                to_json(choice),
                full_name(choice),
            )
            if choice is None or is_other or (isinstance(choice, str) and choice in MODELS):
                raise InputError(
                    f"to predict with your own model{f' ({named})' if named else ''}, open the run "
                    "with it: gt.open(path, task=gt.Task(model=...)). Its params are here already."
                )
        unknown = [key for key in source.missing if key in routes.values()]
        if CONFIG in unknown:
            raise _no_config()
        if unknown:
            raise InputError(
                f"{unknown[0]}={self._arguments[unknown[0]]} is stored by name only. Open the run "
                "with its grid: gt.open(path, task=task, grid=grid)."
            )
        factory = model_factory(choice)
        if not source.trusted:  # an import path in the folder is never followed
            nested = {argument.partition(".")[0] for argument in routes if "_target_" in argument}
            routes = {a: key for a, key in routes.items() if a.partition(".")[0] not in nested}
            bound = getattr(factory.function, "keywords", {}).keys()
            unbound = (nested & factory.parameters.keys()) - bound
            if unbound:
                raise InputError(
                    f"model.{min(unbound)} was built by _target_, and gt.open runs no code that "
                    f"the folder names. Pass model=functools.partial(..., {min(unbound)}=...)."
                )
        factory.routes = routes
        return factory

    def _filled(self, shapes: Any) -> Any:
        def fill(path: jax.tree_util.KeyPath, shape: jax.ShapeDtypeStruct) -> Any:
            name = path_name(path) or "state"
            array: Any = self._arrays.get(
                name, None if shape.size else np.zeros(shape.shape, shape.dtype)
            )
            if array is not None and is_key(shape):
                array = jax.random.wrap_key_data(array, dtype=shape.dtype)
            if array is None or array.shape != shape.shape:
                stored = "none" if array is None else f"shape {array.shape}"
                raise InputError(
                    f"{name} would have shape {shape.shape}, and {self.id} was trained with "
                    f"{stored}. The model or the input's shape differs from that in training."
                )
            return array

        return jax.tree.map_with_path(fill, shapes)

    def __repr__(self) -> str:
        return f"<member {self.id} at step {self.step}>"


def _no_config() -> InputError:
    return InputError(
        "the config that this member was trained with is not at hand. Open the run with it: "
        "gt.open(path, task=task, config=cfg)."
    )


def _in_parts(program: Callable[[Any], Any], inputs: Any) -> Any:
    """Applies a model to some rows at a time, if each of its outputs has one axis of rows."""
    few, many = (jax.eval_shape(program, resized(inputs, rows)) for rows in (FEW, MANY))
    axes = []
    for one, other in zip(jax.tree.leaves(few), jax.tree.leaves(many), strict=True):
        sizes = [*zip(one.shape, other.shape, strict=True)]
        if [pair for pair in sizes if pair[0] != pair[1]] != [(FEW, MANY)]:
            return program(inputs)
        axes.append(sizes.index((FEW, MANY)))
    starts = range(0, splits.count_rows(inputs), _ROWS_AT_ONCE)
    parts = [program(splits.take_rows(inputs, slice(at, at + _ROWS_AT_ONCE))) for at in starts]
    along = jax.tree.unflatten(jax.tree.structure(few), axes)
    return jax.tree.map(lambda axis, *each: np.concatenate(each, axis), along, *parts)


def _nested(arrays: Mapping[str, np.ndarray]) -> dict[Any, Any]:
    root: dict[Any, Any] = {}
    for name, array in arrays.items():
        *path, last = name.split("/")
        functools.reduce(lambda node, key: node.setdefault(key, {}), path, root)[last] = array
    return root
