"""run.json, which describes the latest command in a run's folder."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from gridtrain.store import migrate
from gridtrain.store.directory import read_raw_info
from gridtrain.store.files import write_json, writing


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


class RunInfo(TypedDict):
    """The content of run.json. docs/format.md describes each key."""

    format_version: int
    finished: bool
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
    stored_names: NotRequired[dict[str, str]]
    """The settings' keys in the store, where `store.naming` has changed any. It is never stored."""


def read_info(run: Path) -> RunInfo | None:
    """A run's run.json with all of today's keys, or None if no command has planned a grid yet."""
    stored = read_raw_info(run)
    return cast(RunInfo, migrate.info(run, stored)) if "options" in stored else None


def write_info(run: Path, info: RunInfo) -> None:
    """Replaces run.json."""
    seconds = {name: round(cast(float, value), 3) for name, value in info["seconds"].items()}
    with writing(run):
        write_json(run / "run.json", {**info, "seconds": seconds}, indent=2)
