"""Runs play tests in a subprocess, which is killed if a draft takes too much time or memory."""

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
from jaxtyping import UInt8

from jaxworld.author import playtest
from jaxworld.author.replies import format_key
from jaxworld.config.toml_scanner import scan_toml
from jaxworld.errors import JaxworldError, JaxworldValueError

DEFAULT_MEMORY_BYTES = 4 * 2**30
_POLL_SECONDS = 0.05


class PlaytestResult(NamedTuple):
    """The outcome for a world that loads and runs."""

    problems: list[str]
    statistics: dict[str, Any]
    frames: UInt8[np.ndarray, "time height width 3"] | None  # of the preview


class Sandbox:
    """A context manager for the subprocess. One process serves all play tests, so it reuses what it has compiled.

    Args:
        seconds: The time limit of each play test.
        memory: The limit of the process's resident memory, in bytes.
    """

    def __init__(self, seconds: float, memory: int = DEFAULT_MEMORY_BYTES) -> None:
        self.seconds = seconds
        self.memory = memory
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def run(self, text: str, required_kinds: list[str], render_preview: bool) -> PlaytestResult:
        """Play-tests the world file with this text. It raises if the world does not load, or exceeds a limit."""
        with tempfile.TemporaryDirectory(prefix="jaxworld-") as folder:
            world_path = Path(folder, "draft.toml")
            result_path = Path(folder, "result.json")
            frames_path = Path(folder, "frames.npy")
            world_path.write_text(text, encoding="utf-8")
            job = {
                "world_path": str(world_path),
                "required_kinds": required_kinds,
                "frames_path": str(frames_path) if render_preview else None,
                "result_path": str(result_path),
            }
            try:
                self._run_job(job, result_path)
            except BaseException:
                self._kill()
                raise
            result = json.loads(result_path.read_bytes())
            if "error" in result:
                raise JaxworldValueError(_replace_lines_with_keys(result["error"], world_path, text))
            frames = np.load(frames_path) if frames_path.exists() else None
            return PlaytestResult(result["problems"], result["statistics"], frames)

    def _run_job(self, job: dict[str, Any], result_path: Path) -> None:
        """Sends a job, and enforces the limits until its result is there."""
        if self._process is None:
            self._process = _start_process()
        process = self._process
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(job).encode() + b"\n")
        deadline = time.monotonic() + self.seconds
        while not result_path.exists():
            if process.poll() is not None:
                raise JaxworldError(f"the simulator crashed on it, with exit status {process.returncode}")
            if time.monotonic() > deadline:
                raise JaxworldError(f"its trial took over {self.seconds:g} s (see --trial-seconds). Make it simpler.")
            with contextlib.suppress(psutil.Error):
                if psutil.Process(process.pid).memory_info().rss > self.memory:
                    raise JaxworldError(f"its trial took over {self.memory / 2**30:.2g} GB of memory. Make it smaller.")
            time.sleep(_POLL_SECONDS)

    def _kill(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = None


def _start_process() -> "subprocess.Popen[bytes]":
    """The subprocess gets this process's modules and compilation cache, but neither its API key nor its accelerator."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    if cache := jax.config.values["jax_compilation_cache_dir"]:
        environment["JAX_COMPILATION_CACHE_DIR"] = cache
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {playtest.__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        env=environment,
    )


def _replace_lines_with_keys(message: str, path: Path, text: str) -> str:
    """Rewrites "draft.toml, line 7" as the key on that line, since the model wrote keys and never saw the file."""
    line_numbers = scan_toml(text, "the draft")[1]

    def key_on_line(match: re.Match[str]) -> str:
        """Returns the longest key that is a prefix or an extension of every other key on the line."""
        keys = [key for key, line in line_numbers.items() if line == int(match[1])]
        common = [key for key in keys if all(key[: len(other)] == other[: len(key)] for other in keys)]
        return format_key(max(common, key=len, default=()))

    message = re.sub(re.escape(f"{path}, line ") + r"(\d+)", key_on_line, message)
    return message.replace(str(path), "the world")
