"""Generalised advantage estimation, against its definition as a mixture of n-step returns."""

import numpy as np

from jaxworld.train.rl import Transition, compute_gae

STEPS = 40
DISCOUNT = 0.9
GAE_LAMBDA = 0.8


def test_gae_bootstraps_through_a_truncation_and_not_through_a_termination():
    rng = np.random.default_rng(0)
    value = rng.normal(size=STEPS + 1)
    reward = rng.normal(size=STEPS)
    done = np.isin(np.arange(STEPS), [5, 14, 27])
    terminated = np.arange(STEPS) == 14

    def expected_advantage(start):
        """Mixes the n-step returns from `start`, which stop at the end of the episode."""
        last_step = next((step for step in range(start, STEPS) if done[step]), STEPS - 1)
        lambda_return = 0.0
        discounted_rewards = 0.0
        for n, step in enumerate(range(start, last_step + 1)):
            discounted_rewards += DISCOUNT**n * reward[step]
            bootstrap = 0 if terminated[step] else DISCOUNT ** (n + 1) * value[step + 1]
            weight = GAE_LAMBDA**n * (1 if step == last_step else 1 - GAE_LAMBDA)
            lambda_return += weight * (discounted_rewards + bootstrap)
        return lambda_return - value[start]

    transitions = Transition(**dict.fromkeys(Transition._fields))._replace(
        value=value[:-1, None], reward=reward[:, None], done=done[:, None], terminated=terminated[:, None]
    )
    advantages = compute_gae(transitions, value[-1:], DISCOUNT, GAE_LAMBDA)
    np.testing.assert_allclose(advantages[:, 0], [expected_advantage(start) for start in range(STEPS)], atol=1e-5)
