"""What a user can see of a run, as JSON. Each release and the tests read a run with this code."""

import dataclasses
import json
import shlex

import jax
import numpy as np
import pandas as pd
import pytest

MEMBER = "id config settings status steps total_steps eval_steps history stopped_by"
CONFIG = "config score mean std seeds results diverged status"


def plain(thing):
    """The same in JSON's types. An array keeps its dtype, and a table has a list for a column."""
    if isinstance(thing, pd.DataFrame):
        cells = thing.astype(object).where(thing.notna(), None)
        return {"columns": {name: plain(list(cells[name])) for name in thing.columns}}
    if isinstance(thing, jax.Array) and jax.dtypes.issubdtype(thing.dtype, jax.dtypes.prng_key):
        thing = jax.random.key_data(thing)
    if isinstance(thing, jax.Array | np.ndarray):
        dtype = "text" if thing.dtype.kind in "OU" else str(thing.dtype)
        return {"dtype": dtype, "values": thing.tolist()}
    if isinstance(thing, np.generic):
        return thing.item()
    if isinstance(thing, dict):
        return {str(key): plain(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [plain(each) for each in thing]
    if dataclasses.is_dataclass(thing):  # an interval
        return attributes(thing, "low high")
    return json.loads(json.dumps(thing))


def attributes(thing, names):
    """Those of `names` that it has, as an earlier release has fewer. None stays None."""
    if thing is None:
        return None
    return {name: plain(getattr(thing, name)) for name in names.split() if hasattr(thing, name)}


def members(view):
    return {
        "axes": plain(view.axes),
        "metrics": plain(view.metrics),
        "members": [attributes(each, MEMBER) for each in view.members],
        "confirmations": [attributes(each, MEMBER) for each in view.confirmations],
    }


def tables(results):
    """The tables, the members behind them, and the best of those."""
    names = "members summary history comparison"
    if results.view.info["options"]["search"] == "pbt":
        names += " schedule"
    found = attributes(results, names) | {"view": members(results.view)}
    return found | attributes(results, "best best_config")


def weights(results):
    """Of the first and the last member that have any, and of the best at its last step."""
    ids = [each.id for each in results.view.members if each.steps and each.status != "diverged"]
    loaded = [results.load(ids[0]), results.load(ids[-1]), results.load(results.best, at="last")]
    return [attributes(each, "id settings step params state") for each in loaded]


def numbers(results):
    """All that training decides."""
    return {"tables": tables(results), "weights": weights(results)}


def predictions(results, inputs):
    if inputs is None:
        return None
    member = results.load(results.best)
    found = {"step": member.step, "outputs": member.predict(inputs)}
    found["ensemble"] = results.ensemble().predict(inputs)
    if any(metric.endswith("_accuracy") for metric in results.view.metrics):
        found["labels"] = member.classify(inputs)
    return plain(found)


def arguments(command):
    """Its words, but for those that depend on how and where gridtrain was started."""
    words = shlex.split(command)
    return [word for word in words[words.index("gridtrain") + 1 :] if not word.startswith("out=")]


def findings(results):
    """The verdict as data. Its sentences may be reworded."""
    verdict = results.verdict
    return {
        "best": attributes(verdict.best, CONFIG),
        "interval": plain(verdict.interval),
        "tied": None if verdict.tied is None else [each.config for each in verdict.tied],
        "edges": [attributes(each, "axis kind value proposal") for each in verdict.edges],
        "extension": plain(verdict.extension),
        "arguments": verdict.command and arguments(verdict.command),
        "trends": [attributes(each, "kind step then last") for each in verdict.trends],
        "variation": attributes(verdict.variation, "of axes interactions seeds"),
        "confirmed": [attributes(each, CONFIG) for each in verdict.confirmed],
    }


def assert_kept(new, old, tolerance, path=""):
    """Everything in `old` is in `new`, which may have more keys, and more columns in a table."""
    __tracebackhide__ = True
    if isinstance(old, dict):
        assert isinstance(new, dict) and (old or not new), f"{path} is {new!r}, and was {old!r}"
        for key, value in old.items():
            assert key in new, f"{path} lacks {key}"
            assert_kept(new[key], value, tolerance, f"{path}/{key}")
        if path.endswith("/columns"):
            assert [name for name in new if name in old] == list(old), f"{path} has another order"
    elif isinstance(old, list):
        assert isinstance(new, list) and len(new) == len(old), f"{path} is {new}, and was {old}"
        for index, (found, value) in enumerate(zip(new, old, strict=True)):
            assert_kept(found, value, tolerance, f"{path}/{index}")
    else:
        is_same = type(new) is type(old) and new == old
        if not is_same and isinstance(old, float) and isinstance(new, float):
            is_same = new == pytest.approx(old, rel=tolerance, abs=tolerance, nan_ok=True)
        assert is_same, f"{path} is {new!r}, and was {old!r}"
