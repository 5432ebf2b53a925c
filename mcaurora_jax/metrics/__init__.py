"""Scores of an archive, as jittable functions on plain arrays."""

from mcaurora_jax.metrics.statistics import (
    Statistics,
    coverage,
    descriptor_correlation,
    measure,
    qd_score,
    redundancy,
    unique_fitness,
)

__all__ = [
    "Statistics",
    "coverage",
    "descriptor_correlation",
    "measure",
    "qd_score",
    "redundancy",
    "unique_fitness",
]
