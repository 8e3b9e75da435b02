"""The test scores of a predictor that ignores its inputs, which any useful model must beat."""

import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data.prepared import Prepared
from gridtrain.task import metrics
from gridtrain.task.contract import HParams
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models.heads import Head
from gridtrain.task.scores.evaluator import Evaluator
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.scores.of_outputs import OutputScorer
from gridtrain.task.scores.values import batch_loss

_BYTES_AT_ONCE = 64_000_000
_PRECISE = {"ftol": 1e-12, "gtol": 1e-7, "maxiter": 100}
_RAREST = 1e-7
"""The probability of a class that no training row has. With 0, its loss would be infinite."""


class ConstantPredictor:
    """Outputs the training rows' mean target or class frequencies, to the task's own scores.

    Only its writer knows what a loss of the user's takes: logits, a log-rate or the amount itself.
    Under such a loss the output is the constant that fits the training rows best.
    """

    def __init__(
        self,
        scorer: OutputScorer,
        loss: ScoreFunction,
        data: Prepared,
        member: Member,
        eval_batch_size: int | None,
    ) -> None:
        self._scorer, self._data, self._member = scorer, data, member
        self._eval_batch_size = eval_batch_size
        is_by_distance = loss.function in (metrics.mse, metrics.mae)
        self._has_classes = loss.takes_logits or (data.has_labels and "accuracy" in scorer.tallies)
        self._wants_logits = self._has_classes and not is_by_distance
        self.predicts = "class frequencies" if self._has_classes else "mean target"
        self._is_fitted = not (loss.is_built_in or loss.takes_logits)
        self._is_fitted &= scorer.head in (Head.LOGITS, None)
        if self._is_fitted:
            self.predicts = "best constant"

    @staticmethod
    def fits(scorer: OutputScorer, data: Prepared) -> bool:
        """Whether there are test rows, and one array of outputs for one of labels or amounts."""
        outputs, targets = scorer.outputs, data.example[1]
        if "test" not in data.names or not all(hasattr(x, "shape") for x in (outputs, targets)):
            return False
        is_one_each = outputs.size == targets.size and outputs.shape[:1] == targets.shape[:1]
        return is_one_each or (data.has_labels and outputs.size == targets.size * outputs.shape[-1])

    @property
    def identity(self) -> Hashable:
        """Equal for predictors that get the same scores."""
        scorer = self._scorer
        functions = scorer.functions(self._member.settings.static)
        return id(self._data), scorer.outputs.shape, scorer.head, functions, self._eval_batch_size

    def scores(self) -> dict[str, float]:
        """Each test metric that is defined for it."""
        constant, data = self._output(), self._data.only(("test",))
        if constant is None:
            return {}
        scorer = self._scorer.with_outputs(lambda shape: jnp.broadcast_to(constant, shape))
        evaluator = Evaluator(data, [scorer], self._eval_batch_size)
        evaluation = evaluator.evaluation(None)

        @jax.jit
        def evaluate(batch: Any) -> Any:
            return evaluator(self._blank(), batch)

        streamed = evaluation.streamed(_BYTES_AT_ONCE) if evaluation.streamed else ()
        results, counts = [], np.zeros(())
        for batches in (evaluation.batches(_BYTES_AT_ONCE), streamed):
            for each in batches:
                results.append(jax.device_get(evaluate(each.batch)))
                counts = counts + each.counts
        if evaluation.host_sums:
            sums, gathered = zip(*results, strict=True)
            results = [*sums, evaluation.host_sums(HParams(0, {}), gathered)]
        with np.errstate(all="ignore"):
            means = np.sum(results, 0, float) / np.maximum(counts, 1)
            values = evaluation.from_means(means[None])[0].tolist()
        return {k: v for k, v in zip(evaluation.metrics, values, strict=True) if np.isfinite(v)}

    def _blank(self) -> Member:
        blank, static = jax.tree.map(jnp.zeros_like, self._member), self._member.settings.static
        return blank.replace(settings=MemberSettings(static, blank.settings.hparams, is_plain=True))

    def _fit(self, mean: np.ndarray) -> np.ndarray | None:
        """The output with the least training loss, or None if the loss has no least value."""
        from scipy.optimize import minimize

        scorer, targets = self._scorer, self._data.pairs["train"][1]
        row = scorer.outputs.shape[1:]
        stride = -(-4 * len(targets) * math.prod(row) // _BYTES_AT_ONCE)

        @jax.jit
        @jax.value_and_grad
        def loss(constant: jax.Array, targets: Any) -> jax.Array:
            outputs = jnp.broadcast_to(constant, (len(targets), *row)).astype(scorer.outputs.dtype)
            return batch_loss(scorer.loss(self._blank(), scorer.head, outputs, targets))

        def on_host(constant: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(constant, targets[::stride])
            return float(np.nan_to_num(value, nan=np.inf)), np.asarray(gradient, float)

        start = min((mean, np.log(np.maximum(mean, _RAREST))), key=lambda x: on_host(x)[0])
        with np.errstate(all="ignore"):
            found = minimize(on_host, start, jac=True, method="L-BFGS-B", options=_PRECISE).x
        return found if (abs(found) < 100 * (1 + abs(targets).max())).all() else None

    def _output(self) -> np.ndarray | None:
        """One row's output, or one position's, in the form that the model would give it."""
        outputs, targets = self._scorer.outputs, self._data.pairs["train"][1]
        reading = self._scorer.reading
        if outputs.size > self._data.example[1].size:
            labels = targets.ravel().astype(int)
            labels = labels[reading.real(targets).ravel()] if reading.has_padding else labels
            mean = np.bincount(labels[labels >= 0], minlength=outputs.shape[-1]) / len(labels)
            is_softmax = True
        else:
            columns = outputs.shape[-1] if outputs.ndim > 1 else 1
            mean = targets.reshape(-1, columns).mean(0, dtype=float)
            is_softmax = columns > 1 and bool(np.isclose(mean.sum(), 1))
        if self._is_fitted:
            fitted = self._fit(mean)
            if fitted is not None:
                return fitted.astype(outputs.dtype)
            if not is_softmax:
                return None
        # A loss that falls without end as an output grows takes log-probabilities.
        if (self._wants_logits or self._is_fitted) and self._scorer.head in (
            Head.LOGITS,
            Head.LOG_SIGMOID,
        ):
            mean = np.clip(mean, _RAREST, 1 - _RAREST)
            is_log = is_softmax or self._scorer.head is Head.LOG_SIGMOID
            mean = np.log(mean if is_log else mean / (1 - mean))
        return mean.astype(outputs.dtype)
