"""A run from start to end: plan it, open its folder, train, and write the results."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gridtrain.analysis.results import Results, named_objects
from gridtrain.analysis.stored_members import better_left_out
from gridtrain.engine import cache, debugging, devices
from gridtrain.engine.placement import memory
from gridtrain.errors import InputError, Interrupted, RunError
from gridtrain.garbage import collecting_rarely
from gridtrain.grid.grid import Grid, with_default, without_aliases
from gridtrain.grid.options import Options
from gridtrain.plan.idle import check_axes
from gridtrain.plan.plan import Plan
from gridtrain.runner import interrupts
from gridtrain.runner.executors.inline import InlineExecutor
from gridtrain.runner.executors.local import LocalExecutor
from gridtrain.runner.folder import Folder, claim, open_saves
from gridtrain.runner.jobs import SAVE_SECONDS, Executor, RunSpec
from gridtrain.runner.loop import Loop
from gridtrain.runner.output import preview
from gridtrain.runner.output.callbacks import Callback, Guarded, load_callback
from gridtrain.runner.output.ending import how_to_continue, sign_off
from gridtrain.runner.output.progress import Console
from gridtrain.runner.output.trackers import make_trackers
from gridtrain.runner.recorder import RunRecorder
from gridtrain.runner.resume.admission import Admission
from gridtrain.runner.run_info import Origin, first_info, note_constants, note_groups
from gridtrain.search.base import Outlook, Search
from gridtrain.search.choices import ChosenSearch
from gridtrain.search.ranking import Ranking, check_default_metric
from gridtrain.store import directory, shared
from gridtrain.store.files import writing
from gridtrain.store.saves import Saves
from gridtrain.store.view import RunView
from gridtrain.task.binding.bindings import Bindings
from gridtrain.task.binding.named_tasks import load_task
from gridtrain.task.task import AnyTask, Task

MakeExecutor = Callable[[Bindings, RunSpec, Saves, Plan], Executor]


@collecting_rarely()
def run_sweep(
    task: AnyTask | str | None,
    grid: Grid,
    options: Options,
    *,
    origin: Origin | None = None,
    callbacks: Iterable[Callback] = (),
    make_executor: MakeExecutor | None = None,
) -> Results | None:
    """Trains the grid. Returns None for a dry run. `make_executor` puts the jobs elsewhere."""
    with debugging.set_aside() as debug:
        if debug and (make_executor or options.executor != "local"):
            raise InputError(
                "jax_disable_jit and jax_debug_nans are for debugging in this process. Turn them "
                "off, or drop the launcher or executor=."
            )
        return _run(task, grid, options, origin or Origin(), callbacks, make_executor, debug)


def _run(
    task: AnyTask | str | None,
    grid: Grid,
    options: Options,
    origin: Origin,
    callbacks: Iterable[Callback],
    make_executor: MakeExecutor | None,
    debug: debugging.Debugging | None,
) -> Results | None:
    started = time.perf_counter()
    if options.out:
        directory.is_run(Path(options.out))
    make_trackers(options.trackers, ".")
    callbacks = [*callbacks, *map(load_callback, options.callbacks)]
    if options.dry_run:
        make_executor = None
    elif options.executor == "ray":
        make_executor = _ray(options)
    if make_executor:
        devices.leave_accelerators()
    if isinstance(task, str):  # imported only now, as its module may start JAX
        task = load_task(task)
    elif task is None:
        task = Task()
    bindings = Bindings(task)
    if bindings.takes_section("optimizer"):
        grid = without_aliases(grid)
    grid = with_default(grid, "data.folds", bindings.folds)
    search = ChosenSearch(options, grid)
    sweep = _plan(bindings, grid, options, search, local=make_executor is None, merges=not debug)
    plan, options = sweep.plan, sweep.options
    if options.dry_run:
        preview.dry_run(plan, options, sweep.ranking, sweep.outlook)
        return None

    with contextlib.ExitStack() as stack:
        console = stack.enter_context(contextlib.closing(Console(options.quiet)))
        for line in preview.plan_lines(plan, sweep.ranking):
            console.note(line)
        folder = claim(stack, plan, options, sweep.outlook)
        trackers = make_trackers(options.trackers, folder.path)
        watchers = Guarded([*trackers, *callbacks], lambda text: console.say(f"warning: {text}"))
        run = _OpenRun(stack, sweep, folder, origin, console, watchers, debug)
        view = run.train(stack, InlineExecutor if debug else make_executor or _local, started)
    objects = named_objects(
        {key: real}
        for key, column in plan.members.settings.items()
        for real in column.objects.values()
    )
    return Results(
        folder.path, view, task=task, objects=objects, trusted=True, keep_alive=folder.temporary
    )


@dataclass(frozen=True)
class _Sweep:
    """A run that has been checked and traced. Nothing has been written."""

    bindings: Bindings
    grid: Grid
    options: Options
    search: Search
    plan: Plan
    ranking: Ranking
    outlook: Outlook


def _plan(
    bindings: Bindings, grid: Grid, options: Options, search: Search, *, local: bool, merges: bool
) -> _Sweep:
    plan = search.plan(functools.partial(Plan, grid, bindings, local=local, merges=merges))
    info, is_default = plan.groups[0].info, not options.rank_by
    options = options.as_plain_data().replace(rank_by=options.rank_by or info.rank_by)
    ranking = Ranking.of(options, plan.metrics, plan.axes)
    ranking.check_is_curve(options, plan.unproved_curves)
    if is_default:
        check_default_metric(ranking.metric, info.unread)
    check_axes(plan, labels={*grid.labels, *options.compare, *options.replicates})
    outlook = search.check(plan, ranking)
    if local:
        budget = memory.budget(options.max_memory)
        for group in plan.groups:
            memory.check_one_fits(group.learner, group.spec, budget)
    return _Sweep(bindings, grid, options, search, plan, ranking, outlook)


class _OpenRun:
    """A sweep in the folder that it holds. Making it checks the plan against what is stored."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        sweep: _Sweep,
        folder: Folder,
        origin: Origin,
        console: Console,
        watchers: Guarded,
        debug: debugging.Debugging | None,
    ) -> None:
        self._sweep, self._folder, self._origin, self._watchers = sweep, folder, origin, watchers
        plan, old = sweep.plan, folder.overwritten
        self._spec = RunSpec(
            folder.path, folder.options, sweep.ranking, plan.metrics, sweep.outlook, debug
        )
        self._saves = saves = open_saves(stack, folder, plan, sweep.outlook)
        # Without jit every operation is a program, and those would crowd out the cache's others.
        stack.enter_context(cache.enabled(False if debug else folder.options.compile_cache))
        later = sweep.search.open(saves, console)
        self._ahead = plan.extended(later) if later else plan
        """The plan with the members that the search is known to add."""
        info = first_info(plan, sweep.grid, self._spec, saves, origin)
        self._admission = Admission(plan, self._spec, saves, console, info)
        self._admission.reconcile(self._ahead, old.size if old else 0)
        on_steps = old.discard if old else lambda: None
        self._recorder = RunRecorder(plan, info, self._spec, saves, console, watchers, on_steps)

    def train(
        self, stack: contextlib.ExitStack, make_executor: MakeExecutor, started: float
    ) -> RunView:
        """Runs the search to its end, and writes the results. `started` is when the run began."""
        sweep, recorder, info = self._sweep, self._recorder, self._recorder.info
        info["seconds"]["plan"] = time.perf_counter() - started
        # Entered first, so that it also covers closing the executor and the loaders that it holds.
        more_seconds = 0.0 if sweep.plan.local else SAVE_SECONDS
        deadline = interrupts.deadline(self._saves.flush, self._give_up, more_seconds)
        count_down = stack.enter_context(deadline)
        executor = make_executor(sweep.bindings, self._spec, self._saves, sweep.plan)
        stack.callback(executor.close)
        from_shell = self._origin.command is not None
        catching = interrupts.catching(executor.stop, count_down, owns_process=from_shell)
        caught = stack.enter_context(catching)
        foreseen = self._admission.foresee(recorder.view(), self._ahead.members)
        self._watchers.on_start(recorder.begin(foreseen))

        loop = Loop(sweep.plan, self._spec, self._saves, executor, recorder, self._admission)
        began = time.perf_counter()
        with self._writing_what_it_can():
            loop.run(sweep.search, lambda: bool(caught.number))
            info["seconds"]["train"] = time.perf_counter() - began - info["seconds"]["compile"]
            info["finished"] = not caught.number
            self._complete_store(info["finished"])
            if info["finished"]:
                note_constants(info, sweep.plan)
                info["left_out"] = better_left_out(self._saves, recorder.view())
        note_groups(info, sweep.plan)
        info["seconds"]["save"] = self._saves.seconds
        info["seconds"]["total"] = time.perf_counter() - started

        view, old = recorder.end(), self._folder.overwritten
        self._watchers.on_end(view)
        recorder.console.close()
        sign_off(recorder.console, info, self._spec.options, is_old_kept=bool(old and old.is_kept))
        if not info["finished"]:
            raise Interrupted(caught.number)
        return view

    def _give_up(self) -> None:
        """Comes just before the process exits, as the run has not stopped after SIGTERM."""
        if self._folder.temporary:
            self._folder.temporary.delete()
        console = self._recorder.console
        console.close()
        console.say(
            "warning: the run did not stop in time after SIGTERM, so it ends at its last "
            "checkpoint. A loader or other code of yours may be stuck."
        )
        console.say(how_to_continue(self._spec.options, self._recorder.info))

    def _complete_store(self, is_finished: bool) -> None:
        saves = self._saves
        with writing(saves.folder):
            if is_finished:
                self._recorder.drop_losers(final=True)
            saves.tidy(superseded=is_finished)
            if is_finished:
                shared.prune(saves.run, saves.programs_with_state())

    @contextlib.contextmanager
    def _writing_what_it_can(self) -> Iterator[None]:
        """After a failure, brings the tables up to date with what has reached the disk."""
        try:
            yield
        except (InputError, RunError):
            with contextlib.suppress(InputError, RunError):
                self._recorder.forget_unwritten()
                self._recorder.end()
            raise


def _local(bindings: Bindings, run_spec: RunSpec, saves: Saves, plan: Plan) -> Executor:
    return LocalExecutor(bindings, run_spec, saves, plan.groups)


def _ray(options: Options) -> MakeExecutor:
    from gridtrain.runner.executors.ray.cluster import check_reachable

    check_reachable(options)
    from gridtrain.runner.executors.dispatch import Dispatcher
    from gridtrain.runner.executors.ray.pool import RayPool
    from gridtrain.runner.executors.supervisor import Supervisor

    return lambda *run: Supervisor(Dispatcher(*run), RayPool)
