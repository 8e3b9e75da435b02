"""The registry: every key that gridtrain acts on, with its default, its rule and its meaning.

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
    meaning: str
    """Its line in docs/keys.md, which scripts/keys_page.py writes."""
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
    "lr": Key("member", 1e-3, rules.number(least=0, noun="a learning rate"), "The learning rate"),
    "weight_decay": Key(
        "member",
        0.0,
        rules.number(least=0, noun="weight decay"),
        "The optimizer's own decay if it has one, and otherwise an L2 penalty",
        traceable=True,
    ),
    "seed": Key(
        "member",
        0,
        rules.whole(0, 2**32 - 1),
        "Sets the first weights, dropout and the batch order",
    ),
    "steps": Key(
        "member", None, rules.whole(1), "How many updates to make. Without this or `epochs`, 1,000"
    ),
    "epochs": Key(
        "member",
        None,
        rules.number(noun="the number of epochs", positive=True),
        "Passes over the training data, in place of `steps`",
    ),
    "eval_every": Key(
        "member", None, rules.whole(1), "Steps between evaluations. If unset, a tenth of the run"
    ),
    "batch_size": Key("member", 32, rules.whole(1, words=("full",)), "A number of rows, or `full`"),
    "batch_order": Key(
        "member",
        "per_seed",
        rules.one_of("per_seed", "shared", "sampled"),
        "`per_seed`, `shared` by all members, or `sampled` on the device with replacement",
    ),
    "eval_batch_size": Key(
        "member",
        None,
        rules.whole(1),
        "The rows that a score sees together, if it depends on its batch. Not an axis",
        may_clash=True,
    ),
    "eval_batches": Key(
        "member",
        None,
        rules.whole(1),
        "How many batches of a `val` or `test` loader to evaluate. Not an axis",
        may_clash=True,
    ),
    "outputs": Key(
        "member",
        None,
        _outputs,
        "Says that a classifier returns `logits` or `probabilities`, where that is not proved",
    ),
    "ignore_label": Key(
        "member", None, rules.whole(-(2**31)), "The label that marks padding, as negative labels do"
    ),
    "data.positive": Key(
        "member",
        None,
        _label,
        "The class that binary metrics are about. If unset, 1, true or the rarer",
    ),
    "schedule": Key(
        "member",
        "constant",
        rules.one_of("constant", "cosine", "linear"),
        "`constant`, `cosine` or `linear`",
    ),
    "schedule.warmup_steps": Key(
        "member", 0, rules.whole(0), "The steps over which the rate rises from 0"
    ),
    "schedule.floor": Key(
        "member",
        None,
        rules.fraction,
        "The share of `lr` that a schedule ends at",
        may_clash=True,
        traceable=True,
    ),
    "clip_norm": Key(
        "member",
        None,
        rules.number(noun="the clipping norm", positive=True),
        "The largest global norm of a gradient",
        traceable=True,
    ),
    "accumulate": Key(
        "member",
        1,
        rules.whole(1, 10_000),
        "Batches in each update: up to 10,000, with up to 100,000,000 rows in all",
    ),
    "ema": Key(
        "member",
        None,
        rules.fraction,
        "Evaluates, ranks and loads an average of the weights, with this decay",
        may_clash=True,
        traceable=True,
    ),
    "diagnostics": Key(
        "member",
        False,
        rules.flag,
        "Adds norms, the rate and the batch loss to the history",
        may_clash=True,
    ),
    "precision": Key(
        "member",
        "float32",
        rules.one_of("float32", "bfloat16", "float16", "float64"),
        "`float32`, `bfloat16`, `float16` or `float64`",
    ),
    "layout": Key(
        "member",
        "auto",
        rules.one_of("auto", "vmap", "pmap", "tiles", "loop"),
        "How members are mapped: `auto`, `vmap`, `pmap`, `tiles` or `loop`",
    ),
    "devices": Key(
        "member",
        "auto",
        rules.whole(1, 1024, words=("auto",)),
        "How many devices to use. `auto` takes every accelerator, or every core",
    ),
    "mesh.data": Key("member", 1, rules.whole(1, 1024), "Devices that split a member's batch"),
    "mesh.model": Key(
        "member",
        1,
        rules.whole(1, 1024),
        "Devices that split a member's parameters and optimizer state",
    ),
    "out": Key(
        "run",
        None,
        _out,
        "The run's folder. If unset, a new one under `outputs/`. `false` keeps nothing",
    ),
    "overwrite": Key(
        "run", False, rules.flag, "Deletes the members stored in `out`, and starts again"
    ),
    "unchanged": Key(
        "run",
        False,
        rules.flag,
        "States that data and code which cannot be compared are as they were",
    ),
    "dry_run": Key(
        "run",
        False,
        rules.flag,
        "Prints the plan, with the memory, disk and time that it needs, and stops",
    ),
    "quiet": Key("run", False, rules.flag, "Hides the plan and the progress"),
    "report": Key("run", True, rules.flag, "Writes `report.html`"),
    "trackers": Key("run", (), _trackers, "Any of `tensorboard`, `mlflow` and `wandb`"),
    "callbacks": Key(
        "run",
        (),
        _import_paths,
        "The import paths of your own subclasses of `gt.Callback`",
        may_clash=True,
    ),
    "rank_by": Key(
        "run",
        None,
        rules.text,
        "The metric to rank on. If unset, `val_loss`, else `train_loss`, else the first",
        decides="ranking",
    ),
    "rank_direction": Key(
        "run",
        "auto",
        rules.one_of("auto", "min", "max"),
        "`min` or `max`. `auto` reads it from the metric's name, or asks",
        decides="ranking",
    ),
    "rank_at": Key(
        "run",
        None,
        rules.one_of("last", "best", "mean"),
        "Ranks on the `last` evaluation, as when unset, the `best` or the curve's `mean`",
        decides="ranking",
    ),
    "aggregate": Key(
        "run",
        "mean",
        rules.one_of(*AGGREGATES),
        "How a config's seeds become its score: `mean`, `median` or `iqm`",
        may_clash=True,
        decides="ranking",
    ),
    "compare": Key(
        "run",
        (),
        _compared,
        "The axes that a study is about. The others are tuned for each of their values",
        may_clash=True,
        decides="ranking",
    ),
    "replicates": Key(
        "run",
        (),
        _replicates,
        "More axes to average over, as `seed` is",
        may_clash=True,
        decides="ranking",
    ),
    "target.metric": Key(
        "run",
        None,
        rules.text,
        "With `target.value`, adds the column `steps_to_target`",
        decides="ranking",
    ),
    "target.value": Key(
        "run", None, rules.number(), "The value of `target.metric` to reach", decides="ranking"
    ),
    "target.stop": Key(
        "run", False, rules.flag, "Stops each member when it reaches the target", decides="stopping"
    ),
    "confirm": Key(
        "run",
        0,
        rules.whole(0, 10_000),
        "Trains the leaders again on this many fresh seeds, numbered from 1,000,000. At most "
        "10,000, and 100,000 over all folds",
    ),
    "refit": Key(
        "run",
        False,
        rules.flag,
        "Trains the best config again, on the validation rows too",
        may_clash=True,
    ),
    "search": Key("run", "grid", rules.one_of(*SEARCHES), "`grid`, `halving` or `pbt`"),
    "halving.factor": Key(
        "run",
        4,
        rules.whole(2),
        "One in this many configs survives a rung. The next is this many times later",
    ),
    "halving.first_step": Key(
        "run",
        None,
        rules.whole(1),
        "The first rung of the longest members. If unset, about a tenth of the run",
    ),
    "pbt.every": Key(
        "run",
        None,
        rules.whole(1),
        "The steps between two selections. If unset, a twentieth of the run",
    ),
    "pbt.share": Key(
        "run", 0.25, _share, "The share of a population that a selection replaces: at most 0.5"
    ),
    "pbt.factor": Key(
        "run", 1.25, _factor, "What a copied value is multiplied or divided by, at random"
    ),
    "pbt.perturb": Key(
        "run",
        (),
        axis_names,
        "The axes to perturb. If unset, every axis of floats that share a program",
    ),
    "patience": Key(
        "run",
        None,
        rules.whole(1),
        "Stops a member after this many evaluations that do not beat its best",
        decides="stopping",
    ),
    "samples": Key(
        "run",
        None,
        rules.whole(1),
        "Trains this many quasi-random configs, in place of the full grid",
    ),
    "sampler": Key(
        "run",
        "sobol",
        _sampler,
        "Who proposes the samples: `sobol`, `tpe`, `cmaes` or any Optuna sampler",
        may_clash=True,
    ),
    "round": Key(
        "run",
        None,
        rules.whole(1),
        "The configs that a sampler proposes at a time. If unset, by the hardware",
        may_clash=True,
    ),
    "keep": Key(
        "run",
        "all",
        rules.one_of("all", "best", "none"),
        "Whose weights stay on disk: `all`, `best` or `none`",
    ),
    "checkpoint_every": Key(
        "run", 60.0, rules.number(least=0, noun="a time in seconds"), "Seconds between checkpoints"
    ),
    "max_memory": Key(
        "run", None, rules.size, "The memory budget, such as `2GB`. If unset, 70% of what is free"
    ),
    "compile_cache": Key(
        "run", True, _cache, "`true`, `false`, or the folder or URL of the compilation cache"
    ),
    "rewrites": Key(
        "run",
        True,
        rules.flag,
        "`false` runs the traced program as it is, without the rewrites for CPU",
    ),
    "executor": Key("run", "local", rules.one_of("local", "ray"), "`local` or `ray`"),
    "workers": Key(
        "run",
        None,
        rules.whole(1, 10_000),
        "The most jobs at once under a launcher or Ray. If unset, what there is room for",
    ),
    "ray.address": Key(
        "run",
        None,
        rules.text,
        "`HOST:PORT`, `auto` or `ray://HOST:PORT`. If unset, the Ray that you initialised",
    ),
    "ray.cpus": Key(
        "run", 1.0, rules.number(least=0), "The cores that each worker asks for. Fractions work"
    ),
    "ray.gpus": Key(
        "run", 0.0, rules.number(least=0), "The GPUs that each worker asks for. Fractions work"
    ),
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
