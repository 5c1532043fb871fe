"""Hyperparameter sweeps, over a training config or over a user's own function.

A trial is one choice of settings, which is run once for each seed. Workers share nothing but the sweep's folder, so any
of them may be killed, and others may join, at any moment.

- `run`: `sweep`, from the config to the results.
- `config`, `space`, `plan`: the config's keys, the search space, and the checked plan that they give.
- `search`: chooses settings and prunes trials, with Optuna.
- `worker`, `claims`, `attempt`: the loop that each process runs, how it claims a trial, and its attempt at one.
- `training_objective`, `function_objective`: the two things that can be swept.
- `folder`, `records`: the sweep's files, and how they are written without locks.
- `cluster`: runs the workers on Ray.
- `results`: the table and the plot.
"""
