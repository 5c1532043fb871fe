"""What all learners of agents share, with the simulator and the learner in one compiled program.

- `config`: the [agent] table, and the keys that every such learner's table has.
- `algorithm`: the hooks in which learners differ, and the types that those take.
- `task`: makes a config's world and untrained agent, and checks the user's code in them.
- `rollout`: collects a horizon of transitions.
- `returns`: running returns, reward scaling and GAE.
- `update`: the epochs, the minibatch step and the metrics.
- `program`: a rollout and an update as one program, across devices and runs.
- `learner`: `AgentLearner`, the `Learner` that the training loop drives.

One policy plays every player, and each player counts as an environment. So the `envs` axis has length worlds * players,
and one world's players are adjacent on it.
"""

from jaxworld.train.rl.algorithm import Context, Decision, NetworkOutput, Observation, Transition
from jaxworld.train.rl.config import AgentOptions
from jaxworld.train.rl.learner import AgentLearner
from jaxworld.train.rl.returns import compute_gae
from jaxworld.train.rl.task import Task, make_task

__all__ = [
    "AgentLearner",
    "AgentOptions",
    "Context",
    "Decision",
    "NetworkOutput",
    "Observation",
    "Task",
    "Transition",
    "compute_gae",
    "make_task",
]
