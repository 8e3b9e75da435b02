"""Members that were stored under a rule since corrected, where only their weights can show it.

Their kept weights are scored again, once, and a score that comes out otherwise replaces the stored
one. Their earlier evaluations and their training cannot be repeated, so from then on the run's
verdict says so. `store.migrate.CORRECTIONS` says which members these are.
"""

from collections.abc import Callable

import numpy as np

from gridtrain.errors import InputError
from gridtrain.plan.plan import Plan
from gridtrain.runner.curves import has_lost_weights
from gridtrain.runner.jobs import RunSpec
from gridtrain.runner.resume.rescoring import score_again
from gridtrain.store.directory import read_program
from gridtrain.store.info import RunInfo, read_info, write_info
from gridtrain.store.migrate import CORRECTIONS, corrected_version, mistake
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress
from gridtrain.text import count

_AGAIN = "Choose a new out=, or add overwrite=true, to train them again."


def correct(
    plan: Plan,
    rows: np.ndarray,
    run_spec: RunSpec,
    saves: Saves,
    info: RunInfo,
    say: Callable[[str], None],
) -> None:
    """Applies the rule to these of the plan's members, and adds to `info` what is left in doubt."""
    programs = {program for records in saves.current() for program in records.program}
    versions = {each: corrected_version(read_program(run_spec.run, each)) for each in programs}
    caveats = []
    if any(versions.values()):
        stored = saves.progress(plan.members.take(rows), run_spec.metrics)
        stored = stored.take((stored.history.lengths > 0) & ~stored.diverged)
        found = [versions[saves.program(id_)] for id_ in stored.table.id]
        _remember({version for version in found if version}, run_spec, info)
        stored = stored.take(np.array([version is not None for version in found], bool))
        has_state = saves.has_state(stored.table.id)
        changed = score_again(plan, stored.take(has_state), run_spec, saves, run_spec.metrics)
        if changed:
            say(
                f"note: {count(changed, 'member')} that an earlier gridtrain scored got new scores "
                "from the stored weights."
            )
        if not has_state.all():
            caveats.append(
                f"{count(int((~has_state).sum()), 'member')} that an earlier gridtrain scored kept "
                f"no weights to be scored again, so the ranking may be wrong. {_AGAIN}"
            )
    caveats += [
        f"Some members were trained by gridtrain {version}, which {CORRECTIONS[version].mistakes}. "
        f"Their kept weights have been scored again, but not their earlier evaluations. {_AGAIN}"
        for version in info["corrected"]
    ]
    info["caveats"] = list(dict.fromkeys([*info["caveats"], *caveats]))


def check_lost_weights(plan: Plan, stored: Progress, run_spec: RunSpec, saves: Saves) -> None:
    """Refuses whole runs that an earlier version stored as finished with NaN weights."""
    curves = plan.groups[0].learner.evaluation.curves
    programs = {program for records in saves.current() for program in records.program}
    wrong = {
        each: mistake(read_program(run_spec.run, each), ["lost weights"])
        for each in (programs if curves else ())
    }
    if not any(wrong.values()):
        return
    ids = stored.table.id[saves.has_state(stored.table.id) & ~stored.diverged]
    ids = [id_ for id_ in ids if wrong[saves.program(id_)]]
    for id_, state in zip(ids, saves.states(ids), strict=True):
        outputs = {name: array[None] for name, array in state.items()}
        if has_lost_weights(outputs, np.zeros(1, int), curves)[0]:
            raise InputError(
                f"{run_spec.shown} was trained by {wrong[saves.program(id_)]}. {_AGAIN}"
            )


def _remember(versions: set[str], run_spec: RunSpec, info: RunInfo) -> None:
    """A member that is scored again counts as this version's, so only run.json can remember it."""
    if not versions <= set(info["corrected"]):
        info["corrected"] = sorted({*info["corrected"], *versions})
        on_disk = read_info(run_spec.run) or info.copy()
        on_disk["corrected"] = info["corrected"]
        write_info(run_spec.run, on_disk)
