"""What a user asks to have trained."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """A model, a loss and data. Axes bind to the arguments of these functions by name.

    `model`, `optimizer`, `loss` and `data` can also be the name of a built-in or an import path,
    and an axis of the same name takes their place.

    Attributes:
        model: Returns a Flax linen module, an NNX module (given `rngs`), a Keras model or an
            Equinox module.
        optimizer: Returns an Optax optimizer.
        loss: `(outputs, targets)` to a loss for each example. By default, cross-entropy for
            integer targets and the mean squared error for others.
        objective: In place of `loss`, a function `(model, batch, ...)` to the loss, or to
            `(loss, terms)`. It may take `key`, `step`, `train` and `params`. A batch is then any
            pytree of arrays.
        metrics: More functions like `loss` by name, or a list of built-in names such as `"auc"`.
        train: `(inputs, targets)`, a function from a key to such a pair, or a re-iterable of them.
        val: The same, for validation.
        test: The same. It is reported and never ranked on.
        data: In place of the three above, a function that returns them, or a DataFrame.
        weights: Weights to start from, or a function that returns them, which may take `seed`.
        freeze: Patterns of the parameters that do not train, such as `"Dense_0"` or `"*/bias"`.
            One with a minus is an exception, so `"-head"` alone freezes all but the head.
        cv: A scikit-learn splitter, or pairs of training and validation indices. Each of its
            splits is a fold.
        groups: A value for each training row, or the name of a table's column. The rows of a
            group never cross a split.

    Examples:
        >>> import flax.linen as nn
        >>> import numpy as np
        >>> import gridtrain as gt
        >>> x = np.linspace(-1, 1, 64).reshape(-1, 1)
        >>> task = gt.Task(model=nn.Dense(1), optimizer="sgd", train=(x, 3 * x))
        >>> gt.run(task, {"lr": [1e-3, 0.3]}, steps=50, quiet=True).best_config
        {'lr': 0.3}
    """

    model: Any = "mlp"
    optimizer: Any = "adamw"
    loss: Any = None
    objective: Any = None
    metrics: Mapping[str, Any] | Sequence[str] | None = None
    train: Any = None
    val: Any = None
    test: Any = None
    data: Any = None
    weights: Any = None
    freeze: Sequence[str] | str = ()
    cv: Any = None
    groups: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.cv, Iterator):  # such as `KFold().split(x)`, which can be read once
            object.__setattr__(self, "cv", list(self.cv))


@dataclass(frozen=True, eq=False)
class Program:
    """Any training loop, written for one member. Axes bind to later arguments by name.

    Attributes:
        init: `(key, ...)` to a state: anything that `lax.scan` can carry, or Equinox's modules.
        step: `(state, ...)` to the next state, or to `(state, metrics)`. It may take `step`,
            counted from 0, and a new random key under a name such as `key` or `rng`. With `train`
            it takes a batch too, whole or in parts.
        evaluate: Called as `step` is, on `val` and `test` if there are any. It returns a dict of
            metrics. Its key is the same every time.
        data: Arrays to keep on the device, passed to the functions that take `data`. Or, in place
            of the three below, a function of settings that returns them, as for a `Task`.
        train: A pytree of arrays, a function from a key to a batch, or a re-iterable of batches.
        val: The same, for validation.
        test: The same. It is reported and never ranked on.

    Examples:
        >>> import jax
        >>> import gridtrain as gt
        >>> def step(w, lr):
        ...     return w - lr * 2 * w, {"loss": w**2}
        >>> program = gt.Program(init=lambda key: jax.random.normal(key), step=step)
        >>> gt.run(program, {"lr": [1e-3, 0.3]}, steps=20, quiet=True).best_config
        {'lr': 0.3}
    """

    init: Callable[..., Any]
    step: Callable[..., Any]
    evaluate: Callable[..., Mapping[str, Any]] | None = None
    data: Any = None
    _: KW_ONLY
    train: Any = None
    val: Any = None
    test: Any = None


AnyTask = Task | Program | Callable[..., Mapping[str, Any]]
"""The last is a whole run as one function, from a key and settings to a dict of results."""
