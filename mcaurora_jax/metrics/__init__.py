"""Scores of an archive: jittable functions on plain arrays, and the yardstick of fresh episodes."""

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
from mcaurora_jax.metrics.yardstick import (
    Assessment,
    Yardstick,
    assess,
    feature_cqd,
    repeatability,
    yardstick,
)

__all__ = [
    "Assessment",
    "Estimate",
    "Statistics",
    "Yardstick",
    "assess",
    "best_trade_off",
    "best_within",
    "coverage",
    "cqd",
    "cqd_hypervolume",
    "cqd_threshold",
    "descriptor_correlation",
    "diameter",
    "estimate",
    "feature_cqd",
    "kl_coverage",
    "measure",
    "pareto_front",
    "qd_score",
    "random_targets",
    "redundancy",
    "repeatability",
    "unique_fitness",
    "yardstick",
]
