"""The built-in sweeps against results that were found without gridtrain."""

import pytest

import gridtrain as gt
from gridtrain.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.optimized]


def sweep(line):
    assert main([*line.split(), "out=run", "report=false", "keep=none"]) == 0
    return gt.open("run")


def test_digits():
    # At the lowest rate one seed scores anything from 55% to 85%, so the mean needs many.
    members = sweep("sweep=digits weight_decay=0 seed=range(24)").members
    accuracy = members.groupby("lr").val_accuracy
    assert accuracy.mean()[1e-4] == pytest.approx(0.74, abs=0.05)
    assert list(accuracy.mean()[[1e-3, 1e-2]]) == pytest.approx([0.97, 0.98], abs=0.015)


def test_grokking_as_doshi_das_he_and_gromov_published_it():
    members = sweep("sweep=grokking").members
    assert list(members.val_accuracy) == [1, 1]
    assert list(members.steps_to_target) == pytest.approx([44, 44], abs=5)
    assert list(members.train_loss) == pytest.approx([8.12e-4] * 2, rel=0.08)
    assert list(members.val_loss) == pytest.approx([1.011e-3] * 2, rel=0.08)


def test_modular_addition_generalises_only_under_strong_weight_decay():
    accuracy = sweep("sweep=modular").members.groupby("weight_decay").val_accuracy
    assert accuracy.min()[1] > 0.995
    assert accuracy.max()[1e-4] < 0.01
