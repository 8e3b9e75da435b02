"""The optimizers that go by their Optax names, and what their users should be told."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import optax

from gridtrain.errors import InputError

RATE_ARGUMENTS = ("lr", "learning_rate", "max_learning_rate")

UNSUPPORTED: Mapping[str, tuple[type, str]] = {
    "contrib.dpsgd": (
        optax.contrib.DifferentiallyPrivateAggregateState,
        "needs a gradient for each example, and a Task has one for the batch. Write the step as "
        "a gt.Program.",
    ),
    "lookahead": (
        optax.LookaheadState,
        "needs a slow and a fast copy of the parameters. Write the step as a gt.Program.",
    ),
}
"""By name: the state that shows it inside a user's factory, and why a `Task` cannot run it."""

_WRAPPERS = {
    "contrib.mechanize": "mechanize(optax.adam(lr))",
    "contrib.sam": "sam(optax.adam(lr), optax.sgd(0.05), opaque_mode=True)",
    "contrib.schedule_free": "schedule_free(optax.sgd(lr), lr)",
}
_USUAL_RATES = {
    **dict.fromkeys(("adadelta", "lars", "lbfgs", "polyak_sgd"), 1.0),
    **dict.fromkeys(("contrib.dadapt_adamw", "contrib.dog", "contrib.dowg"), 1.0),
    **dict.fromkeys(("contrib.momo", "contrib.prodigy", "contrib.schedule_free_sgd"), 1.0),
    **dict.fromkeys(("adagrad", "noisy_sgd", "optimistic_gradient_descent", "sgd", "sm3"), 0.1),
}
"""The usual rate of each optimizer that hardly moves at gridtrain's default one."""


def is_from_optax(function: Any) -> bool:
    """Whether it is one of Optax's own optimizers, rather than the user's factory."""
    function = getattr(function, "func", function)
    return inspect.isfunction(function) and function.__module__.startswith("optax.")


def _optimizers() -> dict[str, Callable[..., Any]]:
    """Every Optax function whose first argument is a rate."""
    found = {}
    for prefix, module in (("", optax), ("contrib.", optax.contrib)):
        for name, function in vars(module).items():
            if is_from_optax(function) and not name.startswith(("scale_by", "_")):
                # Not inspect.signature, which is slow over all of Optax.
                names = inspect.unwrap(getattr(function, "func", function)).__code__.co_varnames
                if names and names[0] in RATE_ARGUMENTS and prefix + name not in UNSUPPORTED:
                    found[prefix + name] = function
    return found


OPTIMIZERS = _optimizers()


def check_name(given: str) -> None:
    """Refuses one of Optax's names or import paths that cannot be trained with as it is."""
    name = given.removeprefix("optax.")
    if name in UNSUPPORTED:
        raise InputError(f"optimizer={given}: this {UNSUPPORTED[name][1]}")
    if name in _WRAPPERS:
        raise InputError(
            f"optimizer={given}: this wraps another optimizer. Give a function that builds both, "
            f"such as lambda lr: optax.contrib.{_WRAPPERS[name]}."
        )
    is_link = given.startswith(("optax.scale_by_", "optax.contrib.scale_by_"))
    if is_link and name not in ("scale_by_learning_rate", "scale_by_schedule"):
        raise InputError(
            f"optimizer={given}: this is one link of an optimizer, and alone it would climb "
            "the loss. Give a function that chains it with optax.scale_by_learning_rate(lr)."
        )


def notes(function: Any, values: Callable[[str], Collection[Any]]) -> Iterator[str]:
    """Where a sweep is unlikely to do what its user expects. `values` has a key's values in it."""
    function = getattr(function, "func", function)
    name = next((name for name, each in OPTIMIZERS.items() if each is function), None)
    usual, highest = _USUAL_RATES.get(name or "", 0), max(values("lr"), default=None)
    has_momentum = name == "sgd" and any([*values("momentum"), *values("optimizer.momentum")])
    if highest is not None and highest < usual / 50 and not has_momentum:
        yield (
            f"note: {name} is usually run at a rate near {usual:g}, and lr is at most {highest:g}. "
            f"Try lr={usual:g}."
        )
    if name == "contrib.cocob" and len(values("lr")) > 1:
        yield "note: contrib.cocob chooses its own steps, so lr has almost no effect on it."
    if name in ("lbfgs", "rprop") and "full" not in values("batch_size"):
        yield f"note: {name} is meant for the gradient over all rows. Try batch_size=full."
    decays_rest = any(values("optimizer.adam_weight_decay")) or any(values("adam_weight_decay"))
    if name == "contrib.muon" and any(values("weight_decay")) and not decays_rest:
        yield (
            "note: contrib.muon applies weight_decay to matrices only. For biases and "
            "convolution kernels, set optimizer.adam_weight_decay."
        )
