"""An outside simulator through ask and tell: Gymnasium's CartPole, driven in NumPy."""

import gymnasium
import jax
import numpy as np

import mcaurora_jax as mc

BATCH, STEPS, WINDOWS = 100, 100, 5
envs = gymnasium.make_vec("CartPole-v1", num_envs=BATCH)
policy = mc.tasks.Policy((4, 8, 1))
task = mc.tasks.External(policy.genome_size, observation_shape=(4, WINDOWS), fitness_range=(0, STEPS))


def play(genomes, seed):
    act = mc.tasks.numpy_controller(policy, genomes)
    seen, lengths, alive = [envs.reset(seed=seed)[0]], np.zeros(BATCH, int), np.ones(BATCH, bool)
    for _ in range(STEPS):
        observations, _, terminated, _, _ = envs.step((act(seen[-1])[:, 0] > 0).astype(int))
        seen.append(observations)
        lengths += alive
        alive &= ~terminated
    windows = mc.tasks.window_means(np.stack(seen[1:], axis=1), lengths, WINDOWS)
    return task.evaluation(fitness=lengths, observations=windows, steps=lengths)


algo = mc.MCAurora(task, mc.Grids([(10, 10)]), mc.PCA(period=200), batch_size=BATCH, initial_population=BATCH)
ask, tell = jax.jit(algo.ask), jax.jit(algo.tell, donate_argnums=0)
state = jax.jit(algo.empty)(jax.random.key(0))
for generation, (ask_key, tell_key) in enumerate(jax.random.split(jax.random.key(1), (20, 2))):
    offspring = ask(state, ask_key)
    state, info = tell(state, tell_key, offspring, play(offspring.genomes, seed=generation))
print(f"{np.sum(np.asarray(state.elites.fitness) == STEPS)} different controllers keep the pole up")
