"""Problems to search. The Gymnasium interface is `mcaurora_jax.tasks.walker_vector_env.WalkerVectorEnv`."""

from mcaurora_jax.tasks.policy import Policy
from mcaurora_jax.tasks.walker import BipedalWalker, Rollout
from mcaurora_jax.tasks.walker_env import WalkerEnv, WalkerParams, WalkerState

__all__ = ["BipedalWalker", "Policy", "Rollout", "WalkerEnv", "WalkerParams", "WalkerState"]
