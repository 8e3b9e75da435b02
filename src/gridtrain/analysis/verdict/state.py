"""The verdict's lines on the state of a run: what has yet to train, has failed, or is not shown."""

from collections import Counter
from collections.abc import Iterator

from gridtrain.analysis.commands import continuing_command
from gridtrain.analysis.shell import shell_command
from gridtrain.analysis.verdict.wording import Line
from gridtrain.store.info import is_running
from gridtrain.store.view import RunView
from gridtrain.text import count, duration, printable


def unfinished_lines(view: RunView, compared_at: int | None = None) -> Iterator[Line]:
    """How many members are pending or have failed, why they failed, and what comes next."""
    grid, info = view.grid, view.info
    left = Counter(grid.status[grid.marked("", "failed")])
    if not left:
        return
    parts = ", ".join(f"{amount:,} {status}" for status, amount in sorted(left.items()))
    text = f"{parts} of {count(len(grid), 'member')}, so the ranking may change."
    if compared_at is not None:
        text += f" All are compared at step {compared_at:,}, which all that began have reached."
    live = info["live"]
    if live and is_running(info):
        rest = "" if live["left"] is None else f", with about {duration(live['left'])} left"
        yield Line("Running", f"{live['share']:.0%} done{rest}. {text}")
    else:
        text += " The same command takes them up again."
        yield Line("Unfinished", text, continuing_command(info))
    for error in info["errors"] if "failed" in left else ():
        first, _, rest = error.partition("\n")
        yield Line("Failed", printable(first), "\n".join(map(printable, rest.split("\n"))).strip())


def left_out_lines(view: RunView) -> Iterator[Line]:
    """That the folder has a better config than any of the latest command's."""
    info, better = view.info, view.info["left_out"]
    if better and not info.get("overrides"):
        text = f"the folder also has {printable(better)}, which is better. To see all that it has"
        if info["command"] is None:
            yield Line("Left out", f'{text}, open it with members="all".')
        else:
            yield Line(
                "Left out", f"{text}:", shell_command(["show", info["out"] or ".", "members=all"])
            )
