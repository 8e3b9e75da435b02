"""`gridtrain export`, which writes a stored model to a folder that needs no gridtrain."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gridtrain.errors import InputError, suggest

_KEYS = ("member", "task", "model")
_USAGE = """\
usage: gridtrain export DIR FOLDER [KEY=VALUE ...]

Writes the refit of the run in DIR, or else its best member, to FOLDER.

keys: member=  best, refit, ensemble or a member's id
      task=    the import path of the run's own task, as in task=my_module.task
      model=   or that of its own model"""


def export(words: Sequence[str]) -> None:
    """Exports the member that the words name."""
    if "--help" in words or "-h" in words:
        print(_USAGE)
        return
    pairs = [word.partition("=")[::2] for word in words if "=" in word and not Path(word).is_dir()]
    keys, folders = dict(pairs), [w for w in words if "=" not in w or Path(w).is_dir()]
    unknown = min(keys.keys() - {*_KEYS}, default=None)
    if unknown is not None:
        raise InputError(f"gridtrain export takes no key {unknown!r}. {suggest(unknown, _KEYS)}")
    if len(folders) != 2:
        raise InputError(
            "gridtrain export needs a run's folder and one to write, as in gridtrain export "
            f"runs/mlp model, and was given {len(folders)}."
        )
    from gridtrain.analysis.open import open as open_run
    from gridtrain.task.binding.named_tasks import load_task
    from gridtrain.task.task import Task

    task: Any = Task(model=keys["model"]) if "model" in keys else None
    run = open_run(folders[0], load_task(keys["task"]) if "task" in keys else task)
    name = keys.get("member", "refit" if run.view.info["options"]["refit"] else "best")
    if name == "ensemble":
        chosen: Any = run.ensemble()
    else:
        chosen = run.refit if name == "refit" else run.load(run.best if name == "best" else name)
    print(f"wrote {chosen!r} to {chosen.export(folders[1])}")
