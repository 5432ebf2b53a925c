"""Roulette selection, and the curiosity scores that weigh it."""

import jax.numpy as jnp
import numpy as np
from jax import Array

# Curiosity is counted in tenths. Sums of integers are exact, in whatever order a device adds them.
FIRST_SCORE = 10
REWARD = 10
PENALTY = 5
FLOOR = 1


def spin_roulette(draws: Array, weights: Array, offsets: np.ndarray, containers: Array) -> Array:
    """Pick a cell in each of `containers [N]`, in proportion to the integer `weights [cells]`.

    `draws [N]` are random uint32. Container m has the cells from `offsets[m]` up to `offsets[m + 1]`.
    The pick is meaningless for a container whose weights are all 0.
    """
    edges = jnp.cumulative_sum(weights.astype(jnp.uint32), include_initial=True)
    start, total = edges[offsets[:-1]], jnp.diff(edges[offsets])
    balls = start[containers] + draws % jnp.maximum(total, 1)[containers]
    return jnp.searchsorted(edges[1:], balls, side="right", method="scan_unrolled")


def update_curiosity(curiosity: Array, parents: Array, accepted: Array, rows: Array) -> Array:
    """Score the `parents [N]` by whether their children were `accepted [N]`, and start the children's `rows`.

    A parent's rewards and penalties of one batch are summed before the floor applies.
    """
    parents = jnp.where(parents < 0, len(curiosity), parents)
    curiosity = curiosity.at[parents].add(jnp.where(accepted, REWARD, -PENALTY), mode="drop")
    curiosity = curiosity.at[parents].max(FLOOR, mode="drop")
    return curiosity.at[rows].set(FIRST_SCORE, mode="drop")
