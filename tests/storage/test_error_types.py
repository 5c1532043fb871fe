"""Storage errors are the built-in exceptions that a Python user would catch, and are also jaxworld's."""

from pathlib import Path

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.storage.media import write_media
from jaxworld.storage.recordings.importing import import_videos

FRAMES = np.zeros((1, 4, 4, 3), np.uint8)
CASES = {
    "load a missing path": (FileNotFoundError, lambda: jw.load("missing")),
    "read a missing recording": (FileNotFoundError, lambda: jw.Recording("missing")),
    "import a missing video": (FileNotFoundError, lambda: import_videos("missing.mp4", "out")),
    "import a video without a table": (FileNotFoundError, lambda: import_videos("file.mp4", "out")),
    "import with a missing table": (FileNotFoundError, lambda: import_videos("file.mp4", "out", table="missing.csv")),
    "save under a file": (OSError, lambda: jw.save("file.mp4/saved", 1)),
    "save over a file": (OSError, lambda: jw.save("file.mp4", 1, overwrite=True)),
    "record under a file": (OSError, lambda: jw.Recorder("file.mp4/recording")),
    "record among other files": (OSError, lambda: jw.Recorder(".")),
    "write a picture under a file": (OSError, lambda: write_media("file.mp4/picture.png", FRAMES, 1)),
    "write a video over a file": (OSError, lambda: write_media("file.mp4", FRAMES, 1)),
    "load what is no checkpoint": (ValueError, lambda: jw.load(".")),
    "read what is no recording": (ValueError, lambda: jw.Recording(".")),
    "save a function": (ValueError, lambda: jw.save("saved", len)),
    "add an empty episode": (ValueError, lambda: jw.Recorder("recording").add({})),
    "name an unknown model": (ValueError, lambda: jw.pretrained("agents/nobody")),
}


@pytest.mark.parametrize("case", CASES)
def test_an_error_has_the_matching_built_in_type(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    Path("file.mp4").touch()
    error_type, call = CASES[case]
    with pytest.raises(error_type) as caught:
        call()
    assert isinstance(caught.value, jw.JaxworldError)
    assert isinstance(caught.value, ValueError) != isinstance(caught.value, OSError)
