"""Collects offline datasets: plays a world in jaxworld or in ViZDoom, and stores the episodes as a recording.

- `recording`: `record`, the entry point.
- `config`: the settings of a recording, its channels and its buttons.
- `players`, `random_starts`: the built-in players, and random poses to start from.
- `simulated_episodes`, `vizdoom_episodes`: play the episodes in either simulator.
- `channels`, `captions`: what is derived from the states afterwards.
- `provenance`: the metadata that says how a recording was made.

The file format is in `jaxworld.storage.recordings`.
"""

from jaxworld.record.recording import record

__all__ = ["record"]
