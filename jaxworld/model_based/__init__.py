"""Model-based RL: play the real game, fit a world model, train the agent inside it, and repeat.

- `learner`: the rounds, as the updates of an ordinary training run.
- `models`: reads the [models] table, and makes the config of each fit.
- `learned_world`: puts the fitted models in the place of a world's stages.
"""
