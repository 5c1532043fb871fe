"""Episodes of play, kept as a zarr group. docs/recordings.md gives the format."""

from jaxworld.storage.recordings.recorder import Recorder
from jaxworld.storage.recordings.recording import Recording

__all__ = ["Recorder", "Recording"]
