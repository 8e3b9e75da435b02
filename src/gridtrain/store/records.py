"""records.npz: what a save knows of its members, apart from their states."""

import dataclasses
import io
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridtrain.grid.table import ABSENT, MemberTable, columns_of
from gridtrain.store.files import read_bytes
from gridtrain.store.history import History
from gridtrain.store.view import MARKS, Progress


class Records(NamedTuple):
    """Each array has shape [members]."""

    progress: Progress
    program: np.ndarray
    """The id of the fingerprint that each was trained under."""
    version: np.ndarray
    """Counts each one's saves. The highest is current: clocks differ between machines."""


def json_with_settings(header: dict[str, Any], table: MemberTable) -> str:
    """The header as JSON, with the `settings` that the members share and each one's own.

    A value is encoded once, however many members have it, as floats are slow to print.
    """
    shared, pieces = {}, [np.full(len(table), "{", object)]
    has_one = np.zeros(len(table), bool)
    for key, column in table.settings.items():
        levels = column.levels()
        if levels.min() == levels.max() != ABSENT:
            shared[key] = column.values[column.codes[0]]
        else:
            pairs = [json.dumps({key: value})[1:-1] for value in column.values]
            texts = np.array([[*pairs, ""], [*(f", {pair}" for pair in pairs), ""]], object)
            pieces.append(texts[has_one.astype(int), column.codes])
            has_one |= column.codes != ABSENT
    pieces.append(np.full(len(table), "}, ", object))
    own = "".join(np.stack(pieces, 1).ravel().tolist()).removesuffix(", ")
    opening = json.dumps(header | {"settings": {"shared": shared, "own": []}}).removesuffix("]}}")
    return opening + own + "]}}"


def write_records(path: Path, records: Records, extra: dict[str, Any]) -> None:
    """One .npz, so that the zip's checksums cover all of it. `extra` joins its header."""
    progress, program, version = records
    history = progress.history
    columns = {"id": progress.table.id, "program": program, "step": progress.step}
    columns |= {"diverged": progress.diverged, "version": version, "evaluations": history.lengths}
    columns |= {"steps": progress.table.steps, "marks": np.array(MARKS)[progress.mark]}
    header = extra | {"metrics": history.metrics}
    header |= {name: column.tolist() for name, column in columns.items()}
    encoded = np.frombuffer(json_with_settings(header, progress.table).encode(), np.uint8)
    np.savez(path, header=encoded, eval_steps=history.steps, history=history.values)


def read_records(path: Path) -> tuple[Records, dict[str, Any]]:
    """The records, and the header that holds `extra`. Damage is a `ValueError`."""
    raw = io.BytesIO(read_bytes(path))
    try:
        return _parse(raw)
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen kinds on bad bytes
        raise ValueError(f"{path} is damaged") from error


def _parse(raw: io.BytesIO) -> tuple[Records, dict[str, Any]]:
    name = zipfile.ZipFile(raw).testzip()
    if name:
        raise ValueError(f"{name} fails its checksum")
    raw.seek(0)
    with np.load(raw, allow_pickle=False) as file:
        header = json.loads(file["header"].tobytes())
        arrays = (np.array(header["evaluations"]), file["eval_steps"], file["history"])
    step, diverged, version = (np.array(header[name]) for name in ("step", "diverged", "version"))
    table = MemberTable.of(columns_of(**header["settings"]), header["id"], header["id"], 0)
    table = dataclasses.replace(table, steps=np.array(header.get("steps", step)))
    marks = np.array([*map(MARKS.index, header.get("marks", [""] * len(step)))], np.int8)
    history = History(tuple(header["metrics"]), *arrays)
    progress = Progress(table, step, diverged, marks, history)
    return Records(progress, np.array(header["program"], object), version), header
