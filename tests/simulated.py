"""Run views with invented scores, for testing what reads them."""

import hashlib
import itertools
import json

import numpy as np

from gridtrain.grid.options import Options
from gridtrain.grid.table import MemberTable, columns_of
from gridtrain.store.history import History
from gridtrain.store.view import MARKS, MemberView, Progress, RunView

REPLICATES = ("seed", "data.fold")
METRICS = ("train_loss", "val_loss", "train_accuracy", "val_accuracy")


def _hash(settings):
    return "m" + hashlib.sha1(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:11]


def member(
    settings, history, status="done", *, every=10, steps=None, stopped_by=None, dtype=np.float32
):
    """`history` is a value, a curve, or a row of metrics per evaluation."""
    history = np.atleast_1d(np.asarray(history, dtype))
    history = history[:, None] if history.ndim == 1 else history
    eval_steps = every * np.arange(1, len(history) + 1)
    trained = every * len(history) if steps is None else steps
    return MemberView(
        id=_hash(settings),
        config=_hash({key: value for key, value in settings.items() if key not in REPLICATES}),
        settings=settings,
        status="stopped" if stopped_by else status,
        steps=trained,
        total_steps=trained
        if status == "done" and not stopped_by
        else max(10 * every, trained + 1),
        eval_steps=eval_steps,
        history=history,
        stopped_by=stopped_by,
    )


def progress_of(members, metrics):
    """The columns of these members."""
    ids, configs = [m.id for m in members], [m.config for m in members]
    steps = np.array([m.total_steps for m in members], np.int64)
    table = MemberTable.of(columns_of([m.settings for m in members]), ids, configs, steps)
    histories = [
        History(metrics, np.array([len(m.eval_steps)]), m.eval_steps, m.history)
        for m in members
        if len(m.eval_steps)
    ]
    joined = History.join([History.empty(0, metrics), *histories])
    lengths = np.array([len(m.eval_steps) for m in members], np.int64)
    marks = [MARKS.index(m.stopped_by or "failed" * (m.status == "failed")) for m in members]
    return Progress(
        table,
        np.array([m.steps for m in members], np.int64),
        np.array([m.status == "diverged" for m in members], bool),
        np.array(marks, np.int8),
        History(metrics, lengths, joined.steps, joined.values),
    )


def view(members, metrics=("val_loss",), options=None, *, axes=None, confirmations=(), **info):
    """Unless they are given, the axes are the keys that vary."""
    if axes is None:
        keys = dict.fromkeys(key for m in members for key in m.settings)
        axes = [key for key in keys if len({repr(m.settings.get(key)) for m in members}) > 1]
    info = {
        "format_version": 3,
        "members": len(members),
        "groups": 1,
        "member_steps": sum(m.steps for m in members),
        "config": {},
        "options": Options().to_keys() | (options or {}),
        "out": "runs/a",
        "command": [],
        "intervals": {},
        "layouts": ["tiles"],
        "devices": ["cpu:0", "cpu:1"],
        "versions": {"gridtrain": "0.3.0", "jax": "0.10.2"},
        "seconds": {"compile": 1.5, "train": 3.25},
        "finished": True,
        "cwd": None,
        "run_id": None,
        "script": None,
        "whole_runs": False,
        "unproved_curves": [],
        "has_lineage": False,
        "incomparable": {},
        **{key: [] for key in ("caveats", "corrected", "tiles", "unwritten", "spared")},
        "used_fresh_seeds": [],
        "identical_seeds": [],
        **dict.fromkeys(("live", "left_out", "overlap")),
        "errors": [],
        "sizes": [],
        "constant": [],
    } | info
    parts = (progress_of(list(each), tuple(metrics)) for each in (members, confirmations))
    return RunView(tuple(axes), info, *parts)


def product(axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def scored(axes, score, options=None, metrics=("val_loss",), **info):
    """A full grid. `score(settings)` gives a member's history, or None if it diverged."""
    members = []
    for settings in product(axes):
        history = score(settings)
        diverged = history is None
        history = np.zeros((0, len(metrics))) if diverged else history
        members.append(member(settings, history, "diverged" if diverged else "done"))
    return view(members, metrics, options, **info)


def lifelike(points, options=None, evaluations=10, **info):
    """Learning curves that are best near lr=0.01 and diverge above lr=0.5."""
    rng = np.random.default_rng(0)
    time = np.arange(1, evaluations + 1) / evaluations
    members = []
    for settings in points:
        lr, decay = settings.get("lr", 0.01), settings.get("weight_decay", 0)
        floor = 0.06 + 0.03 * np.log10(lr / 0.01) ** 2 + 0.1 * (decay - 0.1) ** 2
        train = 2.3 * np.exp(-time * min(60 * lr**0.5, 9)) + floor / 2
        val = (train + floor / 2) * np.exp(rng.normal(0, 0.05) + rng.normal(0, 0.02, len(time)))
        history = np.stack([train, val, np.exp(-train / 2), np.exp(-val / 2)], 1)
        kept, status = (2, "diverged") if lr > 0.5 else (evaluations, "done")
        members.append(member(settings, history[:kept], status, every=100))
    return view(members, METRICS, options, **info)
