"""Training: one resumable loop, the learners that it drives, and hyperparameter sweeps.

- `loop`: `train`, and the loop that advances one run or several together.
- `config`, `world_config`, `model_based_config`: the training config.
- `learner`: the protocol between the loop and an algorithm, which `ppo`, `pqn` and `supervised` implement.
- `rl`: what `ppo`, `pqn` and users' learners of agents share.
- `reward_shaping`: what training knows about the game beyond its reward.
- `code_names`, `function_loader`: how a config names a user's code, and how that is imported.
- `digests`: hashes of a user's world and code.
- `user_learner`: loads and checks a user's learner.
- `run`: one run's progress, checkpoints and result.
- `run_folder`, `manifest`, `metrics`: the files that a run writes.
- `trained_agents`: `load_agent`, which opens a run's agent together with the user's code.
- `signals`: defers SIGTERM and Ctrl-C until a checkpoint is written.
- `sweeps`: `sweep`, a search over the settings of a training config or of a user's function.
"""

from jaxworld.config.tables import Table
from jaxworld.train.config import TrainConfig
from jaxworld.train.learner import Learner
from jaxworld.train.loop import train
from jaxworld.train.supervised.fitting import fit_stage
from jaxworld.train.sweeps.run import sweep
from jaxworld.train.trained_agents import load_agent

__all__ = ["Learner", "Table", "TrainConfig", "fit_stage", "load_agent", "sweep", "train"]
