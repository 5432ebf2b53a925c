"""Problems to search. The Gymnasium interface is `mcaurora_jax.tasks.walker_vector_env.WalkerVectorEnv`."""

from mcaurora_jax.tasks.arm import PlanarArm
from mcaurora_jax.tasks.function import Function
from mcaurora_jax.tasks.policy import Policy
from mcaurora_jax.tasks.rosenbrock import Rosenbrock6d
from mcaurora_jax.tasks.walker import BipedalWalker, Rollout
from mcaurora_jax.tasks.walker_env import WalkerEnv, WalkerParams, WalkerState

__all__ = [
    "BipedalWalker",
    "Function",
    "PlanarArm",
    "Policy",
    "Rollout",
    "Rosenbrock6d",
    "WalkerEnv",
    "WalkerParams",
    "WalkerState",
]
