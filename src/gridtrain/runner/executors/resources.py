"""The part of a machine that one worker was given."""

import math
import os
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Resources:
    """None means whatever the worker finds."""

    cpus: float | None = None
    gpus: float | None = None
    memory: int | None = None
    cards: tuple[str, ...] = ()
    """The GPUs of this machine that it may see, as `CUDA_VISIBLE_DEVICES` names them."""

    @property
    def cores(self) -> int:
        return max(1, math.floor(self.cpus or 1))

    def environment(self) -> dict[str, str]:
        """The variables that keep a new process within these resources."""
        names = ("GRIDTRAIN_CORES", "PJRT_NPROC", "OMP_NUM_THREADS")  # lanes, XLA's pool, BLAS
        variables = {} if self.cpus is None else dict.fromkeys(names, str(self.cores))
        if self.gpus is None:  # other workers may find the same accelerator
            variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        elif self.gpus == 0:
            variables["JAX_PLATFORMS"] = "cpu"
        elif self.gpus < 1:
            variables["XLA_CLIENT_MEM_FRACTION"] = f"{0.75 * self.gpus:.3f}"
            variables["XLA_PYTHON_CLIENT_MEM_FRACTION"] = ""  # JAX refuses to start with both
        if self.cards:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(self.cards)
        return variables

    def of_job(self, index: int) -> "Resources":
        """Those of one of several jobs that start together, and that share no card."""
        each = int(self.gpus or 0)
        return replace(self, cards=self.cards[index * each : (index + 1) * each])

    def within_slurm(self) -> "Resources":
        """Cut to the Slurm job that this process is in. Not every cluster enforces its grants."""
        cpus = int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
        if not cpus:
            return self
        megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
        megabytes = megabytes or cpus * int(os.environ.get("SLURM_MEM_PER_CPU", 0))
        own = min(self.cpus or cpus, cpus)  # joblib's workers can share one allocation
        memory = self.memory or int(megabytes * own / cpus) << 20 or None
        return replace(self, cpus=own, memory=memory)
