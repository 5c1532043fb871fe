"""The entry point: it picks the command, and turns its errors into one line and an exit status."""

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
from jaxworld.cli.export import Export
from jaxworld.cli.info import Info
from jaxworld.cli.play import Play
from jaxworld.cli.record import Record
from jaxworld.cli.rollout import Rollout
from jaxworld.cli.sweep import Sweep
from jaxworld.cli.train import Train
from jaxworld.errors import JaxworldError, JaxworldWarning, escape_control_characters, match_name

# A command is a dataclass of its arguments. Its `run` method returns the exit status, or None for 0.
COMMANDS: dict[str, Any] = {
    "rollout": Rollout,
    "record": Record,
    "export": Export,
    "train": Train,
    "info": Info,
    "compare": Compare,
    "evaluate": Evaluate,
    "sweep": Sweep,
    "author": Author,
    "play": Play,
}

EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
_TYRO_CONFIG = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone, tyro.conf.OmitArgPrefixes)


@standard_promotion()
def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, by default the process's own, and returns the exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", JaxworldWarning)
            warnings.showwarning = _print_warning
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
            # XLA goes on compiling in a thread of its own, which crashes if Python shuts down normally.
            os._exit(EXIT_INTERRUPTED)
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would print an error then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    return status


def parse(arguments: Sequence[str]) -> Any:
    """Parses a command's name and its arguments into that command's dataclass, without running it."""
    name = match_name(arguments[0], COMMANDS, "command")
    return tyro.cli(COMMANDS[name], args=arguments[1:], prog=f"jaxworld {name}", config=_TYRO_CONFIG)


def _run(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if arguments[0] == "--version":
        print(f"jaxworld {importlib.metadata.version('jaxworld')}")
        return 0
    try:
        command = parse(arguments)
    except SystemExit as stop:  # tyro has printed the help, or what is wrong with the arguments
        return EXIT_ERROR if stop.code else 0
    enable_compilation_cache()
    return command.run() or 0


def _overview() -> str:
    commands = [f"  {name:<10}{command.__doc__.splitlines()[0]}" for name, command in COMMANDS.items()]
    usage = "usage: jaxworld COMMAND [OPTIONS]\n       jaxworld --version"
    return "\n".join([usage, "", *commands, "", "`jaxworld COMMAND --help` lists a command's options."])


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return EXIT_ERROR


def _print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("warning:", escape_control_characters(" ".join(str(message).splitlines())), file=sys.stderr)


def enable_compilation_cache() -> None:
    """Turns on JAX's persistent cache, unless the user has chosen one. Without a writable folder there is none."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = default_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # fails if the folder is read-only
        jax.config.update("jax_compilation_cache_dir", str(folder))
