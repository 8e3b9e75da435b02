"""The places inside gridtrain that tests reach for, where the public interface has no way in.

Each is named only here, and is imported when it is used. So when code moves, this file is the one
to mend, and only the tests that use that place fail until then. A path is for
`monkeypatch.setattr`, or for `find`.
"""

import contextlib
import pkgutil
from pathlib import Path

# Limits, which tests lower so that a small job crosses them.
LARGEST_SCORED_ARRAY = "gridtrain.task.scores.batching.LARGEST_ARRAY"
SCORED_PIECE_BYTES = "gridtrain.task.scores.of_outputs._PIECE_BYTES"
FEWEST_EVALUATIONS_ON_DEVICE = "gridtrain.engine.frequent._FEWEST_IN_A_RUN"
ROUND_SECONDS = "gridtrain.runner.chunk_loop._ROUND_SECONDS"
COPIES_OF_A_POPULATION = "gridtrain.runner.folder.STATES_IN_MEMORY"
TRACKER_FLUSH_SECONDS = "gridtrain.runner.output.trackers._FLUSH_SECONDS"
PROGRESS_LINE_SECONDS = "gridtrain.runner.output.progress._LINE_SECONDS"
GRACE_SECONDS = "gridtrain.runner.interrupts._GRACE_SECONDS"
LEASE_SECONDS = "gridtrain.store.directory._LEASE_SECONDS"
TABLES_ARE_DUE = "gridtrain.runner.recorder._Chore.is_due"

# Calls, which tests count, watch or break.
ADVANCE = "gridtrain.engine.compiled.CompiledGroup.advance"
SHARED_ON_DEVICE = "gridtrain.engine.compiled.CompiledGroup.shared.func"
EVALUATION_MEANS = "gridtrain.engine.chunk.Chunk._means"
WRITE_STATE = "gridtrain.store.checkpoint.write"
READ_STATE = "gridtrain.store.checkpoint.read"
ORBAX = "gridtrain.store.checkpoint.orbax"
PYTHON_SWEEP = "gridtrain.runner.api.run_sweep"
CACHE_FOLDER = "gridtrain.engine.cache.folder"

# The cost of a step, and the rows on which a function is traced to see how it treats them.
COST = "gridtrain.engine.cost.cost"
PROBED_ROWS = "gridtrain.jaxprs.rows.MANY"

# The event by which an executor tells the runner of new evaluations.
ADVANCED = "gridtrain.runner.jobs.Advanced"

WATCHED_ROUNDS = """
from gridtrain.engine.chunk import Chunk


def advance(self, *args, advance=Chunk.advance):
    before_round(self.step)
    return advance(self, *args)


Chunk.advance = advance
Chunk.longest_round = property(lambda self: longest_round(self.step))
"""
"""Source for a module that defines `before_round(step)` and `longest_round(step)`."""


def find(path):
    """The object at one of the paths above."""
    return pkgutil.resolve_name(path)


def spy(monkeypatch, path):
    """A list that gets the arguments of each call of the function at `path`."""
    calls, real = [], find(path)

    def recording(*arguments):
        calls.append(arguments)
        return real(*arguments)

    monkeypatch.setattr(path, recording)
    return calls


@contextlib.contextmanager
def step_compiles():
    """A list that gets an item each time a group's training loop is sent to the compiler."""
    import jax

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("jaxpr_to_mlir_module_duration") and "advance" in fun_name:
            found.append(fun_name)

    found = []
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def _plan(task, axes, **keys):
    import gridtrain as gt
    from gridtrain.plan.plan import Plan
    from gridtrain.task.binding.bindings import Bindings

    bindings = Bindings(task)
    grid = gt.Grid(axes)
    return Plan(grid, bindings, grid.iter_points(None), **keys), bindings


def learners(task, **axes):
    """What the engine is given for each group."""
    return [group.learner for group in _plan(task, axes)[0].groups]


def layout_by_rule(task, **axes):
    """The layout that a grid of one group gets before any timing, with ample memory."""
    from gridtrain.engine.budget import Budget
    from gridtrain.engine.placement import rule

    (group,) = _plan(task, axes)[0].groups
    return rule.by_rule(group.learner, group.spec.settings, group.spec.seeds, Budget(10**9))


def state_partitions(task, **axes):
    """The `PartitionSpec` of each array of the members' state, by name."""
    from gridtrain.engine.packing import Packing

    (learner,) = learners(task, **axes)
    shapes = layout_by_rule(task, **axes).state_shapes(Packing(learner.state_shape).shapes)
    return {name: shape.sharding.spec for name, shape in shapes.items()}


def dependence(function, *arrays):
    """How the first result of `function(*arrays)` depends on the arrays' rows."""
    import jax

    from gridtrain.jaxprs.rows import FEW, MANY, dependences, resized

    traces = (jax.make_jaxpr(function)(*resized(arrays, rows)) for rows in (FEW, MANY))
    return dependences(*traces)[0]


def head(function, inputs):
    """What a model's outputs are taken for: logits, softmax, sigmoid or log_sigmoid."""
    import jax

    from gridtrain.task.models.heads import head_of

    found = head_of(jax.make_jaxpr(function)(inputs))
    return found.value if found else "unknown"


def dispatcher(folder, axes, steps, **options):
    """The driver's side of a remote run of the default task, and a job for each group."""
    import gridtrain as gt
    from gridtrain.grid.options import Options
    from gridtrain.runner.executors.dispatch import Dispatcher
    from gridtrain.runner.jobs import Job, RunSpec
    from gridtrain.search.base import Outlook
    from gridtrain.search.ranking import Ranking
    from gridtrain.store.saves import Saves

    (folder / "store" / "programs").mkdir(parents=True)
    plan, bindings = _plan(gt.Task(), axes, local=False)
    options = Options(**options)
    ranking = Ranking.of(options, plan.metrics)
    run_spec = RunSpec(folder, options, ranking, plan.metrics, Outlook())
    jobs = [Job(group.spec, members, steps) for group, members in plan.by_group()]
    return Dispatcher(bindings, run_spec, Saves(folder), plan), jobs


def save_first_member(folder, part, step):
    """Saves as a worker would that had trained the first member of a job's part to `step`."""
    from gridtrain.store.saves import Saves
    from gridtrain.store.view import Progress

    progress = Progress.new(part.members.take([0]), ("val_loss",))
    progress.step[0] = step
    saves = Saves(Path(folder))
    saves.write(progress, part.program, None)
    saves.flush()


def compile_each_program_once(monkeypatch):
    """Has runs share their compiled groups, where the step, the data and the layout are equal."""
    from gridtrain import jaxprs
    from gridtrain.data.splits import hash_arrays
    from gridtrain.engine.placement import width

    compile_group, groups = width.CompiledGroup, {}

    def compiled(learner, layout, *rest):
        key = jaxprs.digest(learner.step_jaxpr), hash_arrays(learner.shared), layout
        if key not in groups:
            groups[key] = compile_group(learner, layout, *rest)
        return groups[key]

    monkeypatch.setattr(width, "CompiledGroup", compiled)


def keys():
    """The keys that every config lists: a whole run's, and a member's with their defaults."""
    from gridtrain.grid.keys import MEMBER_KEYS, RUN_KEYS

    defaults = {name: key.default for name, key in MEMBER_KEYS.items() if not key.may_clash}
    return {name for name, key in RUN_KEYS.items() if not key.may_clash}, defaults


def every_key():
    """All the keys that gridtrain takes for its own."""
    from gridtrain.grid.keys import KEYS

    return set(KEYS)
