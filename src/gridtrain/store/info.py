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
    """The content of run.json. docs/format.md describes each key."""

    format_version: int
    finished: bool
    live: Live | None
    errors: list[str]
    left_out: str | None
    members: int
    member_steps: int
    command: list[str] | None
    script: list[str] | None
    cwd: str | None
    out: str | None
    options: dict[str, Any]
    intervals: dict[str, Any]
    config: dict[str, Any]
    compositions: dict[str, Any]
    groups: int
    traced: list[str]
    static: dict[str, str]
    whole_runs: bool
    unproved_curves: list[str]
    has_lineage: bool
    incomparable: dict[str, list[str]]
    caveats: list[str]
    identical_seeds: list[str]
    defining_keys: dict[str, list[str]]
    sizes: list[Size]
    overlap: float | None
    constant: list[Constant | None]
    corrected: list[str]
    layouts: list[str]
    tiles: list[dict[str, Any]]
    devices: list[str]
    versions: dict[str, str]
    seconds: Seconds
    unwritten: list[str]
    run_id: str | None
    trackers_used: list[str]
    spared: list[str]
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
