"""A run as an Optuna study, for Optuna's plots and dashboard."""

from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from gridtrain.analysis.axes import config_axes, distinct, having, is_number
from gridtrain.errors import InputError, suggest
from gridtrain.grid.ids import describe
from gridtrain.grid.space import label
from gridtrain.search.aggregate import aggregate
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.sampling.samplers import quiet_optuna
from gridtrain.store.view import RunView


@quiet_optuna()
def to_study(
    view: RunView, configs: RankedConfigs, storage: Any, name: str | None, /, **settings: Any
) -> optuna.Study:
    """A trial for each config that has these settings, in the order in which they were drawn."""
    ranks = _matching(view, configs, settings)
    direction = (
        StudyDirection.MINIMIZE if configs.ranking.column_sign > 0 else StudyDirection.MAXIMIZE
    )
    try:
        study = optuna.create_study(storage=storage, study_name=name, direction=direction)
    except optuna.exceptions.DuplicatedStudyError:
        raise InputError(f"name={name}: the storage has such a study. Choose another.") from None
    study.set_user_attr("rank_by", configs.ranking.column)
    axes = {axis: _distribution(view, axis) for axis in config_axes(view) if axis not in settings}
    study.add_trials(_trial(configs, rank, axes) for rank in ranks)
    return study


def _matching(view: RunView, configs: RankedConfigs, settings: dict[str, Any]) -> list[int]:
    """The ranks of the configs that have these values, in the grid's order."""
    axes = config_axes(view)
    for key in settings:
        if key not in axes:
            raise InputError(f"to_optuna(): configs do not differ in {key!r}. {suggest(key, axes)}")
    ranks = configs.rank_of_member[having(view.grid.table, settings)].tolist()
    if settings and not ranks:
        raise InputError(
            f"no config has {describe(settings, list(settings))}. See results.summary."
        )
    return list(dict.fromkeys(ranks))


def _distribution(view: RunView, axis: str) -> BaseDistribution:
    """Optuna's description of an axis: a range if its values are numbers, and else choices."""
    values = distinct(view.grid.table.column(axis))
    span = view.info["intervals"].get(axis)
    if not (values and all(map(is_number, values))):
        choices = list(dict.fromkeys(label([value]) for value in values))
        return CategoricalDistribution(choices or [None])
    ends = [*values, span["low"], span["high"]] if span else values
    low, high = min(ends), max(ends)
    log = low > 0 and (span["log"] if span else high >= 100 * low)
    kind = IntDistribution if all(isinstance(end, int) for end in ends) else FloatDistribution
    return kind(low, high, log=log)


def _trial(configs: RankedConfigs, rank: int, axes: dict[str, BaseDistribution]) -> FrozenTrial:
    """A config as a trial. Only a complete one has a value, as only its score can be compared."""
    config = configs[rank]
    if config.complete:
        state = TrialState.COMPLETE
    elif config.status in ("failed", "pending"):
        state = TrialState.FAIL
    else:
        state = TrialState.PRUNED
    history = config.progress.history.take(~configs.left_out[configs.rows(rank)])
    steps, places = np.unique(history.steps, return_inverse=True)
    values = history.column(configs.ranking.metric)
    curve = aggregate(values, places, configs.ranking.aggregate)
    is_whole = np.bincount(places, ~np.isnan(values)) == configs.counted[rank]
    params = {axis: label([config.settings[axis]]) for axis in axes if axis in config.settings}
    return optuna.trial.create_trial(
        state=state,
        value=config.score if config.complete else None,
        params=params,
        distributions={axis: axes[axis] for axis in params},
        intermediate_values=dict(
            zip(steps[is_whole].tolist(), curve[is_whole].tolist(), strict=True)
        ),
        user_attrs={
            "config": config.config,
            "status": "diverged" if config.diverged else config.status,
            "members": config.progress.table.id.tolist(),
        },
    )
