"""The registry: every key that gridtrain acts on, with its default and its rule.

The command line's config, the keywords of `gt.run` and the checks of values all come from `KEYS`.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from gridtrain.errors import InputError, suggest
from gridtrain.grid import rules
from gridtrain.grid.axes import to_python

SEARCHES = ("grid", "halving", "pbt")
SAMPLERS = ("sobol", "tpe", "cmaes")
AGGREGATES = ("mean", "median", "iqm")
DEFAULT_STEPS = 1000

ALIASES = {
    "optimizer.learning_rate": "lr",
    "optimizer.lr": "lr",
    "optimizer.weight_decay": "weight_decay",
    "schedule.name": "schedule",
}

REPLICATES = ("seed", "data.fold")
"""Members that differ only in these belong to one config."""

LENGTH = ("steps", "epochs", "eval_every")
"""These decide how long a member trains, and when it is evaluated."""

PLACEMENT = ("layout", "devices", "mesh.data", "mesh.model")
"""These decide where a member trains, and not what it learns."""

UNSTORED = (*LENGTH, *PLACEMENT)
"""Left out of ids unless they are axes, so that a run can be lengthened or moved."""


class Key(NamedTuple):
    """One of gridtrain's keys."""

    scope: Literal["member", "run"]
    """A member's key can be an axis. A run's key has one value, which `Options` holds."""
    default: Any
    """A member's default is part of the stored format, because ids leave it out."""
    rule: rules.Rule
    may_clash: bool = False
    """Whether users often have a setting of their own by this name. To set the key while one of
    their functions takes the name is then an error, which gives the spelling for each meaning."""
    traceable: bool = False
    """Whether gridtrain's own code takes it as a tracer, so that its values share a program."""
    decides: Literal["ranking", "stopping"] | None = None
    """Whether a run's key ranks members, or stops single ones part-way. A used folder is checked
    when such a key changes, and a stored run can be ranked again under other "ranking" keys."""


def axis_names(key: str, value: Any) -> tuple[str, ...]:
    """The rule for a list of axes, or for text such as `optimizer,width`."""
    names = value.split(",") if isinstance(value, str) else to_python(value)
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) and n for n in names):
        raise rules.refuse(key, value, f"this must name axes, as in {key}=a or {key}=a,b")
    return tuple(dict.fromkeys(map(str.strip, names)))


def _compared(key: str, value: Any) -> tuple[str, ...]:
    names = axis_names(key, value)
    for name in names:
        if name in REPLICATES:
            rule = f"every config is averaged over {name}, so it cannot be compared"
            raise rules.refuse(key, ",".join(names), f"{rule}. Name another axis")
    return names


def _replicates(key: str, value: Any) -> tuple[str, ...]:
    return tuple(name for name in axis_names(key, value) if name not in REPLICATES)


def _sampler(key: str, value: Any) -> Any:
    is_object = callable(value) or hasattr(value, "sample_relative")
    if not (is_object or (isinstance(value, str) and value)):
        raise rules.refuse(key, value, "this must be tpe, cmaes, an import path or a sampler")
    return value


def _outputs(key: str, value: Any) -> str:
    if value not in ("logits", "probabilities"):
        rule = "this must be logits or probabilities. An argument of your model is model.outputs"
        raise rules.refuse(key, value, rule)
    return value


def _label(key: str, value: Any) -> Any:
    if not isinstance(value, str | int | float):
        raise rules.refuse(key, value, "this must be the label of one class")
    return value


def _share(key: str, value: Any) -> float:
    if not 0 < rules.number()(key, value) <= 0.5:
        raise rules.refuse(key, value, "the share that is replaced must be above 0 and at most 0.5")
    return float(value)


def _factor(key: str, value: Any) -> float:
    if rules.number()(key, value) <= 1:
        rule = "values are multiplied or divided by this, so it must be above 1"
        raise rules.refuse(key, value, rule)
    return float(value)


def _trackers(key: str, value: Any) -> tuple[str, ...]:
    listed = to_python(value)
    names = listed if isinstance(listed, tuple) else [value]
    return tuple(rules.one_of("tensorboard", "mlflow", "wandb")(key, name) for name in names)


def _import_paths(key: str, value: Any) -> tuple[str, ...]:
    listed = to_python(value)
    paths = listed if isinstance(listed, tuple) else [value]
    return tuple(rules.text(key, path) for path in paths)


def _out(key: str, value: Any) -> Literal[False] | str:
    return False if value is False else rules.folder(key, value)


def _cache(key: str, value: Any) -> bool | str:
    is_url = isinstance(value, str) and "://" in value
    return value if isinstance(value, bool) or is_url else rules.folder(key, value)


KEYS = {
    "lr": Key("member", 1e-3, rules.number(least=0, noun="a learning rate")),
    "weight_decay": Key("member", 0.0, rules.number(least=0, noun="weight decay"), traceable=True),
    "seed": Key("member", 0, rules.whole(0, 2**32 - 1)),
    "steps": Key("member", None, rules.whole(1)),
    "epochs": Key("member", None, rules.number(noun="the number of epochs", positive=True)),
    "eval_every": Key("member", None, rules.whole(1)),
    "batch_size": Key("member", 32, rules.whole(1, words=("full",))),
    "batch_order": Key("member", "per_seed", rules.one_of("per_seed", "shared", "sampled")),
    "eval_batch_size": Key("member", None, rules.whole(1), may_clash=True),
    "eval_batches": Key("member", None, rules.whole(1), may_clash=True),
    "outputs": Key("member", None, _outputs),
    "ignore_label": Key("member", None, rules.whole(-(2**31))),
    "data.positive": Key("member", None, _label),
    "schedule": Key("member", "constant", rules.one_of("constant", "cosine", "linear")),
    "schedule.warmup_steps": Key("member", 0, rules.whole(0)),
    "schedule.floor": Key("member", None, rules.fraction, may_clash=True, traceable=True),
    "clip_norm": Key(
        "member", None, rules.number(noun="the clipping norm", positive=True), traceable=True
    ),
    "accumulate": Key("member", 1, rules.whole(1, 10_000)),
    "ema": Key("member", None, rules.fraction, may_clash=True, traceable=True),
    "diagnostics": Key("member", False, rules.flag, may_clash=True),
    "precision": Key(
        "member", "float32", rules.one_of("float32", "bfloat16", "float16", "float64")
    ),
    "layout": Key("member", "auto", rules.one_of("auto", "vmap", "pmap", "tiles", "loop")),
    "devices": Key("member", "auto", rules.whole(1, 1024, words=("auto",))),
    "mesh.data": Key("member", 1, rules.whole(1, 1024)),
    "mesh.model": Key("member", 1, rules.whole(1, 1024)),
    "out": Key("run", None, _out),
    "overwrite": Key("run", False, rules.flag),
    "unchanged": Key("run", False, rules.flag),
    "dry_run": Key("run", False, rules.flag),
    "quiet": Key("run", False, rules.flag),
    "report": Key("run", True, rules.flag),
    "trackers": Key("run", (), _trackers),
    "callbacks": Key("run", (), _import_paths, may_clash=True),
    "rank_by": Key("run", None, rules.text, decides="ranking"),
    "rank_direction": Key("run", "auto", rules.one_of("auto", "min", "max"), decides="ranking"),
    "rank_at": Key("run", None, rules.one_of("last", "best", "mean"), decides="ranking"),
    "aggregate": Key("run", "mean", rules.one_of(*AGGREGATES), may_clash=True, decides="ranking"),
    "compare": Key("run", (), _compared, may_clash=True, decides="ranking"),
    "replicates": Key("run", (), _replicates, may_clash=True, decides="ranking"),
    "target.metric": Key("run", None, rules.text, decides="ranking"),
    "target.value": Key("run", None, rules.number(), decides="ranking"),
    "target.stop": Key("run", False, rules.flag, decides="stopping"),
    "confirm": Key("run", 0, rules.whole(0, 10_000)),
    "refit": Key("run", False, rules.flag, may_clash=True),
    "search": Key("run", "grid", rules.one_of(*SEARCHES)),
    "halving.factor": Key("run", 4, rules.whole(2)),
    "halving.first_step": Key("run", None, rules.whole(1)),
    "pbt.every": Key("run", None, rules.whole(1)),
    "pbt.share": Key("run", 0.25, _share),
    "pbt.factor": Key("run", 1.25, _factor),
    "pbt.perturb": Key("run", (), axis_names),
    "patience": Key("run", None, rules.whole(1), decides="stopping"),
    "samples": Key("run", None, rules.whole(1)),
    "sampler": Key("run", "sobol", _sampler, may_clash=True),
    "round": Key("run", None, rules.whole(1), may_clash=True),
    "keep": Key("run", "all", rules.one_of("all", "best", "none")),
    "checkpoint_every": Key("run", 60.0, rules.number(least=0, noun="a time in seconds")),
    "max_memory": Key("run", None, rules.size),
    "compile_cache": Key("run", True, _cache),
    "rewrites": Key("run", True, rules.flag),
    "executor": Key("run", "local", rules.one_of("local", "ray")),
    "workers": Key("run", None, rules.whole(1, 10_000)),
    "ray.address": Key("run", None, rules.text),
    "ray.cpus": Key("run", 1.0, rules.number(least=0)),
    "ray.gpus": Key("run", 0.0, rules.number(least=0)),
}
MEMBER_KEYS = {name: key for name, key in KEYS.items() if key.scope == "member"}
RUN_KEYS = {name: key for name, key in KEYS.items() if key.scope == "run"}
AXIS_LISTS = tuple(k for k in RUN_KEYS if KEYS[k].rule in (axis_names, _compared, _replicates))
"""The keys whose value is a list of axis names."""

ORDER = "@order"
"""A member's dotted keys in the order given, where a grid's members differ in that order."""

REFIT = "@refit"
"""Set for the member that `refit=true` adds, which trains on the validation rows too."""

PARTS = ("model", "data", "optimizer", "loss", "weights")
"""Keys that name a factory, or hold one. `<part>.<argument>` sets one of its arguments."""

TASK_KEYS = (*PARTS, "freeze")
"""Keys of a member that take the place of a `Task`'s own attribute, which is their default."""


def check_known(key: str) -> None:
    """Refuses a key that is neither gridtrain's nor an argument of a part."""
    known = [*KEYS, *TASK_KEYS, "schedule.name"]
    if key not in known and key.partition(".")[0] not in (*PARTS, "metrics"):
        close = suggest(key, known)
        fix = close if "Did you" in close else "The task's own settings go in the grid."
        raise InputError(f"unknown key {key!r}. {fix}")


def member_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `gt.run`'s keywords that belong in the grid, as a `Grid` takes them."""
    own = {key: value for key, value in keys.items() if key not in RUN_KEYS and value is not None}
    if "freeze" in own and not isinstance(own["freeze"], str):
        own["freeze"] = [tuple(own["freeze"])]  # one value, and not an axis
    return own


def clash(key: str, part: str, function: str) -> InputError:
    """The error for a key that is set while `function`, the task's `part`, takes that name too."""
    return InputError(
        f"{key} is one of gridtrain's keys, and {function} takes it too. For your own setting, "
        f"write {part}.{key}. For gridtrain's, write {key} and give {part}.{key} a value as well."
    )


def flatten(keys: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in keys.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
