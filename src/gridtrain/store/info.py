"""run.json, which describes the latest command in a run's folder."""

import json
import platform
import time
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from gridtrain.store import migrate
from gridtrain.store.directory import read_raw_info
from gridtrain.store.files import replace_file, write_json, writing


class Seconds(TypedDict):
    """Where a command's time went."""

    plan: float
    compile: float
    """The wait for the first group. Later ones compile behind the training."""
    train: float
    save: float
    """Mostly behind the training."""
    total: float


class Constant(TypedDict):
    """How a predictor that ignores its inputs does on a group's test rows."""

    predicts: str
    scores: dict[str, float]


class Live(TypedDict):
    """What a command that is training last said of itself."""

    share: float
    """How much of the present stage is done, from 0 to 1."""
    left: float | None
    """The seconds that the rest of it will take, if that is known yet."""
    until: float
    """The time, in seconds since 1970, by which it will have spoken again."""
    host: str
    process: int


class Size(TypedDict):
    """What a group's members cost. None where that is not known."""

    parameters: int | None
    examples_per_step: float | None


class RunInfo(TypedDict):
    """The content of run.json. Until a command has planned its grid, it has only the version."""

    format_version: int
    finished: bool
    """Whether the command ran to its end. Groups may still have failed."""
    live: Live | None
    """None unless the command is training."""
    errors: list[str]
    """Those of up to 20 failed members or groups."""
    left_out: str | None
    """In words, a stored config that is better than all of this command's."""
    members: int
    member_steps: int
    """The steps that this command trained, summed over members."""
    command: list[str] | None
    """Its arguments. None from Python."""
    script: list[str] | None
    """Python's arguments for the user's script, if `gt.main` started the run."""
    cwd: str | None
    """The folder that the command was run in. None from Python."""
    out: str | None
    """The run's folder, as it was given."""
    options: dict[str, Any]
    """Each key that applies to the whole run."""
    intervals: dict[str, Any]
    """Those of the sampled axes."""
    config: dict[str, Any]
    """The resolved config, with its axes."""
    compositions: dict[str, Any]
    """Under `gt.main`, the config as the files gave it, for each combination of options."""
    groups: int
    traced: list[str]
    """The axes that share a program."""
    static: dict[str, str]
    """For each other axis, the reason that it does not."""
    whole_runs: bool
    """Whether each member was one call of a function, and so could not be stopped part-way."""
    unproved_curves: list[str]
    """A whole run's 1-d results that may be samples, and so are ranked on only with `rank_at`."""
    has_lineage: bool
    """Whether members have taken each other's states, so that lineage.json is needed."""
    incomparable: dict[str, list[str]]
    """For each metric that has any, the axes that change how it is computed."""
    caveats: list[str]
    """What the verdict says about the scores, as sentences."""
    identical_seeds: list[str]
    """The ids of the configs whose seeds change nothing, and so are copies of one run."""
    defining_keys: dict[str, list[str]]
    """For each metric, all keys that change how it is computed, swept or not."""
    sizes: list[Size]
    """One for each group."""
    overlap: float | None
    """The validation rows for each training row, where `cv` or `data.time` made the folds."""
    constant: list[Constant | None]
    """One for each group."""
    corrected: list[str]
    """The earlier versions whose since corrected rules some members were stored under."""
    layouts: list[str]
    tiles: list[dict[str, Any]]
    """The `layout`, `width` and `lanes` of each group that trained."""
    devices: list[str]
    versions: dict[str, str]
    """Of gridtrain, JAX, Flax, Optax and Python."""
    seconds: Seconds
    unwritten: list[str]
    """The tables that could not be replaced, and so are out of date."""
    run_id: str | None
    """Random, and new after `overwrite=true`."""
    trackers_used: list[str]
    """The trackers whose folders `overwrite=true` deletes."""
    spared: list[str]
    """The members that an earlier ranking or search put first. `keep=best` keeps their weights."""
    used_fresh_seeds: list[int]
    """Those of `confirm`'s usual seeds that any command has had in its own grid."""
    overrides: NotRequired[dict[str, Any]]
    """The keys that `gt.open` or `gridtrain show` changed in `options`. It is never stored."""
    folders: NotRequired[list[str]]
    """The folders, if several are read as one run. It is never stored."""
    is_read_elsewhere: NotRequired[bool]
    """Whether a printed command may be pasted in any folder. It is never stored."""
    stored_names: NotRequired[dict[str, str]]
    """The settings' keys in the store, where `store.naming` has changed any. It is never stored."""


def is_running(info: RunInfo) -> bool:
    """Whether the run's latest command is still at work, as far as can be told without its lock."""
    live = info["live"]
    if live is None or time.time() > live["until"]:
        return False
    import psutil  # late: a finished run is read without it

    return live["host"] != platform.node() or psutil.pid_exists(live["process"])


def read_info(run: Path) -> RunInfo | None:
    """A run's run.json with all of today's keys, or None if no command has planned a grid yet."""
    stored = read_raw_info(run)
    return cast(RunInfo, migrate.info(run, stored)) if "options" in stored else None


def write_info(run: Path, info: RunInfo) -> None:
    """Replaces run.json."""
    seconds = {name: round(cast(float, value), 3) for name, value in info["seconds"].items()}
    with writing(run):
        write_json(run / "run.json", {**info, "seconds": seconds}, indent=2)


def write_status(run: Path, info: RunInfo, drawn: str) -> None:
    """Replaces status.js. A page that is opened as a file can load a script, and nothing else.

    `drawn` names the latest report.html.
    """
    with replace_file(run / "store" / "status.js") as file:
        file.write(f"showStatus({json.dumps(page_status(info, drawn))});\n")


def page_status(info: RunInfo, drawn: str) -> dict[str, Any]:
    """What a page knows of its run."""
    live = cast(dict[str, Any], info["live"] or {})
    return {"drawn": drawn, **{key: live.get(key) for key in ("share", "left", "until")}}
