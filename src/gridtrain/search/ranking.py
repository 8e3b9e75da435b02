"""What "better" means in a run."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gridtrain.errors import InputError, suggest
from gridtrain.grid.keys import REPLICATES
from gridtrain.grid.options import Options
from gridtrain.grid.table import MemberTable
from gridtrain.search import roles
from gridtrain.search.aggregate import aggregate
from gridtrain.search.area import curve_mean
from gridtrain.search.direction import sign_by_name, sign_when_stored
from gridtrain.store.view import Progress, RunView

STEPS_TO_TARGET = "steps_to_target"
_OF_TEST = re.compile(r"(^|/)test[_/]")
_NAMED = re.compile(r"(?:train|val)_(accuracy|auc|f1|r2|rmse|perplexity)")


@dataclass(frozen=True)
class Target:
    """A value of a metric that members race to reach."""

    metric: str
    value: float
    sign: int


@dataclass(frozen=True)
class Ranking:
    """The result column that a run is ranked by."""

    column: str
    metric: str
    """The evaluated metric behind the column."""
    sign: int
    """+1 if `metric` is better lower, -1 if higher."""
    at_best: bool = False
    target: Target | None = None
    aggregate: str = "mean"
    """How the values of a config's members become its score."""
    compare: tuple[str, ...] = ()
    """The axes that the study is about. The configs that share their values are an arm."""
    replicates: tuple[str, ...] = ()
    """The axes to average over, besides `seed` and `data.fold`."""
    axes: tuple[str, ...] = ()
    """All of the run's."""
    at_mean: bool = False
    """Whether `column` is the mean of the metric's curve."""
    whole_runs: bool = False
    """Whether a member is one call of a function, which has weights only at its end."""

    overlap: float | None = None
    """The validation rows for each training row, where the number of folds does not tell that."""

    until: int | None = None
    """The step at which members are scored, if some have not got as far as others."""

    @classmethod
    def of(
        cls,
        options: Options,
        metrics: Sequence[str],
        axes: Sequence[str] = (),
        sign_of: Callable[[str], int | None] = sign_by_name,
    ) -> "Ranking":
        """Checks the ranking keys against the metrics that the task reports, and the run's axes."""
        roles.check_names("compare", options.compare, axes)
        roles.check_names("replicates", options.replicates, axes)
        if options.target_metric is not None:
            _check_metric("target.metric", options.target_metric, metrics)
        column = options.rank_by or _default_metric(metrics)
        if column == STEPS_TO_TARGET:
            if options.target_metric is None:
                raise InputError(
                    "rank_by=steps_to_target needs a target, as in "
                    "target.metric=val_accuracy target.value=0.95."
                )
            metric, at = options.target_metric, "last"
        else:
            named_best = column not in metrics and column.removeprefix("best_") in metrics
            metric = column.removeprefix("best_") if named_best else column
            _check_metric("rank_by", metric, metrics)
            at = "best" if named_best else options.rank_at or "last"
            column = metric if at == "last" else f"{at}_{metric}"
            if at != "last" and column in metrics:
                column = f"curve_{column}"

        named = sign_of(metric)
        sign = {"min": 1, "max": -1}.get(options.rank_direction, named)
        if column == STEPS_TO_TARGET and sign == 1 and named:
            sign = named  # here `min` speaks of the steps, which are always better fewer
        if sign is None and not options.rank_by and len(metrics) > 1:
            raise InputError(
                f"the run reports {', '.join(metrics)}. Choose one with rank_by=, and add "
                "rank_direction=min or rank_direction=max unless its name settles that."
            )
        if sign is None:
            raise InputError(
                f"rank_by={column}: the name {metric!r} does not say whether lower or higher is "
                "better. Add rank_direction=min or rank_direction=max."
            )
        target = _target(options, metric, sign, sign_of)
        study = options.aggregate, options.compare, options.replicates, tuple(axes)
        return cls(column, metric, sign, at == "best", target, *study, at_mean=at == "mean")

    @classmethod
    def of_view(cls, view: RunView) -> "Ranking":
        """The ranking of a stored run, which has no metrics yet if nothing could be built."""
        options = Options.from_keys(view.info["options"], view.axes)
        if not view.metrics:
            name = options.rank_by or "val_loss"
            return cls(name, name, 1)
        is_new = {"rank_by", "rank_direction", "target.metric"} & {*view.info.get("overrides", ())}
        sign_of = sign_by_name if is_new else sign_when_stored
        ranking = cls.of(options, view.metrics, view.axes, sign_of)
        if {"compare", "replicates"} & {*view.info.get("overrides", ())}:  # given after the run
            ranking.check(view.grid.table, view.info["intervals"])
        return replace(ranking, whole_runs=view.info["whole_runs"], overlap=view.info["overlap"])

    def check(self, members: MemberTable, intervals: Collection[str] = ()) -> None:
        """Refuses a `compare` or `replicates` that these members cannot answer."""
        roles.check_compared(members, self.compare, intervals)
        if self.replicates:
            roles.check_replicates(members, self.replicates, self.axes)

    def check_is_curve(self, options: Options, unproved_curves: Collection[str]) -> None:
        """Refuses to take the last entry of what may be a sample, unless `rank_at` says to."""
        if self.column in unproved_curves and not options.rank_at:
            raise InputError(
                f"{self.column} has several entries, and no loop wrote them in turn, so they may "
                "be a sample, such as one for each episode. Rank on their mean with rank_at=mean, "
                "or on the last with rank_at=last. Or return the one number that counts."
            )

    @property
    def averaged(self) -> tuple[str, ...]:
        """The keys in which the members of one config differ."""
        return (*REPLICATES, *self.replicates)

    def configs(self, table: MemberTable) -> np.ndarray:
        """[members]: each one's config id. It is `table.config` unless `replicates` is set."""
        if not self.replicates:
            return table.config
        return roles.ids(table, {*self.axes} - {*self.averaged})

    def arms(self, table: MemberTable) -> np.ndarray:
        """[members]: each one's arm, from 0 in order of first appearance. 0 without `compare`."""
        return roles.numbered(table, self.compare)

    def config_scores(self, scores: np.ndarray, configs: np.ndarray) -> np.ndarray:
        """[configs]: the aggregate of members' `scores`. Lower is better, and +inf is no result.

        Args:
            configs: [members]: each one's config, numbered from 0.
        """
        return aggregate(scores, configs, self.aggregate)

    @property
    def column_sign(self) -> int:
        """+1 if `column` is better lower, -1 if higher."""
        return 1 if self.column == STEPS_TO_TARGET else self.sign

    def reached(self, values: np.ndarray) -> np.ndarray:
        """Which values of the target's metric meet the target. None do if there is no target."""
        values = np.asarray(values)
        if self.target is None:
            return np.zeros(values.shape, bool)
        sign, goal = self.target.sign, self.target.value
        # An accuracy of 19/20 must reach 0.95, though it was computed in float32.
        with np.errstate(over="ignore"):
            single = np.float32(goal)
        is_rounded = values.dtype == np.float32 or float(str(single)) == goal
        met = (sign * values.astype(float) <= sign * goal) | (is_rounded & (values == single))
        return np.isfinite(values) & met

    def scores(self, progress: Progress, until: np.ndarray | None = None) -> np.ndarray:
        """[members]: lower is better, and +inf is no result.

        Args:
            until: [members]: score each one as it stood at this step.
        """
        progress = self._cut(progress)
        history, diverged = progress.history, progress.diverged
        if until is not None:
            history, diverged = history.until(until), diverged & (progress.step <= until)
        if self.target and self.column == STEPS_TO_TARGET:
            scores = history.first_step(self.reached(history.column(self.metric)))
            if until is not None:
                # Not there yet: after all that are, nearest first, and finite so seeds average.
                gap = abs(history.last(self.metric).astype(float) - self.target.value)
                nearness = gap / (gap + (abs(self.target.value) or 1))
                scores = np.where(np.isnan(scores), (until + 1) * (1 + nearness), scores)
        elif self.at_mean:
            scores = self.sign * curve_mean(progress, self.metric, until)
        elif self.at_best:
            scores = self.sign * history.best(self.metric, self.sign)[0]
        else:
            scores = self.sign * history.last(self.metric)
        return np.where(diverged | np.isnan(scores), np.inf, scores.astype(float))

    def _cut(self, progress: Progress) -> Progress:
        if self.until is None:
            return progress
        return replace(progress, history=progress.history.until(self.until))

    @property
    def reports_best(self) -> bool:
        """Whether every metric is reported at the evaluation where `metric` was best."""
        return self.at_best and not self.whole_runs

    def best_steps(self, progress: Progress) -> np.ndarray:
        """[members]: the step of each one's best evaluation, or its last step if none is best."""
        steps = progress.history.best(self.metric, self.sign)[1]
        return np.where(np.isnan(steps), progress.step, steps).astype(np.int64)

    def columns(self, progress: Progress) -> dict[str, np.ndarray]:
        """The measured columns of results.csv, each of shape [members]. NaN is no value."""
        progress = self._cut(progress)
        history, diverged = progress.history, progress.diverged
        if self.reports_best:
            steps = self.best_steps(progress)
            columns = {name: history.at(name, steps) for name in history.metrics}
        else:
            columns = {name: history.last(name) for name in history.metrics}
        columns = {name: np.where(diverged, np.nan, value) for name, value in columns.items()}
        for name in history.metrics:
            sign = self.sign if name == self.metric else sign_by_name(name)
            # Another metric's best would be a score of other weights than the rest of the row.
            is_shown = name == self.metric or (name.startswith("val_") and not self.reports_best)
            if sign and is_shown:
                column = self.column if self.at_best and name == self.metric else f"best_{name}"
                value, step = history.best(name, sign)
                columns.setdefault(column, value)
                columns.setdefault(f"{column}_step", step)
        if self.at_mean:
            columns[self.column] = np.where(diverged, np.nan, curve_mean(progress, self.metric))
        if self.target is not None:
            hits = self.reached(history.column(self.target.metric))
            columns[STEPS_TO_TARGET] = history.first_step(hits)
        return columns


def _default_metric(metrics: Sequence[str]) -> str:
    for name in ("val_loss", "train_loss", *metrics):
        if name in metrics and not _OF_TEST.search(name):
            return name
    raise InputError("there is nothing to rank by. Report a metric that is not named test_*.")


def check_default_metric(metric: str, unread: Sequence[str]) -> None:
    """Refuses a metric that was chosen by its place, over an array that may be the real result."""
    results = [name for name in unread if sign_by_name(name) and not _OF_TEST.search(name)]
    if results and not metric.startswith("val_"):
        raise InputError(
            f"{results[0]} is not a number or a 1-d curve in the function's output, so "
            f"the run would be ranked by {metric}. Return it averaged over its other axes, "
            f"or set rank_by={metric}."
        )


def _check_metric(key: str, metric: str, metrics: Sequence[str]) -> None:
    if metric.removeprefix("best_").startswith("test_"):
        raise InputError(
            f"{key}={metric}: the test set is reported, and never used to choose. "
            f"Use a validation metric, such as {metric.replace('test_', 'val_', 1)}."
        )
    if metric not in metrics:
        choices = [name for name in metrics if not name.startswith("test_")]
        if key == "rank_by":
            choices += [*(f"best_{name}" for name in choices), STEPS_TO_TARGET]
        fix = suggest(metric, choices)
        plain, named = metric.removeprefix("mean_"), _NAMED.fullmatch(metric)
        if key == "rank_by" and plain in choices:
            fix = f"For the mean of a curve, write rank_by={plain} rank_at=mean."
        elif metric.startswith("val_") and not any(m.startswith("val_") for m in metrics):
            fix = "It has no validation rows. To train on those too, keep them and add refit=true."
        elif named:
            fix += f" Or add it: metrics.{named[1]}={named[1]} on the command line, or "
            fix += f"metrics={ {named[1]: named[1]} } in a Task."
        raise InputError(f"{key}={metric}: this run has no such result. {fix}")


def _target(
    options: Options, ranked_metric: str, ranked_sign: int, sign_of: Callable[[str], int | None]
) -> Target | None:
    metric, value = options.target_metric, options.target_value
    if metric is None or value is None:
        return None
    sign = ranked_sign if metric == ranked_metric else sign_of(metric)
    if sign is None:
        raise InputError(
            f"target.metric={metric}: the name does not say whether the target is reached from "
            f"above or below. Add rank_by={metric} and rank_direction=min or max."
        )
    return Target(metric, value, sign)
