"""All that the engine knows of the user's code: three pure functions of one member.

    init(hparams, shared, initial_weights)       -> state
    step(state, hparams, shared, index, batch)   -> state, metrics
    evaluate(state, hparams, shared, batch)      -> sums over the batch, and any outputs to gather

None of them takes a random key. Keys are derived from `hparams.seed` and the step's `index`, so a
checkpoint holds no random state.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from gridtrain.data.batches.sources import BatchSource

State = Any
"""Any pytree of arrays."""
Metrics = Mapping[str, jax.Array]
"""The scalars that one step reports."""
DIVERGENCE = "@loss"
"""The name of a metric that is only checked: a member has diverged once it is not finite."""
Transform = Callable[[Callable[..., Any]], Callable[..., Any]]
"""A function transformation, in the sense of `jax.jit`."""


class HParams(NamedTuple):
    """What tells the members of a group apart. `vmap` maps over it."""

    seed: Any
    values: Mapping[str, Any]
    """A float for each traced setting, by its key."""
    constants: Mapping[str, Any] | None = None
    """The constants in which the members' traces differ. See `Lifted`."""
    is_real: Any = None
    """False for a tile's padding. Only the engine sets it, and a learner never sees it."""


class Shared(NamedTuple):
    """Arrays that all members read. They are not mapped, so a device holds them once."""

    data: Any = None
    """The arrays that `BatchSource.take` draws batches from."""
    weights: Any = None
    """Frozen arrays, by the names that they would have in a state. A run stores them once."""
    constants: Any = None
    """A `Program`'s `data`."""


class EvalBatch(NamedTuple):
    """The input of one call of `evaluate`."""

    batch: Any
    counts: np.ndarray
    """[sums]: how many examples this call adds to each sum. It is 0 for one that is no mean."""
    load: Callable[[], Any] | None = None
    """Computes the batch, if `batch` has only its shapes."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The batches that `evaluate` is called on, and how its sums become metrics."""

    metrics: tuple[str, ...] = ()
    """The names of the results of `from_means`. The last may be `DIVERGENCE`."""
    batches: Callable[[int], Sequence[EvalBatch]] = lambda most_bytes: ()
    """The batches that stay on the device. A member needs about `most_bytes` to score each."""
    streamed: Callable[[int], Iterable[EvalBatch]] | None = None
    """As `batches`, for those that each evaluation reads anew from a loader."""
    later_batches: Callable[[int], Iterable[EvalBatch]] = lambda most_bytes: ()
    """Zeros in each shape of a loader's batches. To find those, it reads the loaders through."""
    from_means: Callable[[np.ndarray], np.ndarray] = lambda means: means
    """Maps the sums, divided by their counts, from [members, sums] to [members, metrics]."""
    totals: tuple[str, ...] = ()
    """The columns whose sums are reported as they are, and so have no count."""
    host_sums: Callable[[HParams, Sequence[Any]], np.ndarray] | None = None
    """Computes more of one member's sums in NumPy, from the outputs that `evaluate` gathered."""
    gathered_bytes: int = 0
    """Bytes that one member sends to the host per evaluation."""
    cut: Callable[[int], Hashable] = lambda most_bytes: None
    """Equal for two evaluations on the same data if their batches are. It makes no batch."""
    skips: bool = False
    """Whether training skips a batch whose loss is not finite, which a training split may hold."""
    curves: Mapping[str, int] = field(default_factory=dict)
    """If one `step` is a whole run, the metrics are read from the state instead. This gives the
    length of each of those arrays, by name."""


class Lifted(Protocol):
    """The settings that the code got as plain values, where members differ in those too.

    Each combination of values is a *variant*. The variants' traces differ only in constants.
    """

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of those settings."""

    @property
    def first(self) -> "Learner":
        """The first variant by itself. It serves for questions about any variant's structure."""

    def constants(self, settings: Mapping[str, Any]) -> Mapping[str, np.ndarray]:
        """One member's `HParams.constants`. It traces the user's code if the variant is new."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Learner:
    """The three functions for the members of one group, with their inputs and shapes."""

    init: Callable[[HParams, Shared, Any], State]
    step: Callable[[State, HParams, Shared, jax.Array, Any], tuple[State, Metrics]]
    evaluate: Callable[[State, HParams, Shared, Any], Any]
    """Returns an array of sums or, if there is a `host_sums`, `(sums, outputs to gather)`."""

    hparams_shape: HParams
    state_shape: State
    step_jaxpr: Any
    step_metrics: tuple[str, ...]
    """The metrics of `step` that are recorded, each as its mean since the last evaluation."""

    shared: Shared
    initial_weights: Callable[[Sequence[int]], Any]
    """Maps seeds to the host arrays that `init` starts from, each of shape [seeds, ...]."""
    source: BatchSource
    evaluation: Evaluation

    x64: bool
    """Whether it must be traced and run in double precision, whatever its caller has set."""
    partitions: Mapping[str, tuple[Any, ...]]
    """Flax's partitioning annotations, by parameter path."""
    transform_model: Callable[[Transform], "Learner"] | None
    """Makes the same learner with its model transformed, before the model is differentiated."""
    lifted: Lifted | None = None
    watches_loss: bool = False
    """Whether the step's `DIVERGENCE` is its batch's loss, unless `Evaluation.skips`."""

    @property
    def last_finite(self) -> dict[str, str]:
        """The step's metrics that are kept from before a divergence, with the column of each."""
        is_loss = self.watches_loss and not self.evaluation.skips
        if not self.step_metrics and is_loss and "train_loss" in self.metrics:
            return {DIVERGENCE: "train_loss"}
        return {name: name for name in self.step_metrics}

    @property
    def metrics(self) -> tuple[str, ...]:
        """The columns of a member's history."""
        return tuple(m for m in (*self.step_metrics, *self.evaluation.metrics) if m != DIVERGENCE)

    @property
    def streams(self) -> bool:
        """Whether it reads a loader, which only one chunk may do at a time."""
        return self.source.ragged or self.evaluation.streamed is not None
