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

__all__ = [
    "GROUP",
    "for_groups",
    "for_rows",
    "from_rows",
    "gather",
    "in_stages",
    "in_two_rounds",
    "most",
    "one_pass",
    "repeat",
    "row_by_row",
    "run_sweeps",
    "scatter",
    "stored",
    "to_rows",
    "until_settled",
    "while_moving",
]
