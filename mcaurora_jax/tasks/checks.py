"""What every task checks: its settings, the genomes that it is given and the results that it returns."""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def check_count(name: str, count: Any) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}")


def as_interval(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = map(float, pair)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be two numbers, (low, high), not {pair!r}") from None
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"{name} must be finite and increasing, not {pair!r}")
    return low, high


def as_genomes(genomes: ArrayLike, genome_size: int) -> Array:
    genomes = jnp.asarray(genomes, jnp.float32)
    if genomes.ndim != 2 or genomes.shape[1] != genome_size or not len(genomes):
        raise ValueError(f"genomes must have shape [N, {genome_size}] with N ≥ 1, not {genomes.shape}")
    return genomes


def check_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise ValueError(f"{name} must have shape {expected}, not {shape}")


def check_observation_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) not in (1, 2) or not all(isinstance(size, int | np.integer) and size > 0 for size in shape):
        raise ValueError(f"{name} must have shape [D] or [channels, time], with no empty axis, not {shape}")


def set_fields(frozen: Any, values: Mapping[str, Any]) -> None:
    """Give a frozen dataclass the tidied form of its fields, while it is being built."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
