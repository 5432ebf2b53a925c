"""MC-AURORA on the walker in a loop of your own. Copy this file and change it."""

from functools import partial

import jax

import mcaurora_jax as mc


def train(algo: mc.MCAurora, seed: int = 0, rounds: int = 10, generations_per_round: int = 10) -> mc.State:
    # Donating the state lets the depot change in place.
    @partial(jax.jit, donate_argnums=0, compiler_options=mc.compiler_options())
    def run_round(state, key):
        state, info = jax.lax.scan(algo.step, state, jax.random.split(key, generations_per_round))
        return state, info, mc.measure(algo, state)

    init_key, *round_keys = jax.random.split(jax.random.key(seed), 1 + rounds)
    state = jax.jit(algo.init)(init_key)
    for key in round_keys:
        state, info, scores = run_round(state, key)
        print(
            f"{state.evaluations} evaluations: QD-score {scores.qd_score:.1f}, "
            f"coverage {scores.coverage:.1f}%, best {scores.best_fitness:.1f}, "
            f"{info.retrained.sum()} retrainings, {info.invalid.sum()} invalid"
        )
    return state


if __name__ == "__main__":
    mc.configure()
    train(mc.MCAurora(mc.tasks.BipedalWalker()))
