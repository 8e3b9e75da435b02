"""`sampler=`: from a name, an import path or an object to one of Optuna's samplers."""

import ast
import contextlib
import copy
import importlib.util
import inspect
import pkgutil
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gridtrain.errors import InputError, suggest
from gridtrain.grid.keys import SAMPLERS

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler
    from optuna.trial import FrozenTrial

_LEAST_WARM_START = 10
"""CMA-ES starts from the best tenth of its source trials, which must not be none."""


def require(who: str, *modules: str) -> None:
    """Refuses to go on without the `optuna` extra."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"{who}: {module} is not installed. Run: pip install 'gridtrain[optuna]'"
            )


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    """Hides Optuna's records below WARNING, which it prints with a handler of its own."""
    import optuna

    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(before, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


def _resolved(text: str) -> tuple[Any, dict[Any, Any]]:
    """What an import path names, and any literal keywords after it, as in `a.B(seed=1)`."""
    path, parenthesis, rest = text.partition("(")
    call: Any = ast.parse(f"call({rest if parenthesis else ')'}", mode="eval").body
    if call.args:
        raise ValueError("its arguments must have names")
    return pkgutil.resolve_name(path), {k.arg: ast.literal_eval(k.value) for k in call.keywords}


class Sampler:
    """A checked value of the key `sampler`."""

    def __init__(self, given: Any, name: str) -> None:
        """`given` is a name, an import path or an object. `name` is the same as plain text."""
        self.name, self.is_built_in = name, name in SAMPLERS
        if "." not in self.name and not self.is_built_in:
            raise InputError(
                f"sampler={given}: unknown sampler. {suggest(given, SAMPLERS)} An import path to "
                "any Optuna sampler works too. For a setting of your own, give its part, as in "
                "model.sampler."
            )
        require(f"sampler={name}", *(("optuna", "cmaes") if name == "cmaes" else ("optuna",)))
        self._given, self._own = given, None if self.is_built_in else self._build(given)

    def _build(self, given: Any) -> "BaseSampler":
        from optuna.samplers import BaseSampler

        try:
            found, arguments = _resolved(given) if isinstance(given, str) else (given, {})
            if callable(found) and not isinstance(found, BaseSampler):
                seed = {"seed": 0} if "seed" in inspect.signature(found).parameters else {}
                found = found(**seed | arguments)
        except Exception as error:
            raise InputError(
                f"sampler={self.name}: this could not be made: {type(error).__name__}: {error}. "
                "Name an Optuna sampler, or a class or function that makes one without arguments."
            ) from error
        if not isinstance(found, BaseSampler):
            raise InputError(
                f"sampler={self.name}: this is a {type(found).__name__}, and not an Optuna "
                "sampler. Give tpe, cmaes, or one such as optuna.samplers.GPSampler."
            )
        return found

    def spare(self) -> "Sampler | None":
        """A copy of the user's own to try out, unless it cannot be copied, as one with a lock."""
        with contextlib.suppress(TypeError):
            return copy.deepcopy(self) if self._own else None
        return None

    def copies(self, count: int) -> "list[Sampler]":
        """One for each study, as an Optuna sampler remembers the trials that it has seen."""
        if self.is_built_in:
            return [self] * count
        others = [self.spare() or Sampler(self._given, self.name) for _ in range(count - 1)]
        if any(other._own is self._own for other in others):
            raise InputError(
                f"sampler={self.name}: each compared value needs a sampler of its own, and this "
                "one cannot be copied. Give a function that makes one."
            )
        return [self, *others]

    def for_study(self, size: int, trials: "list[FrozenTrial]") -> "BaseSampler":
        """A sampler for rounds of `size` that follow `trials`."""
        import optuna

        if self._own is not None:
            return self._own
        if self.name == "tpe":
            return optuna.samplers.TPESampler(seed=0, n_startup_trials=0)
        # A round is a generation. Without source trials it would ignore all that came before.
        shared = optuna.search_space.intersection_search_space(trials)
        categorical = optuna.distributions.CategoricalDistribution
        moved = {k: d for k, d in shared.items() if not (isinstance(d, categorical) or d.single())}
        sources = [
            optuna.trial.create_trial(
                params={key: trial.params[key] for key in moved},
                distributions=moved,
                value=trial.value,
            )
            for trial in trials
        ]
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            return optuna.samplers.CmaEsSampler(
                seed=0,
                popsize=max(size, 4),
                source_trials=sources * -(-_LEAST_WARM_START // len(sources)),
                warn_independent_sampling=False,
            )
