"""Every documented name, argument and key of release 0.2.0 is still there.

surface.json is what the functions below gave under that release. Edit it only for a break that
the changelog lists.
"""

import inspect
import json
from pathlib import Path

import jax
from stored import answers
from stored.answers import assert_kept
from stored.archives import unpack
from stored.sweeps import DATA, SWEEPS_OF_0_1, WALK, Linear

import gridtrain as gt

VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
GRID = {"lr": [0.01, 0.1], "seed": 1}


def released(part):
    return json.loads(Path(__file__).with_name("surface.json").read_text())[part]


def reachable():
    """The exported names, and the objects that a user is handed."""
    unpack("0.2.0", "rank_at_best")
    results = gt.open("run", task=SWEEPS_OF_0_1["rank_at_best"].task)
    return {name: getattr(gt, name) for name in gt.__all__} | {
        "results": results,
        "view": results.view,
        "member": results.view.members[0],
        "verdict": results.verdict,
        "line": results.verdict.lines[0],
        "config": results.verdict.best,
        "trained": results.load(results.best),
        "ensemble": results.ensemble(),
    }


def parameters(function):
    """For each name: its kind, and the text of its default or None."""
    return {
        name: [each.kind.name, None if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    }


def watched():
    """What a callback is told."""
    told = {"evaluations": {}}

    class Watcher(gt.Callback):
        def on_start(self, view):
            told["start"] = answers.members(view)

        def on_evaluation(self, member, step, metrics):
            arguments = [member.config, member.settings, metrics]
            told["evaluations"][f"{member.id} at {step}"] = answers.plain(arguments)

        def on_end(self, view):
            told["end"] = answers.members(view)

    gt.run(WALK, GRID, steps=6, eval_every=3, quiet=True, callbacks=[Watcher()])
    return told


def mapped():
    grid = gt.Grid(scale=gt.logspace(0.1, 10, 3), size=[1, 2], seed=[0, 5])
    outputs = gt.map(lambda key, scale, size: {"x": scale * jax.random.uniform(key, (size,))}, grid)
    return answers.plain(outputs)


def assert_takes_the_same_calls(new, old, path):
    for place, (name, (kind, default)) in enumerate(old.items()):
        if kind in VARIADIC:
            assert kind in [each for each, _ in new.values()], f"{path} lacks *{name}"
            continue
        assert name in new, f"{path} lacks {name}"
        new_kind, new_default = new[name]
        assert new_kind in (kind, "POSITIONAL_OR_KEYWORD"), (path, name)
        assert kind == "KEYWORD_ONLY" or list(new).index(name) == place, (path, name)
        assert default in (None, new_default), (path, name)
    for name, (kind, default) in new.items():
        assert name in old or default is not None or kind in VARIADIC, f"{path} requires {name}"


def test_names_attributes_and_signatures():
    things = reachable()
    for path, old in released("names").items():
        name, _, attribute = path.partition(".")
        thing = getattr(things[name], attribute) if attribute else things[name]
        if old is not None:
            assert_takes_the_same_calls(parameters(thing), old, path)
    assert issubclass(gt.InputError, ValueError) and issubclass(gt.RunError, RuntimeError)


def test_what_callbacks_are_told():
    told, old = watched(), released("watched")
    assert told["evaluations"].keys() == old["evaluations"].keys()
    assert_kept(told, old, 1e-5)


def test_map():
    assert_kept(mapped(), released("mapped"), 1e-6)


def test_every_run_key_is_taken_and_its_default_is_unchanged():
    keys = released("run_keys")
    spelled = gt.run(WALK, GRID, steps=6, **keys | {"out": "spelled"})
    plain = gt.run(WALK, GRID, steps=6, out=keys["out"])
    # No rank_at still means the last evaluation, but a whole run's curve is no longer guessed at.
    assert_kept(answers.plain(plain.view.info["options"]), keys | {"rank_at": None}, 0)
    assert spelled.members.equals(plain.members)


def test_every_member_key_is_taken_and_its_default_is_unchanged():
    task = gt.Task(model=Linear, **DATA)
    spelled = gt.run(task, quiet=True, **released("member_keys"))
    assert spelled.members.equals(gt.run(task, quiet=True).members)
