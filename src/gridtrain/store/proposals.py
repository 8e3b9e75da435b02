"""A search's proposals. A round is stored before it trains, so a resumed run has it too."""

from pathlib import Path

from gridtrain.errors import InputError
from gridtrain.grid.space import Proposal
from gridtrain.store.files import read_json, write_json, writing


def _path(run: Path, search: str) -> Path:
    return run / "store" / "proposals" / f"{search}.json"


def read_rounds(run: Path, search: str) -> list[list[Proposal]]:
    """The rounds of the search with this id, if the folder has any."""
    path = _path(run, search)
    try:
        stored = read_json(path)
        return [[tuple(proposal) for proposal in each] for each in stored["rounds"]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged, so the proposals are lost. Delete that file to search "
            "again from what the stored members have scored."
        ) from None


def write_rounds(run: Path, search: str, rounds: list[list[Proposal]]) -> None:
    """Replaces the rounds of the search with this id."""
    path = _path(run, search)
    with writing(run):
        path.parent.mkdir(exist_ok=True)
        write_json(path, {"rounds": rounds})
