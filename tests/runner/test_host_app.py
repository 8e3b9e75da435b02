"""gridtrain inside someone's own program, whose logging and JAX settings are theirs."""

import logging
from pathlib import Path

import jax
import pytest
import seams
from absl import logging as absl_logging
from descent import PROGRAM

import gridtrain as gt


def test_libraries_stay_off_a_console_that_shows_info(caplog):
    class Talker(gt.Callback):
        def on_start(self, view):
            absl_logging.info("the user's own")
            logging.getLogger("jax._src.xla_bridge").info("no TPU")
            logging.getLogger("jax").warning("a warning")

    with caplog.at_level(logging.INFO):
        results = gt.run(PROGRAM, steps=2, quiet=True, callbacks=[Talker()])
        results.load(results.best)
        logging.getLogger("jax").info("afterwards")
    assert caplog.messages == ["the user's own", "a warning", "afterwards"]


@pytest.mark.parametrize("source", ["key", "environment"])
def test_a_cache_at_a_url_is_left_to_jax(source, monkeypatch):
    url = f"file://{Path.cwd()}/programs"
    monkeypatch.setenv("GRIDTRAIN_CACHE", url if source == "environment" else "other")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: "default")
    setting = url if source == "key" else True
    before = dict(jax.config.values)
    during = []

    class Looking(gt.Callback):
        def on_start(self, view):
            during.append(dict(jax.config.values))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gt.run(PROGRAM, compile_cache=setting, callbacks=[Looking()])
    # XLA would take the URL for a local path, and fail every compile on a GPU.
    changed = {"jax_compilation_cache_dir": url, "jax_persistent_cache_enable_xla_caches": "none"}
    assert during == [before | changed]
    assert jax.config.values == before
    assert seams.find(seams.CACHE_FOLDER)(setting).parent == Path("default").absolute()
    assert [path.name for path in Path().iterdir()] == ["default"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"accumulate": 1e8}, "the limit is 10,000"),
        ({"accumulate": 10_000, "batch_size": 20_000}, "the limit is 100,000,000"),
    ],
)
def test_a_huge_update_is_refused(keys, message):
    with pytest.raises(gt.InputError, match=message):
        gt.run(gt.Task(data="modular"), {"data.p": 200, "data.tokens": True}, **keys)


def test_jax_in_several_processes_is_refused_before_anything_is_written(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(gt.InputError, match=r"2 processes.* executor=ray"):
        gt.run(gt.Task(), steps=1, out="run")
    with pytest.raises(gt.InputError, match="2 processes"):
        gt.map(lambda key: 0.0, {"seed": [0, 1]})
    assert not Path("run").exists()


@pytest.mark.slow
def test_confirming_on_every_fold_has_a_limit():
    with pytest.raises(gt.InputError, match="110,000 members for each leader"):
        gt.run(gt.Task(), {"data.folds": 11}, confirm=10_000, dry_run=True)
