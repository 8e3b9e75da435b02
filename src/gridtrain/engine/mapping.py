"""A program of one step over the members of a group, with no training loop around it."""

from typing import Any

import numpy as np

from gridtrain.engine.budget import Budget
from gridtrain.engine.compiled import compile_for
from gridtrain.engine.group import GroupSpec, hparams_of
from gridtrain.engine.packing import Arrays, Packing
from gridtrain.engine.placement import memory, rule
from gridtrain.engine.vectorize import vectorize
from gridtrain.grid.table import MemberTable
from gridtrain.jax_config import ThreadPool
from gridtrain.task.contract import HParams, Learner


def map_group(
    learner: Learner, spec: GroupSpec, members: MemberTable, budget: Budget
) -> dict[int, Any]:
    """Each member's state after one step, by its row. The step is compiled once."""
    hparams, packing = hparams_of(members, learner), Packing(learner.state_shape)

    def first_step(hparams: HParams) -> Arrays:
        state = learner.init(hparams, learner.shared, None)
        return packing.pack(learner.step(state, hparams, learner.shared, np.int32(0), None)[0])  # type: ignore[arg-type]

    memory.check_one_fits(learner, spec, budget)
    layout = rule.by_rule(learner, spec.settings, spec.seeds, budget)
    shapes, outputs = (
        layout.hparams_shapes(learner.hparams_shape),
        layout.state_shapes(packing.shapes),
    )
    program = compile_for(layout, vectorize(first_step, layout, [(shapes, True)], outputs))

    def run(rows: np.ndarray) -> dict[int, Any]:
        tile = layout.put(layout.tile_hparams(hparams, rows), shapes)
        arrays = {name: layout.get(array).copy() for name, array in program(tile).items()}
        return {
            row: packing.unpack({name: array[slot] for name, array in arrays.items()})
            for slot, row in enumerate(members.row[rows].tolist())
        }

    with ThreadPool(layout.lanes) as lanes:
        parts = lanes.map(run, layout.cut(members.seed))
        return {row: output for part in parts for row, output in part.items()}
