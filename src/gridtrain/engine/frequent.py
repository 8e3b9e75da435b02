"""Whether a run evaluates so often that the device should do so inside its own loop."""

import numpy as np

from gridtrain.engine.compiled import TRACING, CompiledGroup
from gridtrain.engine.cost import evaluation_seconds, step_seconds

_TRIP_SECONDS = 1e-3
"""About what an evaluation's return to the host costs."""
_FEWEST_IN_A_RUN = 1000
"""With fewer evaluations, those trips cost less than one more program does."""
_FEWEST_IN_A_CALL = 4
_ROUND_SECONDS = 1.0


def evaluations_per_call(group: CompiledGroup, steps: int, every: int) -> int:
    """How many evaluations `Chunk.advance_and_evaluate` should make at once, or 0."""
    learner, layout, most = group.learner, group.layout, group.feed.capacity // every
    needs_host = learner.streams or learner.evaluation.host_sums is not None
    if needs_host or steps // every < _FEWEST_IN_A_RUN or most < _FEWEST_IN_A_CALL:
        return 0
    batches = [each.batch for each in learner.evaluation.batches(group.eval_bytes)]
    with TRACING:
        member = every * step_seconds(learner) + evaluation_seconds(learner, batches)
    seconds = member * group.members / layout.lanes / layout.spread
    if seconds > 10 * _TRIP_SECONDS:
        return 0
    return int(np.clip(_ROUND_SECONDS / max(seconds, 1e-9), _FEWEST_IN_A_CALL, most))
