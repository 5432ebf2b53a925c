"""Episodes in Gymnasium's own Box2D walker, to compare ours with. It needs the `gymnasium` extra."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from mcaurora_jax.tasks.policy import Policy
from mcaurora_jax.tasks.walker_rules import MAX_PUSH


class ReferenceEpisode(NamedTuple):
    heights: np.ndarray
    """[200]"""
    push: float
    observations: np.ndarray
    """[length + 1, 24], starting with that of the reset."""
    actions: np.ndarray
    """[length, 4]"""
    rewards: np.ndarray
    """[length]"""


class _Watched(np.random.Generator):
    """Gymnasium keeps no record of the push that it draws."""

    push: float

    def uniform(self, *bounds: Any, **others: Any) -> Any:
        value = super().uniform(*bounds, **others)
        if bounds == (-MAX_PUSH, MAX_PUSH):
            self.push = value
        return value


def numpy_controller(policy: Policy, genome: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The function from observation to action that a genome stands for, without JAX."""
    shapes = [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(policy.sizes)]
    pieces = np.split(np.asarray(genome), np.cumsum(np.prod(shapes, axis=1))[:-1])
    layers = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def act(hidden: np.ndarray) -> np.ndarray:
        for layer in layers:
            hidden = np.tanh(hidden @ layer[:-1] + layer[-1])
        return hidden

    return act


def reference_episode(act: Callable[[np.ndarray], np.ndarray], seed: int, steps: int) -> ReferenceEpisode:
    """The episode that follows `reset(seed=seed)`, for at most `steps`."""
    # A used environment orders its contacts differently, and gives other returns for the same seed.
    env: Any = gymnasium.make("BipedalWalker-v3").unwrapped
    env.np_random = generator = _Watched(np.random.PCG64(seed))
    observations, actions, rewards, ended = [env.reset()[0]], [], list[float](), False
    while len(rewards) < steps and not ended:
        actions.append(act(observations[-1]))
        observation, reward, ended, _, _ = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    return ReferenceEpisode(
        np.array(env.terrain_y), generator.push, *map(np.array, (observations, actions, rewards))
    )
