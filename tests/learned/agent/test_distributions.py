"""The distribution over several choices and continuous actions, against SciPy."""

import jax
import numpy as np
from scipy import special, stats

import jaxworld as jw

GROUPS = (((), ("attack",)), ((), ("turn_left",), ("turn_right",)))
CONTINUOUS = (("move_left_right_delta", 20.0), ("pitch", 0.1))
AGENT = jw.Agent({}, (4,), (), 1, (), (4,), False, groups=GROUPS, continuous=CONTINUOUS)
OUTPUTS = np.array([0, 1, 2, 0, 1, 0.5, -0.2, -1, 0], np.float32)  # two groups' logits, means, log deviations


def test_samples_densities_and_actions_are_those_of_independent_parts():
    @jax.jit
    def draw(uniform):
        distribution = AGENT.distribution(OUTPUTS)
        sample = distribution.sample(uniform)
        return sample, distribution.log_prob(sample), distribution.entropy(), AGENT.to_action(sample)

    uniforms = np.random.default_rng(0).random((4000, *AGENT.noise_shape), np.float32)
    uniforms[0] = 0
    ((attack, turn), values), log_prob, entropy, action = jax.device_get(jax.vmap(draw)(uniforms))
    attack_probs = special.softmax(OUTPUTS[:2])
    turn_probs = special.softmax(OUTPUTS[2:5])
    normal = stats.norm(OUTPUTS[5:7], np.exp(OUTPUTS[7:]))

    frequencies = np.bincount(3 * attack + turn) / len(turn)
    np.testing.assert_allclose(frequencies, np.outer(attack_probs, turn_probs).ravel(), atol=0.02)
    np.testing.assert_allclose(normal.cdf(values), uniforms[:, 2:], atol=1e-5)
    expected = np.log(attack_probs[attack] * turn_probs[turn]) + normal.logpdf(values).sum(axis=1)
    np.testing.assert_allclose(log_prob, expected, atol=1e-4)
    total_entropy = stats.entropy(attack_probs) + stats.entropy(turn_probs) + normal.entropy().sum()
    np.testing.assert_allclose(entropy, total_entropy, rtol=1e-5)

    np.testing.assert_array_equal([action.attack, action.turn], [attack, np.array([0, 1, -1])[turn]])
    np.testing.assert_allclose(action.strafe_delta, 20 * values[:, 0].clip(-1, 1), atol=1)  # in whole units
    np.testing.assert_allclose(action.pitch, 0.1 * values[:, 1].clip(-1, 1), rtol=1e-5)
