"""Tries drafts in another process, which is stopped if one takes too much time or memory."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import psutil

from jaxworld.author.replies import place_of
from jaxworld.config.toml_scanner import outline
from jaxworld.errors import JaxworldValueError

MAX_BYTES = 4 * 2**30
_POLL = 0.05  # seconds
_SERVE = "from jaxworld.author.trial import serve; serve()"


class Trial(NamedTuple):
    problems: list[str]  # of a world that loads and runs
    played: dict[str, Any]
    frames: np.ndarray | None


class Sandbox:
    """The process lives from the first trial on, so later ones reuse what it has compiled."""

    def __init__(self, seconds: float, memory: int = MAX_BYTES) -> None:
        self.seconds, self.memory = seconds, memory
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def run(self, text: str, kinds: list[str], film: bool) -> Trial:
        """Raises if the world file with this text does not load, or is too costly."""
        with tempfile.TemporaryDirectory(prefix="jaxworld-") as folder:
            path, report, frames = (Path(folder, name) for name in ("draft.toml", "report.json", "frames.npy"))
            path.write_text(text, encoding="utf-8")
            job = {"path": str(path), "kinds": kinds, "frames": str(frames) if film else None, "report": str(report)}
            try:
                self._wait(job, report)
            except BaseException:
                self._stop()
                raise
            found = json.loads(report.read_bytes())
            if "refusal" in found:
                raise JaxworldValueError(_in_keys(found["refusal"], path, text))
            return Trial(found["problems"], found["played"], np.load(frames) if frames.exists() else None)

    def _wait(self, job: dict[str, Any], report: Path) -> None:
        process = self._process = self._process or _start()
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(job).encode() + b"\n")
        deadline = time.monotonic() + self.seconds
        while not report.exists():
            if process.poll() is not None:
                raise JaxworldValueError(f"the simulator crashed on it, with exit status {process.returncode}")
            if time.monotonic() > deadline:
                raise JaxworldValueError(
                    f"its trial took over {self.seconds:g} s (see --trial-seconds). Make it simpler."
                )
            with contextlib.suppress(psutil.Error):
                if psutil.Process(process.pid).memory_info().rss > self.memory:
                    raise JaxworldValueError(
                        f"its trial took over {self.memory / 2**30:.2g} GB of memory. Make it smaller."
                    )
            time.sleep(_POLL)

    def _stop(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = None


def _start() -> "subprocess.Popen[bytes]":
    """It gets this process's modules and compilation cache, but not its key or its accelerator."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    if cache := jax.config.values["jax_compilation_cache_dir"]:
        environment["JAX_COMPILATION_CACHE_DIR"] = cache
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _SERVE], stdin=subprocess.PIPE, bufsize=0, env=environment, **quiet
    )


def _in_keys(message: str, path: Path, text: str) -> str:
    """The model wrote keys, not lines."""
    lines = outline(text, "the draft")[1]

    def place(found: re.Match[str]) -> str:
        """The longest key that holds all that is on the line."""
        keys = [key for key, line in lines.items() if line == int(found[1])]
        holding = [key for key in keys if all(key[: len(other)] == other[: len(key)] for other in keys)]
        return place_of(max(holding, key=len, default=()))

    message = re.sub(re.escape(f"{path}, line ") + r"(\d+)", place, message)
    return message.replace(str(path), "the world")
