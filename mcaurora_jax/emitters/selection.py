"""Roulette selection, and the curiosity scores that weigh it."""

import jax.numpy as jnp
from jax import Array

from mcaurora_jax.containers.elites import NOBODY
from mcaurora_jax.emitters.emitter import Archive

# Curiosity is counted in tenths. Sums of integers are exact, in whatever order a device adds them.
FIRST_SCORE = 10
REWARD = 10
PENALTY = 5
FLOOR = 1


def pick_cells(draws: Array, archive: Archive, turns: Array, weights: Array | int = 1) -> Array:
    """Pick an elite of each container in `turns [N]`, in proportion to the integer `weights [cells]`.

    `draws [N]` are random uint32. Returns cells `[N]`, which are past the end for an empty container.
    """
    offsets = archive.containers.offsets
    edges = jnp.cumulative_sum((archive.elites.filled * weights).astype(jnp.uint32), include_initial=True)
    start, total = edges[offsets[:-1]][turns], jnp.diff(edges[offsets])[turns]
    balls = start + draws % jnp.maximum(total, 1)
    cells = jnp.searchsorted(edges[1:], balls, side="right", method="scan_unrolled")
    return jnp.where(total > 0, cells, archive.containers.size)


def rows_of(cells: Array, archive: Archive) -> Array:
    """The depot rows of what `pick_cells` returned, with -1 where it found no elite."""
    return archive.elites.row.at[cells].get(mode="fill", fill_value=NOBODY)


def update_curiosity(curiosity: Array, parents: Array, accepted: Array, rows: Array) -> Array:
    """Score the `parents [N]` by whether their children were `accepted [N]`, and start the new `rows`.

    A parent's rewards and penalties of one batch are summed before the floor applies.
    """
    parents = jnp.where(parents < 0, len(curiosity), parents)
    curiosity = curiosity.at[parents].add(jnp.where(accepted, REWARD, -PENALTY), mode="drop")
    curiosity = curiosity.at[parents].max(FLOOR, mode="drop")
    return curiosity.at[rows].set(FIRST_SCORE, mode="drop")
