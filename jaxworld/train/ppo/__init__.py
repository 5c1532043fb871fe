"""Proximal policy optimisation (PPO), with the simulator and the learner in one compiled program.

- `config`: the [agent] and [ppo] tables.
- `actor_critic`: the agent's network with a critic beside it.
- `rollout`: collects a horizon of transitions.
- `returns`: running returns, reward scaling and GAE.
- `update`: the clipped loss, the minibatch step, the epochs and the metrics.
- `program`: a rollout and an update as one program, across devices and runs.
- `learner`: the `Learner` that the training loop drives.

One policy plays every player, and each player counts as an environment. So the `envs` axis has length worlds * players,
and one world's players are adjacent on it.
"""
