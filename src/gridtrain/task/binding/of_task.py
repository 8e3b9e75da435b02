"""The binding of a `Task`: which setting goes to its model, optimizer, loss and data."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import optax

from gridtrain.data import splits
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.grid import rules
from gridtrain.grid.config_keys import CONFIG
from gridtrain.grid.keys import MEMBER_KEYS, PARTS, TASK_KEYS
from gridtrain.grid.table import MemberTable
from gridtrain.task import metrics
from gridtrain.task.binder import BoundFunction, route_all
from gridtrain.task.binding import catalog
from gridtrain.task.binding.base import Binding
from gridtrain.task.binding.datasets import DataBinding
from gridtrain.task.blame import blaming
from gridtrain.task.import_paths import locate
from gridtrain.task.member import MemberSettings
from gridtrain.task.models.base import OUTPUT_ARGUMENTS, SUPPLIED
from gridtrain.task.models.starting import WeightsFunction
from gridtrain.task.optimization import optax_names, schedules
from gridtrain.task.optimization.optax_names import RATE_ARGUMENTS, is_from_optax
from gridtrain.task.program import BoundProgram
from gridtrain.task.reuse import Reuse
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.task import Task
from gridtrain.task.training.own_objective import ObjectiveFunction
from gridtrain.task.training.program import Training
from gridtrain.task.training.trainee import Components

_DEFAULT_PARTS = {"model": "mlp", "optimizer": "adamw", "data": "digits"}
_SHARED = ("lr", "weight_decay", "steps", "batch_size", "ignore_label")
"""gridtrain's keys that the model, the optimizer and the objective may take too."""


def model_factory(choice: Any) -> BoundFunction:
    """The unrouted factory of a model."""
    return BoundFunction(
        "model", catalog.resolve("model", choice), supplied=SUPPLIED, shares=_SHARED
    )


class TaskBinding(Binding):
    """Binds a grid's keys to a task's model, optimizer, loss, metrics, data and weights."""

    always_traced = ("lr", "weight_decay")

    def __init__(
        self, task: Task, settings: Mapping[str, Any], loaded: dict[Any, Prepared]
    ) -> None:
        chosen = {part: getattr(task, part) for part in PARTS}
        chosen |= {part: settings[part] for part in PARTS if settings.get(part) is not None}
        self._objective = _objective(task, chosen["loss"], settings.keys())
        has_data = any(
            each is not None for each in (chosen["data"], task.train, task.val, task.test)
        )
        self.has_batches = self._objective is None or self._objective.takes_batch
        if has_data and not self.has_batches:
            raise InputError(
                "the objective has no argument for a batch, so the data would not be used. Make "
                "its first two arguments (model, batch)."
            )
        if not has_data:
            chosen["data"] = _DEFAULT_PARTS["data"] if self.has_batches else _no_data
        self.filled = {"seed": 0, "batch_size": MEMBER_KEYS["batch_size"].default}
        self.filled |= {part: name for part, name in chosen.items() if isinstance(name, str)}
        keys = {*settings, *self.filled, "steps"}

        self._model = model_factory(chosen["model"])
        self._optimizer = self._optimizer_factory(chosen["optimizer"], keys)
        self._scores = _scores(task, chosen["loss"], settings)
        self._loss_by_data = chosen["loss"] is None
        data = DataBinding(task, chosen["data"], keys, loaded, self._objective is not None)
        self.load_data, self._freeze, self._weights = data, task.freeze, None
        on_host = list(data.functions)
        if chosen["weights"] is not None:
            function = catalog.resolve("weights", chosen["weights"])
            self._weights = WeightsFunction("weights", function, shares=("seed",))
            on_host.append(self._weights)
        self.functions = [self._model, self._optimizer, *self._scores.values(), *on_host]
        if self._objective:
            self.functions.append(self._objective)

        self._route_rates(keys)
        taken = {*data.splitter.routes.values()}
        if "positive" not in data.functions[0].parameters:
            taken.add("data.positive")
        route_all(self.functions, {*keys, *self.filled} - taken)
        delegated = {*self._claimed, "lr"} | (set() if self._l2 else {"weight_decay"})
        delegated |= {"data.positive"} - taken
        self.own_keys = {*MEMBER_KEYS, *TASK_KEYS, *self._scores} - delegated
        self.check_functions()
        self.functions.append(data.splitter)
        self.on_host = [*on_host, data.splitter]

    def _optimizer_factory(self, choice: Any, keys: set[str]) -> BoundFunction:
        function = catalog.resolve("optimizer", choice)
        if function is optax.noisy_sgd and not keys & {"optimizer.key", "optimizer.seed"}:
            function = functools.partial(function, key=0)
        self._from_optax = is_from_optax(function)
        factory = BoundFunction("optimizer", function)
        # A factory that cannot do without one of these has its own idea of what it means.
        self._claimed = tuple(key for key in ("clip_norm", "schedule") if factory.requires(key))
        return BoundFunction("optimizer", function, shares=(*_SHARED, *self._claimed))

    def _route_rates(self, keys: set[str]) -> None:
        """Gives `lr` and `weight_decay` to the optimizer, under whatever names it has for them."""
        optimizer = self._optimizer
        arguments = {"lr": RATE_ARGUMENTS, "weight_decay": ("weight_decay",)}
        implied = {}
        for key, names in arguments.items():
            name = next((name for name in names if name in optimizer.parameters), None)
            if name is None and optimizer.open and key in keys:
                name = key
            if name is None or (name != key and name in keys):
                continue
            implied[name] = key
            has_default = name in optimizer.parameters and not optimizer.requires(name)
            preset = name in getattr(optimizer.function, "keywords", ())
            own = preset or (has_default and not self._from_optax)
            self.filled[key] = (
                optimizer.parameters[name].default if own else MEMBER_KEYS[key].default
            )
        self._l2 = self._from_optax and "weight_decay" not in implied
        if self._l2:
            self.filled["weight_decay"] = 0.0
        optimizer.routes |= implied

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        rates = {key: self.filled[key] for key in ("lr", "weight_decay") if key in self.filled}
        return super().defaults | dict.fromkeys(TASK_KEYS) | _DEFAULT_PARTS | rates

    def check(self, key: str, value: Any) -> Any:
        if key == "freeze":
            patterns = [value] if isinstance(value, str) else value or ()
            return tuple(rules.text(key, pattern) for pattern in patterns) or None
        if key in PARTS and value is None:
            return self.filled.get(key)
        rule = None if key in MEMBER_KEYS else self._built_in_rule(key)
        return rule(key, value) if rule else super().check(key, value)

    def _built_in_rule(self, key: str) -> rules.Rule | None:
        """The rule of the first built-in function that takes this setting and has one for it."""
        found = (
            catalog.rule_for(function.function, argument)
            for function in self.functions
            for argument, source in function.routes.items()
            if source == key
        )
        return next(filter(None, found), None)

    def can_trace(self, key: str) -> bool:
        is_own = key in self.own_keys and key in MEMBER_KEYS and MEMBER_KEYS[key].traceable
        return super().can_trace(key) or (is_own and not self.is_read_on_host(key))

    def can_lift(self, key: str) -> bool:
        can_lift = key == schedules.WARMUP or (super().can_lift(key) and key != "ignore_label")
        return can_lift and not self._is_scored_on_host(key)

    def is_users_alone(self, key: str) -> bool:
        return super().is_users_alone(key) and not self._is_scored_on_host(key)

    def _is_scored_on_host(self, key: str) -> bool:
        return any(score.on_host and score.takes(key) for score in self._scores.values())

    def reaches_user_code(self, keys: Iterable[str]) -> bool:
        users = [each for each in self.functions if not catalog.is_built_in(each.function)]
        return any(function.takes(key) for key in keys for function in users)

    def run_on_host(self, settings: Mapping[str, Any]) -> None:
        super().run_on_host(settings)
        if self._weights and CONFIG in self._weights.routes:
            with blaming(self._weights.name):
                self._weights.load(settings)

    def own(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        own = super().own(settings)
        return own | {"freeze": own.get("freeze") or self.check("freeze", self._freeze) or ()}

    def notes(self, members: MemberTable) -> Iterator[str]:
        def values(key: str) -> list[Any]:
            return members.column(key).values

        yield from optax_names.notes(self._optimizer.function, values)
        decays = any(name in values("schedule") for name in ("cosine", "linear"))
        if any(values("schedule.floor")) and not decays:
            yield "note: schedule.floor has no effect on a constant rate. Set schedule=cosine."

    def depends_on_length(self, settings: Mapping[str, Any]) -> bool:
        decays = "schedule" in self.own_keys and settings.get("schedule", "constant") != "constant"
        return decays or super().depends_on_length(settings)

    def check_axis(self, key: str, settings: Mapping[str, Any]) -> None:
        if key in ("batch_size", "batch_order") and not (self.has_batches or key in self.routed):
            raise InputError(f"{key} has no effect: the objective takes no batch. Drop the axis.")
        super().check_axis(key, settings)

    def steps_in(self, settings: Mapping[str, Any]) -> int:
        if not self.has_batches:
            raise InputError("epochs needs data, and the objective takes no batch. Set steps.")
        return super().steps_in(settings)

    def program(self, settings: MemberSettings, reuse: Reuse) -> BoundProgram:
        data = self.data(settings.static)
        scores = {key.removeprefix("metrics."): score for key, score in self._scores.items()}
        if self._objective:
            _check_outputs_known(self._model, data)
        elif self._loss_by_data and not data.has_labels:
            keys = scores["loss"].routes.values()
            if keys:
                raise InputError(f"{min(keys)} needs class labels, and the data has none.")
            scores["loss"] = ScoreFunction("loss", metrics.mse, ())
        parts = Components(
            self._model,
            self._optimizer,
            self._objective,
            scores,
            data,
            self._weights,
            l2=self._l2,
            is_loss_given=bool(self._objective) or not self._loss_by_data,
        )
        return Training(parts, settings, self.own(settings.static), reuse).program()


def _objective(task: Task, loss: Any, keys: Collection[str]) -> ObjectiveFunction | None:
    if task.objective is None:
        return None
    if loss is not None:
        raise InputError("the task has both an objective and a loss. Keep one of them.")
    is_path = isinstance(task.objective, str)
    function = locate(task.objective, "objective") if is_path else task.objective
    return ObjectiveFunction(function, {*keys, *_SHARED}, _SHARED)


def _no_data() -> dict[str, Any]:
    """One row in each split, which an objective that takes no batch never sees."""
    return dict.fromkeys(("train", "val"), np.zeros(1, np.float32))


def _check_outputs_known(model: BoundFunction, data: Prepared) -> None:
    for name in OUTPUT_ARGUMENTS:
        is_needed = model.requires(name) and name not in model.routes
        if is_needed and not splits.is_pair(data.example[0]):
            raise InputError(
                f"{model.name} needs {name!r}, which batches without targets do not tell. Set "
                f"model.{name}."
            )


def _scores(task: Task, loss: Any, settings: Mapping[str, Any]) -> dict[str, ScoreFunction]:
    given = [task.metrics] if isinstance(task.metrics, str) else task.metrics or {}
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        given = {name.rpartition(".")[2]: name for name in given}
    if not isinstance(given, Mapping):
        raise InputError(
            "metrics must be a dict of names to functions, as in {'f1': f1}, or a list of names."
        )
    chosen = {f"metrics.{name}": metric for name, metric in given.items()}
    chosen |= {k: v for k, v in settings.items() if k.rpartition(".")[0] == "metrics"}
    if "metrics.loss" in chosen:
        raise InputError("a metric cannot be named loss, as the loss is. Choose another name.")
    if task.objective is None:
        chosen = {"loss": "cross_entropy" if loss is None else loss} | chosen
    return {
        part: ScoreFunction(part, catalog.resolve(part, function), settings.keys())
        for part, function in chosen.items()
        if function is not None
    }
