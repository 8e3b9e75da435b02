"""Whether a metric is better lower or higher, where its name settles that."""

import re

_LOWER = re.compile(
    r"loss(es)?|err(ors?)?|r?mse|r?msle|mae|s?mape|nll|perplexity|ppl|cost|regret|wer|cer"
    r"|crossentropy|xent|kl|bpc|brier|ece"
)
_HIGHER = re.compile(
    r"acc(uracy)?|f1|r2|au(c|roc|prc)|precision|recall|m?iou|bleu|psnr|ssim"
    r"|returns?|rewards?|success|likelihood|elbo"
)
_NEUTRAL = re.compile(
    r"rate|mean|avg|average|median|total|sum|macro|micro|weighted|final|last|ema"
    r"|train|val|valid|validation|eval|test|at|(top)?\d*"
)
"""Words that may follow the measure and leave its direction as it is."""
_TURNING = re.compile(
    r"neg(ative|ated)?|minus|inv(erse)?|to|until|per|of|delta|diff|change|gap|drop|gain"
    r"|std|var|variance"
)
"""Words that, before the measure, make it something else: `std_reward`, `time_to_success`."""


def sign_by_name(metric: str) -> int | None:
    """+1 if the name says that lower is better, -1 if higher, None if it does not say.

    The name must end in the measure. `reward_error` is an error, and `loss_scale` is no loss.
    """
    words, is_score = _words(metric), False
    while words and (words[-1] == "score" or _NEUTRAL.fullmatch(words[-1])):
        is_score |= words.pop() == "score"
    if not words or any(map(_TURNING.fullmatch, words)):
        return None
    if _LOWER.fullmatch(words[-1]):
        # A score made from a loss may run either way: `d2_log_loss_score` is better higher.
        return None if is_score and words[-1] != "brier" else 1
    return -1 if _HIGHER.fullmatch(words[-1]) else None


def sign_when_stored(metric: str) -> int | None:
    """The direction of a metric that a stored run was ranked by, though it was given none.

    Earlier versions took it from the last word that hinted at one, and such runs must still open.
    """
    words = _words(metric)
    for word in reversed(words):
        if _LOWER.fullmatch(word) or word in ("distance", "residual"):
            return 1
        if _HIGHER.fullmatch(word) or word in ("dice", "fitness", "correlation"):
            return -1
    return -1 if any(re.fullmatch(r"score|top\d+", word) for word in words) else None


def _words(metric: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", re.sub(r"cross[_ -]entropy", "crossentropy", metric.lower()))
