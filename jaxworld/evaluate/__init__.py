"""Evaluates agents, world models and ported tasks.

- `scoring`: `score`, an agent's returns in jaxworld or in ViZDoom.
- `comparison`: `compare`, which tests whether a world plays like a ViZDoom task.
- `episodes`: plays whole episodes in either simulator, for both of those.
- `references`: finds the ViZDoom task for a world, for both too.
- `reference_cache`: keeps ViZDoom's side of a comparison on disk.
- `agents`: loads the agent that a user names, and calls it.
- `vizdoom_observer`: runs an agent's own observation function in ViZDoom.
- `drift`: `open_loop`, the error of a model's open-loop rollouts against a recording.
- `models`: turns the model that `open_loop` is given into a world.
- `growth`: scores the completion and discovery models.
- `video`: `judge`, which evaluates models that turn actions into frames.
"""

from jaxworld.evaluate.comparison import Comparison, compare
from jaxworld.evaluate.drift import Drift, open_loop
from jaxworld.evaluate.scoring import Score, score

__all__ = ["Comparison", "Drift", "Score", "compare", "open_loop", "score"]
