"""Plays by tree search with mctx, using the world itself as the model. Nothing is trained."""

import jax
import jax.numpy as jnp
import mctx

import jaxworld as jw


@jax.jit(static_argnames="simulations")
def search(env, state, key, simulations=200):
    """The best action for one state. mctx works on batches, so this is a batch of one."""
    flat = jnp.zeros((1, env.num_actions))

    def expand(env, key, actions, states):
        _, states, reward, done, _ = jax.vmap(env.step, (None, 0, 0))(key, states, actions)
        outcome = mctx.RecurrentFnOutput(reward=reward, discount=1.0 - done, prior_logits=flat, value=jnp.zeros(1))
        return outcome, states

    # A new key, or the search would foresee the episode's own dice.
    guess = jax.tree.map(lambda field: field[None], state.replace(key=key))
    root = mctx.RootFnOutput(prior_logits=flat, value=jnp.zeros(1), embedding=guess)
    tree = mctx.muzero_policy(env, key, root, expand, simulations, dirichlet_fraction=0.0, temperature=0.0)
    return tree.action[0]


def play(env, key, **options):
    """The return of one episode."""
    state, total, done = env.reset(key)[1], 0.0, False
    while not done:
        key, search_key, step_key = jax.random.split(key, 3)
        _, state, reward, done, _ = env.step(step_key, state, search(env, state, search_key, **options))
        total += float(reward)
    return total


def nothing(world, state):
    return None


if __name__ == "__main__":
    env = jw.Env(jw.make("doom/basic"), repeat=12, observe=nothing, actions=["move_left", "move_right", "attack"])
    returns = jnp.array([play(env, key) for key in jax.random.split(jax.random.key(0), 20)])
    print(f"mean return of 20 episodes: {returns.mean():.1f} ± {returns.std(ddof=1) / 20**0.5:.1f}")
