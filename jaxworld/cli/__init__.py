"""The `jaxworld` command line.

`app` parses the arguments and handles errors. Each command is a module of its own name, with a dataclass whose fields
are its flags and whose docstrings are its help.

- `arguments` has the options that commands share, and `output` prints results and progress.
- `throughput` is the timed rollout of `jaxworld rollout`.
- `video` renders the videos of `rollout` and `info`.
- `evaluate_video` is the part of `evaluate` for video models.
"""

from jaxworld.cli.app import main

__all__ = ["main"]
