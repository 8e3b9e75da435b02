"""Trained members, ready to predict."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gridtrain.analysis.outputs import OutputKind
from gridtrain.analysis.predictor import Predictor
from gridtrain.data import splits
from gridtrain.data.encoding import Encoder
from gridtrain.errors import InputError
from gridtrain.grid.closures import full_name
from gridtrain.grid.config_keys import CONFIG
from gridtrain.grid.ids import to_json
from gridtrain.jax_config import is_key, seed_key, x64_if
from gridtrain.jaxprs.rows import FEW, MANY, resized
from gridtrain.presets.models import MODELS
from gridtrain.task.binder import BoundFunction
from gridtrain.task.binding.bindings import own_code_binding
from gridtrain.task.binding.of_task import model_factory
from gridtrain.task.blame import blaming
from gridtrain.task.models.base import Model
from gridtrain.task.models.frameworks import adapt
from gridtrain.task.models.heads import Head, as_stated, head_of
from gridtrain.task.task import AnyTask, Task
from gridtrain.task.trees import cast, named_leaves, path_name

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


class Trained(Predictor):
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
        self.encoder = Encoder.from_json(encoder) if encoder else Encoder()
        self.manifest, self.is_double = (
            source.manifest,
            self._arguments.get("precision") == "float64",
        )
        self.output_kind = OutputKind(
            self.manifest, self.encoder.labels, self._arguments.get("loss")
        )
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

    @property
    def plain_config(self) -> Any:
        """`config` as dicts and lists, or None if there is none at hand."""
        own = self._arguments.get(CONFIG)
        return own.as_json(self._arguments) if own else None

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
        adapter, variables = self._with_variables(None)
        settings, key = self._settings_and_key()
        return adapter.run(settings, jax.device_put(variables), lambda m, _: m, key, False)[0]

    @property
    def _members(self) -> Sequence["Trained"]:
        return [self]

    def outputs_and_head(self, inputs: Any) -> tuple[Any, Head | None]:
        """What `predict` returns, and its head if it holds logits or probabilities of classes."""
        with x64_if(self.is_double):
            inputs = self.prepared(inputs)
            key, rows = splits.signature(inputs, 1), splits.count_rows(inputs)
            with blaming("predict"):
                if key not in self._programs:
                    example = splits.take_rows(inputs, slice(_ROWS_AT_ONCE))
                    self._programs[key] = self.program(example)
                program, head = self._programs[key]
                joined = _in_parts(program, inputs) if rows > _ROWS_AT_ONCE else program(inputs)
        joined = jax.tree.map(np.array, joined)
        return self.encoder.in_own_units(joined), self.output_kind.head(joined, head)

    def prepared(self, inputs: Any) -> Any:
        """Raw inputs as the arrays that the model takes."""
        inputs = splits.to_arrays(self.encoder.transform(inputs), "the input")
        inputs = jax.device_get(cast(inputs, float)) if self.is_double else inputs
        splits.check_finite((inputs, ()), "the input")
        if not all(leaf.ndim and len(leaf) for leaf in jax.tree.leaves(inputs)):
            raise InputError("the input has no rows. Pass an array with a row for each example.")
        return inputs

    def own_weights(self, example: Any) -> dict[str, np.ndarray]:
        """The model's arrays, named as its library has them, or all of a `Program`'s state."""
        if not self.manifest:
            return dict(self._arrays)
        adapter, variables = self._with_variables(example)
        arrays = {name: x for name, x in named_leaves(variables).items() if not is_key(x)}
        return {own: np.asarray(arrays[name]) for name, own in adapter.own_names(arrays).items()}

    def _with_variables(self, example: Any) -> tuple[Model, Any]:
        adapter, settings, key = self._adapted(example)
        if adapter.needs_inputs and example is None:
            return adapter, {"params": self.params, "state": self.state}
        return adapter, self._variables(adapter, settings, key, example)

    def program(self, example: Any) -> tuple[Callable[[Any], Any], Head | None]:
        """The model as a jitted function of prepared inputs like these, and what it ends in."""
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
        factory, (settings, key) = self._factory(), self._settings_and_key()
        return adapt(factory, settings, self.manifest["sizes"], example), settings, key

    def _settings_and_key(self) -> tuple[dict[str, Any], jax.Array]:
        settings = {"steps": self.step} | self._arguments
        if settings.get("precision") in ("bfloat16", "float16"):
            settings["precision"] = "float32"  # that of the stored weights
        return settings, jax.random.fold_in(seed_key(settings["seed"]), 0)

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
                    "with it: gt.open(path, task=gt.Task(model=...)), or add model= or task= to "
                    "gridtrain export. Its params are here already."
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
