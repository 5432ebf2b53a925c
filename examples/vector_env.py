"""The walker as a Gymnasium vector environment, under one of Gymnasium's own wrappers."""

from gymnasium.wrappers.vector import RecordEpisodeStatistics

from mcaurora_jax.tasks.walker_vector_env import WalkerVectorEnv

env = RecordEpisodeStatistics(WalkerVectorEnv(num_envs=256))
observations, infos = env.reset(seed=0)
for _ in range(200):
    observations, rewards, terminations, truncations, infos = env.step(env.action_space.sample())
print(f"{env.episode_count} episodes ended; the latest returned {env.return_queue[-1]:.1f}")
