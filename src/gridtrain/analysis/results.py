"""What a run returns."""

from __future__ import annotations

import functools
import io
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gridtrain.analysis import tables
from gridtrain.analysis.axes import config_axes, having
from gridtrain.analysis.schedule import optax_schedules, schedule_columns
from gridtrain.analysis.standing import standing
from gridtrain.analysis.verdict import Verdict, verdict
from gridtrain.errors import InputError
from gridtrain.grid import rules
from gridtrain.grid.closures import full_name, told_apart
from gridtrain.grid.config_keys import CONFIG, SEED
from gridtrain.grid.ids import is_json, to_hashable, to_json
from gridtrain.grid.keys import ORDER
from gridtrain.grid.table import Column, MemberTable
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs
from gridtrain.search.ranking import Ranking
from gridtrain.search.sampling.samplers import require
from gridtrain.search.winners import of_winners
from gridtrain.store.checkpoint import BEST, BEST_STEP
from gridtrain.store.directory import read_program
from gridtrain.store.info import read_info
from gridtrain.store.save import Arrays
from gridtrain.store.saves import Saves
from gridtrain.store.view import MemberView, RunView

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from gridtrain.analysis.ensemble import Ensemble
    from gridtrain.analysis.trained import Trained
    from gridtrain.task.task import AnyTask

_ANY_STEP = 2**62


class Results:
    """A run's tables, its verdict and its trained members. `gt.run` and `gt.open` return one.

    A member is one training. A config is the members that differ only in seed, fold or
    `replicates`, and configs are what is ranked. The tables are pandas DataFrames.

    Attributes:
        path: The run's folder.

    Examples:
        >>> import numpy as np
        >>> import gridtrain as gt
        >>> x = np.linspace(-1, 1, 32, dtype=np.float32)[:, None]
        >>> task = gt.Task(train=(x, (x[:, 0] > 0).astype(int)))
        >>> results = gt.run(task, gt.Grid(lr=[1e-5, 0.1], seed=[0, 1]), steps=20, quiet=True)
        >>> len(results.members), len(results.summary)
        (4, 2)
        >>> results.best_config
        {'lr': 0.1}
        >>> results.load(results.best).classify([[-0.9], [0.9]]).tolist()
        [0, 1]
    """

    def __init__(
        self,
        path: Path,
        view: RunView,
        *,
        task: AnyTask | None = None,
        objects: Mapping[tuple[str, str], Any] | None = None,
        trusted: bool = False,
        keep_alive: object = None,
    ) -> None:
        """Wraps a stored run. Users call `gt.open` instead.

        Args:
            path: The run's folder.
            view: What was read from it.
            task: The task that was trained, which builds a member's model for `predict`.
            objects: The functions and classes that are stored by name, under their key and name.
            trusted: Whether the settings came from this process, and so may name code to import.
            keep_alive: An object whose deletion would remove a temporary folder.
        """
        self.path, self.view = path, view
        self._task, self._objects, self._trusted = task, objects or {}, trusted
        self._keep_alive = keep_alive
        self._stored = view.info.get("stored_names", {})

    @functools.cached_property
    def members(self) -> pd.DataFrame:
        """A row per member with its settings, status and scores, as in results.csv."""
        return tables.to_frame(tables.member_columns(self.view))

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """A row per config, best first, with its metrics over seeds, as in summary.csv."""
        return tables.to_frame(tables.summary_columns(self.view))

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        """A row per evaluation with its member, step and metrics, as in history.csv."""
        return tables.to_frame(tables.history_columns(self.view))

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """`history` with a column for each axis, ready for seaborn's `lineplot`."""
        history, columns = self.view.grid.history, tables.history_columns(self.view)
        axes: tables.Columns = {}
        for axis in self.view.axes:
            column = self.view.grid.table.column(axis)
            axes[axis] = Column(column.values, column.codes[history.owners])
        member: tables.Columns = {"member": columns["member"]}
        return tables.to_frame(member | tables.renamed(axes, "axis", columns) | columns)

    @functools.cached_property
    def comparison(self) -> pd.DataFrame | None:
        """A row per value of `compare`, best first, as in comparison.csv. None without that key."""
        comparison = self.verdict.comparison
        if comparison is None:
            return None
        return tables.to_frame(tables.comparison_columns(self.view, comparison))

    @functools.cached_property
    def schedule(self) -> pd.DataFrame:
        """Under `search=pbt`, a row for each member's start and each copy, as in schedule.csv."""
        return tables.to_frame(schedule_columns(self.view))

    @functools.cached_property
    def verdict(self) -> Verdict:
        """Which settings to use, and how far to trust that. It prints as a few sentences."""
        return verdict(self.view, self._configs)

    @functools.cached_property
    def _configs(self) -> RankedConfigs:
        return standing(of_winners(self.view))

    @property
    def best(self) -> str:
        """The id of the best member of the config that is best on average."""
        best = self._top(1)[0]
        scores = self._configs.ranking.column_sign * np.array(best.values)
        return best.progress.table.id[np.nanargmin(scores)]

    @property
    def best_config(self) -> dict[str, Any]:
        """The best config's value of each axis, without seeds, folds and `replicates`.

        Under `search=pbt`, these are the values that the winner ended with.
        """
        members = self._top(1)[0].progress
        settings = self._values(members.member(int(np.argmax(members.table.id == self.best))))
        return {key: settings[key] for key in config_axes(self.view) if key in settings}

    def _top(self, count: int) -> list[RankedConfig]:
        top = [self._configs[rank] for rank in np.flatnonzero(self._configs.has_result)[:count]]
        if not top:
            raise InputError("no member has a result, so none is best. See results.members.")
        return top

    def load(self, member: Any, at: Literal["last", "best"] | None = None) -> Trained:
        """Loads one member's stored weights.

        Args:
            member: Its id, such as `results.best`, or its row of `members`.
            at: `"last"` for its last step, or `"best"` for its best evaluation. By default, the
                one that it was ranked on, which its scores in the tables are of.

        Returns:
            The trained member, with its `settings`, `step` and weights. For a `Task`, it also has
            `predict` and `classify`.

        Raises:
            InputError: If the run has no such member, or did not keep those weights.

        Examples:
            >>> import gridtrain as gt
            >>> descent = gt.Program(lambda: 1.0, lambda w, lr: w - lr * w, lambda w: {"loss": w})
            >>> results = gt.run(descent, gt.Grid(lr=[0.1, 0.5]), steps=2, quiet=True)
            >>> member = results.load(results.best)
            >>> member.settings["lr"], member.step, float(member.state)
            (0.5, 2, 0.25)
        """
        return self._load([self._find(member)], at)[0]

    @property
    def refit(self) -> Trained:
        """Under `refit=true`, the best config as it was trained on the validation rows too."""
        if self.view.refit is None or self.view.refit.status[0] != "done":
            status = "has no" if self.view.refit is None else f"has a {self.view.refit.status[0]}"
            raise InputError(f"this run {status} refit. Run it with refit=true and the same out.")
        return self._load([self.view.refit.member(0)], "last")[0]

    def ensemble(self, member: Any = None, *, top: int | None = None, **settings: Any) -> Ensemble:
        """Loads several members as one model. By default, they are the best config's seeds.

        Give at most one of the arguments. `Ensemble` has an example of predicting.

        Args:
            member: An id or a row of `members`. Takes all the seeds of its config.
            top: Takes all the seeds of this many best configs.
            **settings: Takes the members that have these values, as in `lr=0.1`.

        Returns:
            An `Ensemble` of those members, without any that diverged, failed or are unfinished.
        """
        from gridtrain.analysis.ensemble import Ensemble

        if (member is not None) + (top is not None) + bool(settings) > 1:
            raise InputError("give an ensemble a member, top or settings, and only one of them.")
        grid = self.view.grid
        if member is not None:
            configs = self._configs.ranking.configs(grid.table)
            own = configs[grid.table.config == self._find(member).config]
            chosen = [grid.member(row) for row in np.flatnonzero(np.isin(configs, own)).tolist()]
        elif settings:
            rows = np.flatnonzero(having(grid.table, settings))
            chosen = [grid.member(row) for row in rows.tolist()]
        else:
            best = self._top(1 if top is None else rules.whole(1)("top", top))
            chosen = [each for config in best for each in config.members]
        chosen = [each for each in chosen if each.status in ("done", "stopped")]
        if not chosen:
            raise InputError(f"no trained member has {member or settings}. See results.members.")
        return Ensemble(self._load(chosen, None))

    def to_optuna(
        self, storage: Any = None, name: str | None = None, **settings: Any
    ) -> optuna.Study:
        """Converts the run to an Optuna study, for Optuna's plots and dashboard.

        Args:
            storage: Where Optuna keeps it, such as `sqlite:///study.db`. By default, in memory.
            name: Its name there.
            **settings: Keeps only the configs with these values, such as one compared value.

        Returns:
            A study with a trial for each config. Only those that finished have a value.

        Examples:
            >>> import gridtrain as gt
            >>> descent = gt.Program(lambda: 1.0, lambda w, lr: w - lr * w, lambda w: {"loss": w})
            >>> results = gt.run(descent, gt.Grid(lr=[0.1, 0.5]), steps=2, quiet=True)
            >>> results.to_optuna().best_params
            {'lr': 0.5}
        """
        if self.view.lineage:
            raise InputError("a population's members are not trials. Use results.schedule.")
        require("to_optuna()", "optuna")
        from gridtrain.analysis.study import to_study

        return to_study(self.view, self._configs, storage, name, **settings)

    def to_optax(self, member: Any = None) -> dict[str, Callable[[Any], Any]]:
        """Under `search=pbt`, gives the values that a member trained with, to replay in Optax.

        Args:
            member: An id or a row of `members`. By default, the best. Its values are followed
                back to step 0 through the members that it was copied from.

        Returns:
            For each setting that a copy carries, a schedule: a function from the number of steps
            taken to the value, as in `optax.sgd(results.to_optax()["lr"])`.
        """
        return optax_schedules(self.view, self.best if member is None else self._find(member).id)

    def _find(self, member: Any) -> MemberView:
        id_ = member if isinstance(member, str) else getattr(member, "member", None)
        for part in (self.view.grid, self.view.confirming):
            if isinstance(id_, str) and id_ in part.table.id:
                return part.member(int(np.argmax(part.table.id == id_)))
        raise InputError(
            f"{member!r} is not a member of this run. Pass results.best, or an id or a row from "
            "results.members."
        )

    def _values(self, member: MemberView) -> dict[str, Any]:
        return {
            key: self._objects.get((self._stored.get(key, key), str(value)), to_hashable(value))
            for key, value in member.settings.items()
        }

    def _load(self, members: list[MemberView], at: str | None) -> list[Trained]:
        from gridtrain.analysis.trained import Trained, TrainedWith
        from gridtrain.store import shared

        ranking, saves = Ranking.of_view(self.view), Saves(self.path)
        at = rules.one_of("last", "best")("at", at or ("best" if ranking.at_best else "last"))
        ids, loaded = [member.id for member in members], []
        self._check_not_overwritten()
        for member, has_state in zip(members, saves.has_state(ids), strict=True):
            if not has_state:
                keep = (read_info(self.path) or self.view.info)["options"]["keep"]
                why = f"the run had keep={keep}" if member.steps else f"it is {member.status}"
                raise InputError(f"{member.id} has no stored weights: {why}.")
        stored = saves.progress(MemberTable.of({}, ids, ids, 0), self.view.metrics)
        # One that was still training is loaded as it is now, and any other as the tables have it.
        shown = [m.steps if m.status != "pending" else _ANY_STEP for m in members]
        stood = stored.until(np.array(shown))
        steps = (ranking.best_steps(stood) if at == "best" else stood.step).tolist()
        frozen: dict[str, np.ndarray] = {}
        placed: dict[int, Any] = {}
        for member, arrays, step, last, end in zip(
            members, saves.states(ids), steps, stored.step, shown, strict=True
        ):
            prefix = "" if step == last else BEST
            is_lost = prefix and arrays.get(BEST_STEP, np.int32(-1)) != step
            if end not in (last, _ANY_STEP) and (is_lost or last < end):
                raise InputError(
                    f"{member.id} is at step {end:,} in these results, and its weights are stored "
                    f"at step {last:,}. Load it from the results of the command that took it there."
                )
            if is_lost:
                raise _not_kept(member.id, step, ranking)
            chosen = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
            program = read_program(self.path, saves.program(member.id))
            settings = self._values(member)
            if self.view.lineage:  # it has other values than it started from
                now = saves.settings(member.id)
                keys = {key: self._stored.get(key, key) for key in self.view.lineage.keys}
                settings |= {key: now[stored] for key, stored in keys.items() if stored in now}
            arguments, missing = self._as_trained(member, settings, program)
            origin = TrainedWith(
                self._task, program["manifest"], arguments, missing, self._trusted, placed
            )
            state: Arrays = {
                name: array for name, array in chosen.items() if not name.startswith("@")
            }
            if "has_labels" in program["manifest"]:  # a Task's, and not a Program's
                state = _as_evaluated(state, arrays, member.id)
            state = {**shared.read(self.path, program.get("shared", {}), frozen), **state}
            loaded.append(Trained(member.id, settings, step, state, origin))
        self._check_not_overwritten()
        return loaded

    def _as_trained(
        self, member: MemberView, settings: Mapping[str, Any], program: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[str]]:
        """A member's settings under their stored keys, and the keys whose objects are missing."""
        names = {self._stored.get(key, key): str(value) for key, value in member.settings.items()}
        arguments = {self._stored.get(key, key): value for key, value in settings.items()}
        names[CONFIG] = program["static"].get(CONFIG)
        missing = [key for key in program["objects"] if (key, names.get(key)) not in self._objects]
        if CONFIG in program["static"]:
            arguments[CONFIG] = self._objects.get((CONFIG, names[CONFIG]))
        if SEED in program["static"] or SEED in program["traced"]:
            arguments[SEED] = arguments["seed"]
        if ORDER in program["static"]:
            arguments[ORDER] = program["static"][ORDER]
        return arguments, missing

    def _check_not_overwritten(self) -> None:
        now = read_info(self.path)
        if now is None or now["run_id"] != self.view.info["run_id"]:
            raise InputError(
                f"{self.path} has been overwritten since these results were made, and their "
                "weights are gone. Use gt.open for the run that is there now."
            )

    def __repr__(self) -> str:
        from gridtrain.analysis.terminal import print_results

        text = io.StringIO()
        print_results(self.view, text)
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        from gridtrain.analysis.report import summary_html

        return summary_html(self.view)


def _not_kept(id_: str, step: int, ranking: Ranking) -> InputError:
    """The error for a member whose best evaluation was at a step that it has no weights of."""
    if ranking.whole_runs:
        why = "a function returns only its last weights"
        fix = "write the run as a gt.Program"
    else:
        why = "it was trained under another ranking"
        fix = f"train it with rank_by={ranking.metric} rank_at=best and a new out="
    return InputError(
        f"{id_} had its best {ranking.metric} at step {step:,}, and those weights were not kept, "
        f'as {why}. Load it with at="last", or {fix}.'
    )


def _as_evaluated(state: Arrays, stored: Arrays, id_: str) -> Arrays:
    """A member's arrays with the `params` that it was scored at. `stored` are all that it has."""
    from gridtrain.task.optimization import averaging

    if averaging.is_displaced(stored) and not averaging.is_displaced(state):
        warnings.warn(
            f"the best weights of {id_} were kept at its optimizer's training point, and not at "
            'its evaluation point. Load it with at="last", or train it again.',
            stacklevel=4,
        )
    return {**state, **averaging.evaluation_weights(state)}


def named_objects(points: Any) -> dict[tuple[str, str], Any]:
    """A grid's functions, classes and other objects, under their key and their stored name."""
    distinct = {(key, id(value)): value for point in points for key, value in point.items()}
    named: dict[tuple[str, str], Any] = {}
    for key in {key for key, _ in distinct}:
        values = [v for (each, _), v in distinct.items() if each == key and not is_json(v)]
        named |= {(key, str(full_name(v))): v for v in values}
        named |= {(key, str(to_json(v))): v for v in told_apart(values)}
    return named
