"""Cheap random numbers, addressed by a counter.

On CPU, `jax.random` costs several times as much as the variation that it would feed. So it draws only one
seed for each genome, and an integer hash stretches that over the genes.
"""

import jax
import jax.numpy as jnp
from jax import Array

SHORT_ROW = 64


def bits_at(seeds: Array, counters: Array) -> Array:
    """The uint32 `[N, K]` at `counters [N or 1, K]` of the N streams whose uint32 `seeds` are `[N, 2]`."""
    return _mix(_mix(counters.astype(jnp.uint32) + seeds[:, :1]) ^ seeds[:, 1:])


def uniform_at(seeds: Array, counters: Array) -> Array:
    """Like `bits_at`, but uniform on [0, 1)."""
    return as_uniform(bits_at(seeds, counters))


def normal_at(seeds: Array, counters: Array) -> Array:
    """Like `bits_at`, but standard normal."""
    uniform = uniform_at(seeds, counters)
    # A CPU vectorises only the innermost loop, so short rows are joined into one.
    joined = (
        (lambda row: jax.lax.optimization_barrier(row.ravel()))
        if uniform.shape[1] < SHORT_ROW
        else jnp.asarray
    )
    return joined(2**0.5 * jax.lax.erf_inv(2 * joined(uniform) - (1 - 2.0**-24))).reshape(uniform.shape)


def as_uniform(bits: Array) -> Array:
    """Turn random uint32 into float32 that are uniform on [0, 1)."""
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def _mix(bits: Array) -> Array:
    """The finaliser of Austin Appleby's MurmurHash3: each input bit flips each output bit half the time."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
