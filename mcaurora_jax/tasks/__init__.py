"""Problems to search."""

from mcaurora_jax.tasks.policy import Policy
from mcaurora_jax.tasks.walker import BipedalWalker, Rollout

__all__ = ["BipedalWalker", "Policy", "Rollout"]
