"""Picks the command, and turns what can go wrong in it into one line and an exit status."""

import contextlib
import importlib.metadata
import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import tyro

from jaxworld.backend.cache import default_folder
from jaxworld.backend.promotion import standard_promotion
from jaxworld.cli.author import Author
from jaxworld.cli.compare import Compare
from jaxworld.cli.evaluate import Evaluate
from jaxworld.cli.info import Info
from jaxworld.cli.play import Play
from jaxworld.cli.record import Record
from jaxworld.cli.rollout import Rollout
from jaxworld.cli.sweep import Sweep
from jaxworld.cli.train import Train
from jaxworld.errors import JaxworldError, JaxworldWarning, match_name, printable

# A command is a dataclass of its arguments with a `run` method. Its docstrings are its help.
COMMANDS: dict[str, Any] = {
    "rollout": Rollout,
    "record": Record,
    "train": Train,
    "info": Info,
    "compare": Compare,
    "evaluate": Evaluate,
    "sweep": Sweep,
    "author": Author,
    "play": Play,
}

BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 2, 130, 141
_PARSING = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone, tyro.conf.OmitArgPrefixes)


@standard_promotion()
def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, by default the process's own, and returns the exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", JaxworldWarning)
            warnings.showwarning = _show_warning
            status = _run(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except JaxworldError as error:
        return _fail(str(error))
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return _fail("out of memory. Use fewer worlds or a lower resolution.")
    except KeyboardInterrupt:
        if arguments is None:
            # XLA goes on compiling in a thread of its own, which crashes if Python shuts down round it.
            os._exit(INTERRUPTED)
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    return status


def _run(arguments: list[str]) -> int:
    if "--version" in arguments[:1]:
        print(f"jaxworld {importlib.metadata.version('jaxworld')}")
        return 0
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_overview())
        return 0
    try:
        command = parse(arguments)
    except SystemExit as stop:  # after the help, or a complaint about the arguments
        return BAD_INPUT if stop.code else 0
    _cache_compilations()
    return command.run() or 0


def parse(arguments: Sequence[str]) -> Any:
    name = match_name(arguments[0], COMMANDS, "command")
    return tyro.cli(COMMANDS[name], args=arguments[1:], prog=f"jaxworld {name}", config=_PARSING)


def _overview() -> str:
    commands = [f"  {name:<10}{command.__doc__.splitlines()[0]}" for name, command in COMMANDS.items()]
    usage = "usage: jaxworld COMMAND [OPTIONS]\n       jaxworld --version"
    return "\n".join([usage, "", *commands, "", "`jaxworld COMMAND --help` lists a command's options."])


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return BAD_INPUT


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("warning:", printable(" ".join(str(message).splitlines())), file=sys.stderr)


def _cache_compilations() -> None:
    """Without a folder to write to, each run simply compiles again."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = default_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        jax.config.update("jax_compilation_cache_dir", str(folder))
