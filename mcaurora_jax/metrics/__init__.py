"""Scores of an archive, as jittable functions on plain arrays."""

from mcaurora_jax.metrics.cqd import (
    Estimate,
    cqd,
    cqd_hypervolume,
    cqd_threshold,
    diameter,
    estimate,
    random_targets,
)
from mcaurora_jax.metrics.kl_coverage import kl_coverage
from mcaurora_jax.metrics.recommend import best_trade_off, best_within, pareto_front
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
    "Estimate",
    "Statistics",
    "best_trade_off",
    "best_within",
    "coverage",
    "cqd",
    "cqd_hypervolume",
    "cqd_threshold",
    "descriptor_correlation",
    "diameter",
    "estimate",
    "kl_coverage",
    "measure",
    "pareto_front",
    "qd_score",
    "random_targets",
    "redundancy",
    "unique_fitness",
]
