"""What the runner and the user are told about a group's task. The engine sees none of it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from gridtrain.data.prepared import Prepared
from gridtrain.data.splits import form
from gridtrain.jax_config import seed_key

if TYPE_CHECKING:
    from gridtrain.task.scores.constant import ConstantPredictor


@dataclass(frozen=True)
class Part:
    """A piece of the user's code or data. Stored members are reused only if none has changed."""

    content: str | None = None
    """Text that differs if the part does."""
    function: Callable[..., Any] | None = None
    """The part's computation, which is traced with `arguments`."""
    arguments: Sequence[Any] = ()
    written_as: Sequence[Any] = ()
    """The user's own functions and classes behind `function`, for their source text."""
    constants: str = ""
    """A digest of arrays that the computation is given, and that its trace does not show."""
    on_host: Sequence[Any] = ()
    """Functions and objects that run outside any trace, and so are compared as Python code."""
    host_keys: Collection[str] = ()
    """The settings that they are given. An id has only the name of a function among those."""
    loaders: Mapping[str, Any] | None = None
    """By split, what reading each of a data set's loaders has shown."""
    name: str | None = None
    """What to call the part in a message."""
    drawn: Any = None
    """Arrays made from a device's random floats, whose last bits differ between processors. They
    are compared up to rounding, and `content` then serves only for runs stored without them."""


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """What tracing one group has shown, beside its `Learner`."""

    parts: Callable[[Collection[int]], Mapping[str, Part]] = lambda seeds: {}
    """What members with these seeds are trained from, by the name that a message would use."""
    manifest: Mapping[str, Any] = field(default_factory=dict)
    """What is needed to predict later without the data, as JSON."""
    weight_prefixes: tuple[str, ...] = ("",)
    """The state's arrays that are needed to use a member have names that start with these."""
    rank_by: str | None = None
    """The metric to rank on by default, where the names alone would suggest another."""
    unproved_curves: Collection[str] = ()
    """The arrays of a whole run that may each be a curve or a sample."""
    unread: Sequence[str] = ()
    """The arrays of a whole run that are stored, and are neither metrics nor its state."""
    defining_keys: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By metric, the settings that change how it is computed, such as a weight in the loss."""
    adjusted: Collection[str] = ()
    """The state's arrays that the optimizer adjusts. They follow a change of traced keys only."""
    rows_together: Mapping[Any, int] = field(default_factory=dict)
    """The size of the evaluation's batches, by data set and split, where a score depends on it."""
    overlap: float | None = None
    """See `Dataset.overlap`."""
    constant: "ConstantPredictor | None" = None
    """What the test scores are to be held against."""
    rules: Collection[str] = ()
    """The names of the rules in `store.migrate.RULES` that decide these members' numbers."""
    notes: tuple[str, ...] = ()
    """What the user should be told before training."""
    caveats: tuple[str, ...] = ()
    """What the verdict should say about the scores."""


def data_part(data: Prepared) -> Part:
    """A data set is known by its values. A function of a key is known by its trace instead."""
    part = Part(data.fingerprint, loaders=data.surveys, name=data.dataset.source)
    given = {name: getattr(data.dataset, name) for name in data.names}
    samplers = {name: split for name, split in given.items() if form(split, name) == "sampler"}
    if not samplers:
        return part
    return replace(
        part,
        function=lambda key: [sample(key) for sample in samplers.values()],
        arguments=[seed_key(0)],
        written_as=list(samplers.values()),
        constants=data.digest([name for name in data.names if name not in samplers]),
        drawn=[data.arrays[name] for name in samplers],
    )
