"""Training: one resumable loop, the learners that it drives, and hyperparameter sweeps.

- `loop`: `train`, and the loop that advances one run or several together.
- `config`, `world_config`: the training config.
- `learner`: the protocol between the loop and an algorithm, which `ppo` and `supervised` implement.
- `reward_shaping`: what training knows about the game beyond its reward.
- `run`: one run's progress, checkpoints and result.
- `run_folder`, `manifest`, `metrics`: the files that a run writes.
- `signals`: defers SIGTERM and Ctrl-C until a checkpoint is written.
- `sweeps`: `sweep`, a search over the settings of a training config or of a user's function.
"""

from jaxworld.train.loop import train
from jaxworld.train.supervised.fitting import fit_stage
from jaxworld.train.sweeps.run import sweep

__all__ = ["fit_stage", "sweep", "train"]
