"""Every edit to a jaxpr, behind one function. They make XLA:CPU faster, and keep the results.

Editing needs JAX's unstable internals. So the other modules here are imported only inside
`rewrite`, whose caller runs the user's program as it is if anything fails.
"""

from gridtrain.engine import devices
from gridtrain.engine.group import GroupSpec
from gridtrain.task.contract import Learner

_SEEDED_BYTES = 32_000_000
"""Past this, a tile's arrays from NumPy cost more than the kernels that they replace."""


def rewrite(as_written: Learner, spec: GroupSpec, budget: int) -> Learner:
    """A learner that computes the same, up to rounding, and stores the same arrays."""
    from gridtrain.engine.cpu_rewrites.convolutions import as_products
    from gridtrain.engine.cpu_rewrites.features import with_features
    from gridtrain.engine.cpu_rewrites.seeding import with_bits_from_numpy
    from gridtrain.engine.cpu_rewrites.steps import with_fast_steps

    layout = spec.settings.get("layout", "auto")
    learner = as_products(as_written)
    if not devices.on_cpu():  # an accelerator's tuner tries the convolutions alone
        return learner
    if devices.is_mesh(spec.settings, layout, len(devices.select(spec.settings))):
        # Partitioning annotations name the original axes.
        return learner
    learner = with_features(learner, as_written, spec, budget // 8)
    room = _SEEDED_BYTES // (spec.size if layout in ("vmap", "pmap") else 1)
    return with_bits_from_numpy(with_fast_steps(learner), spec.settings["seed"], room)
