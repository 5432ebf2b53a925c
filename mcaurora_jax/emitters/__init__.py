"""Where new genomes come from."""

from mcaurora_jax.emitters.genetic import GeneticEmitter, Offspring
from mcaurora_jax.emitters.variation import PolynomialMutation

__all__ = ["GeneticEmitter", "Offspring", "PolynomialMutation"]
