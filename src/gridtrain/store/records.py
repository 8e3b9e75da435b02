"""What is known of a member apart from its state, and its form on disk."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

BEST = "@best/"
"""The prefix of the arrays that hold a member's weights at its best evaluation."""
BEST_STEP = "@best_step"


@dataclass(frozen=True, slots=True)
class Record:
    """A member's progress."""

    id: str
    settings: dict[str, Any]
    program: str
    """The id of the fingerprint that it was trained under."""
    metrics: tuple[str, ...]
    eval_steps: np.ndarray
    history: np.ndarray
    step: int = 0
    diverged: bool = False
    version: int = 0
    """Counts its saves. The highest is current: clocks differ between machines."""

    @classmethod
    def new(
        cls, id_: str, settings: dict[str, Any], program: str, metrics: tuple[str, ...]
    ) -> "Record":
        """Before the first step."""
        history = np.zeros((0, len(metrics)), np.float32)
        return cls(id_, settings, program, metrics, np.zeros(0, np.int64), history)

    def continued(self, program: str, metrics: tuple[str, ...]) -> "Record":
        """Under another program, which may order its metrics differently."""
        return dataclasses.replace(
            self, program=program, metrics=metrics, history=self.table(metrics)
        )

    def table(self, metrics: tuple[str, ...]) -> np.ndarray:
        """The history with these columns."""
        if metrics == self.metrics:
            return self.history
        return np.stack([self.column(metric) for metric in metrics], axis=1)

    def evaluated(self, step: int, values: np.ndarray) -> "Record":
        """With one more row of history."""
        steps, history = (
            np.append(self.eval_steps, step),
            np.concatenate([self.history, values[None]]),
        )
        return dataclasses.replace(self, step=step, eval_steps=steps, history=history)

    def column(self, metric: str) -> np.ndarray:
        """One metric's history, which is NaN if the member lacks it."""
        if metric not in self.metrics:
            return np.full(len(self.eval_steps), np.nan, np.float32)
        return self.history[:, self.metrics.index(metric)]

    def best_step(self, metric: str, sign: int) -> int:
        """The first step with the lowest `sign * metric`, or 0 if it has none."""
        scores = sign * self.column(metric)
        known = np.isfinite(scores)
        return int(self.eval_steps[known][scores[known].argmin()]) if known.any() else 0


def factor(settings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Many members' settings as what they share and what is each one's own."""
    first = settings[0]
    shared = {
        key: value
        for key, value in first.items()
        if all(
            key in each and (each[key] is value or repr(each[key]) == repr(value))
            for each in settings
        )
    }
    own = [{key: each[key] for key in each.keys() - shared.keys()} for each in settings]
    return {"shared": shared, "own": own}


def unfactor(stored: dict[str, Any]) -> list[dict[str, Any]]:
    """The inverse of `factor`."""
    return [stored["shared"] | own for own in stored["own"]]


def write_records(path: Path, records: Sequence[Record], extra: dict[str, Any]) -> None:
    """Records with the same metrics, in one .npz. A zip's checksums then cover all of it."""
    header = extra | {
        "metrics": records[0].metrics,
        "settings": factor([record.settings for record in records]),
        "evaluations": [len(record.eval_steps) for record in records],
        **{
            name: [getattr(record, name) for record in records]
            for name in ("id", "program", "step", "diverged", "version")
        },
    }
    np.savez(
        path,
        header=np.frombuffer(json.dumps(header).encode(), np.uint8),
        eval_steps=np.concatenate([record.eval_steps for record in records]),
        history=np.concatenate([record.history for record in records]),
    )


def read_records(path: Path) -> tuple[list[Record], dict[str, Any]]:
    """The records, and the header that holds `extra`. Damage is a `ValueError`."""
    raw = io.BytesIO(path.read_bytes())
    try:
        return _parse(raw)
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen kinds on bad bytes
        raise ValueError(f"{path} is damaged") from error


def _parse(raw: io.BytesIO) -> tuple[list[Record], dict[str, Any]]:
    if name := zipfile.ZipFile(raw).testzip():
        raise ValueError(f"{name} fails its checksum")
    raw.seek(0)
    with np.load(raw, allow_pickle=False) as file:
        header = json.loads(file["header"].tobytes())
        cuts = np.cumsum(header["evaluations"])[:-1]
        steps, history = np.split(file["eval_steps"], cuts), np.split(file["history"], cuts)
    metrics = [tuple(header["metrics"])] * len(steps)
    columns = (
        header["id"],
        unfactor(header["settings"]),
        header["program"],
        metrics,
        steps,
        history,
    )
    progress = (header["step"], header["diverged"], header["version"])
    return [Record(*fields) for fields in zip(*columns, *progress, strict=True)], header
