"""`gridtrain show` and `gridtrain report`, which read a run and train nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gridtrain.analysis.reranking import KEYS
from gridtrain.errors import InputError, RunError, suggest
from gridtrain.grid.keys import AXIS_LISTS

_KEYS = ("members", "where", *KEYS)
_USAGE = """\
usage: gridtrain show DIR... [KEY=VALUE ...]     print a run's table and verdict
       gridtrain report DIR... [KEY=VALUE ...]   write its report.html again

Several folders are read as one run. members=all reads all that a folder has, and
'where=lr>=0.01 optimizer=sgd' picks members.

keys: """ + ", ".join(_KEYS)


def revisit(action: str, words: Sequence[str]) -> None:
    """Shows a stored run, or rebuilds its report, ranked as the words ask."""
    if "--help" in words or "-h" in words:
        print(_USAGE)
        return
    folders, changes = _split(action, words)
    members, where = changes.pop("members", "latest"), changes.pop("where", None)

    from gridtrain.analysis.folders import read_folders

    view, _ = read_folders(folders, members, where, changes, f"gridtrain {action}")
    folder = folders[0]
    if action == "show":
        from gridtrain.analysis.terminal import print_results

        print_results(view)
    else:
        from gridtrain.analysis.report import write_report

        try:
            path = write_report(view, folder)
        except OSError as error:
            raise RunError(
                f"{folder / 'report.html'} cannot be written: {error.strerror}. Copy the run to a "
                "folder that you can write to, or read it with gridtrain show."
            ) from error
        print(path)


def _split(action: str, words: Sequence[str]) -> tuple[list[Path], dict[str, Any]]:
    folders: list[str] = []
    changes: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or Path(word).is_dir():  # a folder may well be named lr=0.1
            folders.append(word)
        elif key == "out":
            folders.append(text)
        elif key == "where":
            changes[key] = f"{changes.get(key, '')} {text}"
        elif key in _KEYS:
            changes[key] = _value(key, text)
        else:
            raise InputError(f"gridtrain {action} takes no key {key!r}. {suggest(key, _KEYS)}")
    if not folders:
        raise InputError(
            f"gridtrain {action} needs a run folder, as in gridtrain {action} runs/mlp."
        )
    return [Path(folder).expanduser() for folder in folders], changes


def _value(key: str, text: str) -> Any:
    if text == "null":
        return None
    if key in AXIS_LISTS:
        return text.removeprefix("[").removesuffix("]") or None
    try:
        return float(text) if key == "target.value" else text
    except ValueError:
        return text  # for the key's rule to refuse
