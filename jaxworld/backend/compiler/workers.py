"""Compiles modules in worker processes. That uses every core, lets Python go on, and returns the memory of LLVM."""

import contextlib
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import Future

from jaxworld.backend.compiler import native
from jaxworld.backend.resources import usable_cores

_MAX_WORKERS = 4
_LEVELS = (2, 1, 0)  # of optimisation, in turn: LLVM's faults on unusual vector code mostly lie in its optimisers
_IDLE_SECONDS = 5.0  # after which a worker ends


class Workers:
    """A pool of compiler processes, which start on demand and end when idle."""

    def __init__(self) -> None:
        self._jobs = queue.SimpleQueue[tuple[str, Future[bytes]]]()
        self._lock = threading.Lock()
        self._running = 0

    def submit(self, module: str) -> Future[bytes]:
        """Queues a module, and returns a future of its object file."""
        future = Future[bytes]()
        with self._lock:
            self._jobs.put((module, future))
            if self._running < min(usable_cores(), _MAX_WORKERS):
                self._running += 1
                threading.Thread(target=self._serve, name="jaxworld compiler", daemon=True).start()
        return future

    def _next_job(self) -> tuple[str, Future[bytes]] | None:
        while True:
            with contextlib.suppress(queue.Empty):
                return self._jobs.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if self._jobs.empty():
                    self._running -= 1
                    return None

    def _serve(self) -> None:
        """One thread, which feeds one process."""
        process = None
        while job := self._next_job():
            module, future = job
            for level in _LEVELS:
                try:
                    process = process or _start()
                    future.set_result(_compile(process, module, level))
                    break
                except (OSError, RuntimeError) as error:
                    process = None
                    if level == _LEVELS[-1]:
                        future.set_exception(error)
        if process is not None:
            process.communicate()


def _start() -> subprocess.Popen[bytes]:
    """The worker finds llvmlite where this process did. In a session of its own, it does not hear Ctrl-C."""
    return subprocess.Popen(
        [sys.executable, "-P", native.__file__, *native.host()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
        start_new_session=True,
    )


def _compile(process: subprocess.Popen[bytes], module: str, level: int) -> bytes:
    assert process.stdin and process.stdout
    with contextlib.suppress(BrokenPipeError):
        native.send(process.stdin, bytes([level]) + module.encode())
    if result := native.receive(process.stdout):
        return result
    message = process.communicate()[1].decode(errors="replace").strip()[-2000:] or f"status {process.returncode}"
    raise RuntimeError(f"jaxworld could not compile a kernel. JAXWORLD_BACKEND=xla runs without them. {message}")
