"""What run.json says of a command when it starts."""

import platform
import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gridtrain.grid.config_keys import CONFIG
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings
from gridtrain.jax_config import x64_if
from gridtrain.plan.plan import Plan
from gridtrain.runner.jobs import RunSpec
from gridtrain.runner.resume import fingerprints, keep
from gridtrain.runner.sizes import size_of
from gridtrain.search.roles import FRESH_SEEDS
from gridtrain.store.directory import FORMAT_VERSION
from gridtrain.store.info import Constant, RunInfo, read_info
from gridtrain.store.saves import Saves
from gridtrain.task.blame import blaming


@dataclass(frozen=True)
class Origin:
    """How a run was asked for."""

    command: list[str] | None = None
    """The arguments after the program's name. None from Python."""
    config: dict[str, Any] = field(default_factory=dict)
    cwd: str | None = None
    """The folder that the command was run in."""
    script: list[str] | None = None
    """Python's arguments for the user's own script, if `gt.main` started the run."""


def first_info(plan: Plan, grid: Grid, run_spec: RunSpec, saves: Saves, origin: Origin) -> RunInfo:
    """The run's info before any training. Some of it follows from the previous command's."""
    options, previous = run_spec.options, read_info(run_spec.run)
    used = {seed for seed in np.unique(plan.members.seed).tolist() if seed in FRESH_SEEDS}
    info = RunInfo(
        format_version=FORMAT_VERSION,
        finished=False,
        live=None,
        errors=[],
        left_out=None,
        members=len(plan.members),
        member_steps=0,
        command=origin.command,
        script=origin.script,
        cwd=origin.cwd,
        out=options.out or None,
        options=options.to_keys(),
        intervals=grid.intervals,
        config=origin.config or _config(plan),
        compositions={},
        groups=0,
        traced=[],
        static={},
        whole_runs=plan.has_whole_runs,
        unproved_curves=plan.unproved_curves,
        has_lineage=run_spec.outlook.copies,
        incomparable={},
        caveats=[],
        identical_seeds=[],
        defining_keys={},
        sizes=[],
        overlap=None,
        constant=[],
        corrected=previous["corrected"] if previous else [],
        layouts=[],
        tiles=[],
        devices=[],
        versions={**fingerprints.versions(), "python": platform.python_version()},
        seconds={"plan": 0.0, "compile": 0.0, "train": 0.0, "save": 0.0, "total": 0.0},
        unwritten=[],
        run_id=previous["run_id"] if previous else uuid.uuid4().hex,
        trackers_used=sorted({*(previous["trackers_used"] if previous else ()), *options.trackers}),
        spared=keep.spared(run_spec, saves, previous),
        used_fresh_seeds=sorted(used.union(previous["used_fresh_seeds"] if previous else ())),
    )
    note_groups(info, plan)
    return info


def note_groups(info: RunInfo, plan: Plan) -> None:
    """Brings what the info says of the groups up to date, as a search may have added some."""
    defining = {metric: plan.defining_axes(metric) for metric in plan.metrics}
    info["groups"], info["static"] = len(plan.groups), plan.static
    info["traced"] = [a for a in plan.axes if any(a in g.spec.mapped for g in plan.groups)]
    info["incomparable"] = {metric: axes for metric, axes in defining.items() if axes}
    info["identical_seeds"] = plan.configs_with_identical_seeds
    config = plan.groups[0].spec.settings.get(CONFIG)
    info["compositions"] = config.compositions() if config else {}
    info["defining_keys"] = {metric: plan.defining_keys(metric) for metric in plan.metrics}
    info["sizes"] = [size_of(group) for group in plan.groups]
    info["overlap"] = plan.overlap
    info["caveats"] = list(dict.fromkeys([*info["caveats"], *plan.caveats]))


def note_constants(info: RunInfo, plan: Plan) -> None:
    """Scores a constant predictor on each group's test rows, once for the groups that agree."""
    found: dict[Any, Constant | None] = {None: None}
    for group in plan.groups:
        predictor = group.info.constant
        if predictor and predictor.identity not in found:
            with x64_if(group.learner.x64), blaming("scoring a constant predictor"):
                scores = predictor.scores()
            found[predictor.identity] = Constant(predicts=predictor.predicts, scores=scores)
    predictors = (group.info.constant for group in plan.groups)
    info["constant"] = [found[each and each.identity] for each in predictors]


def _config(plan: Plan) -> Settings:
    """A Python run's constants, and each axis's values."""
    config = plan.members.settings_of(0)
    for axis in plan.axes:
        column = plan.members.column(axis)
        values = (column.values[code] for code in dict.fromkeys(column.codes.tolist()) if code >= 0)
        config[axis] = list({repr(value): value for value in values}.values())
    return config
