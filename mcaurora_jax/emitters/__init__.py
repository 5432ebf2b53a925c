"""Where new genomes come from."""

from mcaurora_jax.emitters.emitter import Archive, Emitter, Offspring, Outcome
from mcaurora_jax.emitters.genetic import GeneticEmitter
from mcaurora_jax.emitters.mix import Mix
from mcaurora_jax.emitters.sobol import SobolEmitter
from mcaurora_jax.emitters.strategy import StrategyEmitter
from mcaurora_jax.emitters.variation import GaussianMutation, IsoLine, PolynomialMutation, Variation

__all__ = [
    "Archive",
    "Emitter",
    "GaussianMutation",
    "GeneticEmitter",
    "IsoLine",
    "Mix",
    "Offspring",
    "Outcome",
    "PolynomialMutation",
    "SobolEmitter",
    "StrategyEmitter",
    "Variation",
]
