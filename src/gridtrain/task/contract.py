"""All that the engine knows of the user's code: pure functions of one member.

    init(hparams, shared, initial_weights)       -> state
    step(state, hparams, shared, index, batch)   -> state, metrics
    evaluate(state, hparams, shared, batch)      -> sums over the batch, and any outputs to gather

`Task`, `Program` and `gt.map` are adapters to these. Random keys are no arguments: an adapter
derives them from `hparams.seed` and the step's `index`, so a checkpoint holds no random state.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from gridtrain.data.batches.sources import BatchSource

State = Any
"""Any pytree of arrays."""
Metrics = Mapping[str, jax.Array]
"""Scalars of one step. A member has diverged once the one named `DIVERGENCE` is not finite."""
DIVERGENCE = "@loss"


class HParams(NamedTuple):
    """What tells the members of a group apart, and the one home of their traced values."""

    seed: Any
    values: Mapping[str, Any]
    """A float for each traced setting, by its key."""

    @property
    def floats(self) -> dict[str, jax.Array]:
        """One member's `values`, weakly typed: like Python's floats, they widen no array."""
        return {key: jax.lax.full_like(0.0, value) for key, value in self.values.items()}


class Shared(NamedTuple):
    """Arrays that all members read. They are not mapped, so a device holds them once."""

    data: Any = None
    """What `BatchSource.take` draws batches from."""
    weights: Any = None
    """Frozen arrays, by the names that they would have in a state. A run stores them once."""
    constants: Any = None
    """A `Program`'s `data`."""


class EvalBatch(NamedTuple):
    """One call's worth of evaluation."""

    batch: Any
    counts: np.ndarray
    """[sums]: how many examples this call adds to each sum."""
    load: Callable[[], Any] | None = None
    """Computes the batch, if `batch` has only its shapes."""


@dataclass(frozen=True)
class Part:
    """A piece of the user's code or data. Stored members are reused only if none has changed."""

    content: str | None = None
    """Text that differs if the part does."""
    function: Callable[..., Any] | None = None
    """Its computation, which is traced with `arguments`."""
    arguments: Sequence[Any] = ()
    written_as: Sequence[Any] = ()
    """The user's own functions and classes behind `function`, for their source text."""
    constants: str = ""
    """A digest of arrays that the computation is given, and that its trace does not show."""
    name: str | None = None
    """What to call it in a message."""
    drawn: Any = None
    """Arrays from a device's random floats, whose last bits differ between processors. They are
    compared to rounding, and `content` then serves only for runs that were stored without them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Learner:
    """The three functions for the members of one group, with their inputs and shapes."""

    init: Callable[[HParams, Shared, Any], State]
    step: Callable[[State, HParams, Shared, jax.Array, Any], tuple[State, Metrics]]
    evaluate: Callable[[State, HParams, Shared, Any], Any]
    """Returns an array of sums or, if there is a `host_sums`, `(sums, outputs to gather)`."""

    shared: Shared
    load_data: Callable[[], Any] | None = None
    """Computes `shared.data`, if that has only its shapes."""
    source: BatchSource
    initial_weights: Callable[[Sequence[int]], Any] = lambda seeds: None
    """From seeds to the host arrays that `init` starts from, each of shape [seeds, ...]."""
    eval_batches: Callable[[int], Sequence[EvalBatch]]
    """The batches that stay on the device, each needing about this many bytes for a member."""
    streamed_batches: Callable[[int], Iterable[EvalBatch]] = lambda most_bytes: ()
    """The batches that are read anew for each evaluation, of the same size."""
    streams: bool = False
    """Whether it reads a loader, which only one chunk may do at a time."""

    hparams_shape: HParams
    state_shape: State
    step_jaxpr: Any
    """From `trace_step`. A step's cost is read from it."""
    eval_metrics: tuple[str, ...]
    """Names of `from_means`' results. A last one named `DIVERGENCE` is checked, and not kept."""
    from_means: Callable[[np.ndarray], np.ndarray] = lambda means: means
    """From the sums over their counts, [members, sums], to [members, eval_metrics]."""
    host_sums: Callable[[HParams, Sequence[Any]], np.ndarray] | None = None
    """More of one member's sums, from its outputs on all resident or all streamed batches."""
    gathered_bytes: int = 0
    """Of those outputs, for one member."""
    rows_together: Mapping[Any, int] = field(default_factory=dict)
    """By data set and split, the size of the batches, where a score depends on it."""
    step_metrics: tuple[str, ...] = ()
    """Those of `step`'s metrics that are recorded, as their mean since the last evaluation."""
    curves: Mapping[str, int] = field(default_factory=dict)
    """If one `step` is the whole run: the state's arrays that are its metrics, and their sizes."""
    rank_by: str | None = None
    """The metric to rank on by default, where the names alone would suggest another."""

    weight_prefixes: tuple[str, ...] = ("",)
    """Of the state's arrays that are needed to use a member, and not only to train it."""
    transposed: frozenset[str] = frozenset()
    """The state's matrices that are held the other way round than a checkpoint has them."""
    partitions: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """Flax's partitioning annotations, by parameter path."""
    wrap_model: Callable[[Callable[[Any], Any]], "Learner"] | None = None
    """The same learner with a decorator on its model, inside the differentiation."""

    parts: Callable[[Collection[int]], Mapping[str, Part]]
    """What members with these seeds are trained from, by the name that a message would use."""
    manifest: Mapping[str, Any] = field(default_factory=dict)
    """What is needed to predict later without the data, as JSON."""
    x64: bool = False
    """Whether it must be traced and run under `jax_config.x64_if`, whatever its caller has."""
    format_version: int = 1
    """The first stored format whose readers would load its members rightly."""
    notes: tuple[str, ...] = ()
    """What the user should be told before training."""
    caveats: tuple[str, ...] = ()
    """What the verdict should say about its scores."""
    corrected: tuple[str, ...] = ()
    """The metrics that gridtrain 0.1.0 could get wrong for this task."""
    trains_otherwise: bool = False
    """Whether that version also gave its loss the wrong arguments, or ignored some of its model."""

    @property
    def metrics(self) -> tuple[str, ...]:
        """The columns of a member's history."""
        return tuple(m for m in (*self.step_metrics, *self.eval_metrics) if m != DIVERGENCE)


def hparams_shape(traced: Iterable[str]) -> HParams:
    """The shapes of one member's `HParams`."""
    scalar = jax.ShapeDtypeStruct((), jax.dtypes.canonicalize_dtype(float))
    return HParams(jax.ShapeDtypeStruct((), np.uint32), dict.fromkeys(traced, scalar))


def trace_step(jitted: Any, *arguments: Any) -> Any:
    """The jaxpr of a jitted step. Tracing it finds most of the user's mistakes."""
    jaxpr = jitted.trace(*arguments).jaxpr
    # A leaked tracer shows as a constant or as one more input, by JAX's version.
    hidden = len(jaxpr.in_avals) - len(jax.tree.leaves(arguments))
    if hidden or any(isinstance(constant, jax.core.Tracer) for constant in jaxpr.consts):
        raise TypeError("a traced value was kept between calls, as in a global or a cache")
    return jaxpr
