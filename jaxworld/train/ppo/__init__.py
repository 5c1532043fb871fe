"""Proximal policy optimisation (PPO).

- `config`: the [ppo] table.
- `actor_critic`: the agent's network with a critic beside it.
- `learner`: the advantages and the clipped loss, as the hooks of an `AgentLearner`.
"""
