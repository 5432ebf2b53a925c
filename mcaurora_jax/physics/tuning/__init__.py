"""Everything that shapes the physics for XLA. Nothing here changes a result beyond rounding."""

from mcaurora_jax.physics.tuning.fusion import in_stages, one_pass, row_by_row, run_sweeps, stored
from mcaurora_jax.physics.tuning.loops import (
    GROUP,
    for_groups,
    for_rows,
    from_rows,
    gather,
    in_two_rounds,
    most,
    repeat,
    scatter,
    to_rows,
    until_settled,
    while_moving,
)
from mcaurora_jax.physics.tuning.target import compiler_options, gpu_kernel, on_cpu, tuned_jit

__all__ = [
    "GROUP",
    "compiler_options",
    "for_groups",
    "for_rows",
    "from_rows",
    "gather",
    "gpu_kernel",
    "in_stages",
    "in_two_rounds",
    "most",
    "on_cpu",
    "one_pass",
    "repeat",
    "row_by_row",
    "run_sweeps",
    "scatter",
    "stored",
    "to_rows",
    "tuned_jit",
    "until_settled",
    "while_moving",
]
