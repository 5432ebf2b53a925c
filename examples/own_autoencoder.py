"""Learn descriptors with your own Flax autoencoder. A list would give each container another one."""

import flax.linen as nn
import jax

import mcaurora_jax as mc


class Dense(nn.Module):
    axes: int

    @nn.compact
    def __call__(self, observations):
        flat = observations.reshape(len(observations), -1)
        latents = nn.tanh(nn.Dense(self.axes)(flat))
        return latents, nn.Dense(flat.shape[1])(latents).reshape(observations.shape)


algo = mc.MCAurora(
    task=mc.tasks.PlanarArm(),
    containers=mc.Grids([(10, 10)] * 2),
    descriptors=mc.Autoencoders(
        modules=Dense(axes=2), transform="quantile", learning_rate=0.01, batch_size=128, period=300
    ),
    emitter=mc.GeneticEmitter(),
    batch_size=100,
    initial_population=500,
    depot_size=1000,
)
keys = jax.random.split(jax.random.key(0), 50)
state, info = jax.jit(lambda: jax.lax.scan(algo.step, algo.empty(keys[0]), keys[1:]))()
print("Validation loss of each training:", info.losses.validation[info.retrained])
print(f"{state.elites.filled.sum()} of {algo.containers.size} cells are filled.")
