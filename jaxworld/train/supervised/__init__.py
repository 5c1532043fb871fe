"""Supervised learning from recordings: one learner, and the models that it can train.

- `learner`: `SupervisedLearner`, which runs the optimiser inside the common training loop.
- `model`: the protocol that a model implements.
- `registry`: the models that a config can name.
- `config`: the `[data]` and `[optimiser]` tables.
- `data`: the recordings of a run. `replay` steps a world through them, and `optimiser` builds the optimiser.
- `fitting`: `fit_stage`, which fits any stage of a world in one call. `targets` gathers its episodes.
- `movement`, `entities`, `growth`, `residual`, `appearance`, `video`: the datasets and losses of the networks in
  `jaxworld.learned`.
"""
