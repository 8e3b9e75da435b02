"""What every kind of model provides, and how inputs and mode flags reach it."""

import contextlib
import functools
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax

from gridtrain.errors import InputError
from gridtrain.task.binder import BoundFunction
from gridtrain.task.signatures import parameters

_TRUE_IN_TRAINING = ("train", "training", "is_training", "is_train")
_FALSE_IN_TRAINING = ("deterministic", "use_running_average", "inference", "eval")
OUTPUT_ARGUMENTS = (
    *("outputs", "num_outputs", "num_classes", "n_classes"),
    *("out_features", "out_size"),
)
INPUT_ARGUMENTS = ("inputs", "num_inputs", "in_features", "in_size")
LOSS_COLLECTIONS = ("losses", "loss", "aux_losses", "aux_loss")
"""What a model sows in one of these is added to the training loss."""
SUPPLIED = (
    "rngs",
    "key",
    "vocabulary",
    *_TRUE_IN_TRAINING,
    *_FALSE_IN_TRAINING,
    *OUTPUT_ARGUMENTS,
    *INPUT_ARGUMENTS,
)

Settings = Mapping[str, Any]
Variables = dict[str, Any]
"""`params`, and `state` for all that changes without a gradient, such as batch statistics."""
Applied = tuple[Any, Any, Any]
"""A result, the new `state`, and the penalty that the model adds to the loss."""
Use = Callable[[Any, Any], Any]
"""A function of a model and its `params`, such as `lambda model, params: model.encode(x)`."""


class Model(ABC):
    """A model as pure functions. `settings` may hold tracers."""

    takes_tracers = True
    needs_inputs = False
    """Whether only a call shows which variables it has."""

    def __init__(self, factory: BoundFunction, sizes: Mapping[str, int]) -> None:
        self.factory, self._sizes = factory, sizes
        self.partitions: dict[str, tuple[Any, ...]] = {}
        """Partitioning annotations by parameter path, known once `init` has been traced."""
        self.kind: type | None = None
        """The class of the module, known once it has been built."""
        self.notes: set[str] = set()
        """What the user should know of it, gathered as it is traced."""
        self.asks_what_is_mutable = False
        """Whether it has asked that in evaluation, as some linen modules do to learn the mode."""
        self.trains_itself: str | None = None
        """The name of a method in which it has a loss of its own, which gridtrain cannot run."""
        self.tied: list[list[str]] = []
        """The paths of each layer or weight that it holds more than once, known after `init`."""
        self.frozen_layers: Collection[str] = ()
        """The paths of the layers in which nothing trains. They run in evaluation mode, and their
        state does not change."""

    def build(self, settings: Settings, train: bool = True, **supplied: Any) -> Any:
        """Calls the factory. The data's sizes go to arguments that have no other value."""
        sizes = dict.fromkeys(OUTPUT_ARGUMENTS, self._sizes["outputs"])
        sizes |= dict.fromkeys(INPUT_ARGUMENTS, self._sizes["inputs"])
        flags = mode_flags(self.factory.parameters, train)
        offered = {**self._sizes} | sizes | flags
        needed = {name: value for name, value in offered.items() if self.factory.requires(name)}
        if not inspect.isclass(getattr(self.factory.function, "func", self.factory.function)):
            needed |= flags  # a class's optional flag may be meant for `__call__` instead
        module = self.factory(settings, **needed, **supplied)
        self.kind = type(module)
        return module

    def has_tracers(self, settings: Settings) -> bool:
        """Whether a setting that the factory takes is traced."""
        keys = self.factory.routes.values()
        return any(isinstance(settings[key], jax.core.Tracer) for key in keys)

    @abstractmethod
    def init(self, settings: Settings, key: jax.Array, inputs: Any) -> Variables:
        """Fresh variables, for a model that is called on these inputs."""

    def init_by(self, settings: Settings, key: jax.Array, use: Use) -> Variables:
        """Fresh variables, for every part of the model that `use` calls.

        The `params` that `use` sees here may grow as it calls the model.
        """
        return self.init(settings, key, None)

    @abstractmethod
    def apply(
        self, settings: Settings, variables: Variables, inputs: Any, key: jax.Array, train: bool
    ) -> Applied:
        """Calls the model on a batch of inputs."""

    @abstractmethod
    def run(
        self, settings: Settings, variables: Variables, use: Use, key: jax.Array, train: bool
    ) -> Applied:
        """Gives `use` the model, bound to these variables and to this mode.

        In evaluation, all of the model's noise comes from `key`.
        """

    def freeze(self, names: Mapping[str, bool]) -> None:
        """Finds the `frozen_layers`, from whether each name of each parameter is frozen."""
        trained = {layer for name, frozen in names.items() if not frozen for layer in _above(name)}
        self.frozen_layers = {layer for name in names for layer in _above(name)} - trained

    @contextlib.contextmanager
    def thawed(self) -> Iterator[None]:
        """Lets the frozen layers run in training mode, to see what freezing them has changed."""
        layers, self.frozen_layers = self.frozen_layers, ()
        try:
            yield
        finally:
            self.frozen_layers = layers

    def is_frozen(self, path: Sequence[Any]) -> bool:
        """Whether a layer or a variable is one of the `frozen_layers`, or lies within one."""
        return any(layer in self.frozen_layers for layer in _above("/".join(map(str, (*path, "")))))

    def constrain(self, params: Any) -> Any:
        """Some or all of the parameters, within the limits that the model sets for them."""
        return params

    def initial_weights(self, seed: int) -> Variables | None:
        """First values that can only be made on the host."""
        return None

    def own_names(self, names: Collection[str]) -> dict[str, str]:
        """What the model's library calls each of these variables, in the order that it has them.

        `names` are as in a state, such as `params/Dense_0/kernel`.
        """
        return {name: name.partition("/")[2] for name in names}

    def aliases(self) -> dict[str, set[str]]:
        """By parameter, the names that `freeze` takes beside its path."""
        return {}

    def note_sown(self, collection: str, name: str) -> None:
        """Says what becomes of a sown value, unless it is plainly only there to be looked at."""
        if is_loss_collection(collection):
            fate = "It is added to the training loss, and is no part of the reported one."
        elif "loss" in name.lower() or not collection.lower().startswith("intermediate"):
            fate = "It is not used. To add it to the training loss, sow it in 'losses'."
        else:
            return
        self.notes.add(f"note: {self.factory.name} sows {name!r} in {collection!r}. {fate}")


def updates_in_evaluation(model: str, what: str) -> InputError:
    """The error for a model through which one validation row could reach another's score."""
    return InputError(
        f"{model} updates {what} in evaluation, where its state must stay as training left it. "
        "Give its __call__ an argument named train, and update only if that is true, as in "
        "BatchNorm(use_running_average=not train)."
    )


def _above(name: str) -> list[str]:
    """The paths that lead to a name: `a` and `a/b` for `a/b/c`."""
    parts = name.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def is_loss_collection(name: str) -> bool:
    """Whether a linen collection, or a type of NNX variable such as `AuxLoss`, holds losses."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower() in LOSS_COLLECTIONS


def mode_flags(names: Collection[str], train: bool) -> dict[str, bool]:
    """Values for those of `names` that tell training from evaluation."""
    flags = dict.fromkeys(_TRUE_IN_TRAINING, train) | dict.fromkeys(_FALSE_IN_TRAINING, not train)
    return {name: value for name, value in flags.items() if name in names}


def in_evaluation(
    method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], layer: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a call of a layer's method, with its mode flags set for evaluation."""
    every = parameters(method)
    positional = [p.name for p in every if p.kind <= p.POSITIONAL_OR_KEYWORD][: len(args)]
    given = dict(zip(positional, args, strict=False)) | {**kwargs}
    # Linen's layers refuse a flag that they have as a field too.
    names = [
        name
        for name in {*given, *(p.name for p in every)}
        if given.get(name) is not None or getattr(layer, name, None) is None
    ]
    flags = mode_flags(names, train=False)
    leading = [flags.pop(name, value) for name, value in zip(positional, args, strict=False)]
    return (*leading, *args[len(leading) :]), {**kwargs, **flags}


@functools.cache
def always_in_evaluation(kind: Any) -> type:
    """A subclass of a layer's class, which ignores the mode that its caller asks for."""
    if not any(mode_flags([p.name], False) for p in parameters(kind.__call__)):
        return kind

    @functools.wraps(kind.__call__)
    def call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, flagged = in_evaluation(kind.__call__, (layer, *args), kwargs, None)
        # Under a flag of None, the layer goes by its attributes, which have been set.
        optional = {p.name for p in parameters(kind.__call__) if p.default is None} - kwargs.keys()
        return kind.__call__(*args, **{k: v for k, v in flagged.items() if k not in optional})

    return subclass_with(kind, __call__=call)


def subclass_with(kind: type, /, **methods: Any) -> type:
    """A subclass under the same name, with other methods."""
    is_graph = not getattr(kind, "_pytree__is_pytree", True)  # NNX does not inherit this choice
    return type(kind)(kind.__name__, (kind,), methods, **({"pytree": False} if is_graph else {}))


def call_arguments(
    method: Callable[..., Any], inputs: Any, train: bool, others: Collection[str] = ("rngs",)
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Spreads a tuple or dict of inputs over `__call__` if it has an argument for each.

    `others` are arguments that take no input, and that the caller fills.
    """
    every = parameters(method)
    flags = mode_flags([p.name for p in every], train)
    slots = [p for p in every if p.name not in (*flags, "self", *others)]
    if isinstance(inputs, Mapping) and inputs.keys() <= {p.name for p in slots}:
        return (), {**inputs, **flags}
    slots = [p for p in slots if p.kind <= p.POSITIONAL_OR_KEYWORD]
    slots = [p for p in slots if p.default is p.empty or p.default is None]
    if isinstance(inputs, tuple | list) and 1 < len(inputs) <= len(slots):
        if every[: len(inputs)] == slots[: len(inputs)]:
            return tuple(inputs), flags
        return (), {p.name: each for p, each in zip(slots, inputs, strict=False)} | flags
    return (inputs,), flags


def left_out(method: Callable[..., Any], args: Sequence[Any], kwargs: Collection[str]) -> list[str]:
    """The names of the arguments that a call gives no value."""
    every = parameters(method)
    positional = [p.name for p in every if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [p.name for p in every if p.name not in (*positional[: len(args)], *kwargs)]
