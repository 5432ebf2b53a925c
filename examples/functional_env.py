"""Many walkers in your own `vmap` and `scan`: 256 of them act at random for 200 steps."""

import jax

from mcaurora_jax.tasks import WalkerEnv

env = WalkerEnv()


def play(key):
    def step(state, key):
        action_key, reset_key = jax.random.split(key)
        action = jax.random.uniform(action_key, (env.action_size,), minval=-1, maxval=1)
        _observation, state, reward, done, _info = env.step(reset_key, state, action)
        return state, (reward, done)

    reset_key, step_key = jax.random.split(key)
    _observation, state = env.reset(reset_key)
    return jax.lax.scan(step, state, jax.random.split(step_key, 200))[1]


rewards, dones = jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), 256))
print(f"{dones.sum()} episodes ended; the mean reward was {rewards.mean():.3f} a step")
