"""`jaxworld train`: trains an agent or a model from a config file."""

import contextlib
import dataclasses
import logging
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

import tyro
from rich.progress import TimeRemainingColumn

from jaxworld.backend.devices import join_processes, use_every_core
from jaxworld.backend.hosts import is_main_process
from jaxworld.cli.output import Row, print_json, print_rows, progress_bar
from jaxworld.config.documents import parse_override
from jaxworld.errors import JaxworldValueError, escape_control_characters
from jaxworld.train.config import TrainConfig, read_config
from jaxworld.train.learner import Metrics
from jaxworld.train.loop import train
from jaxworld.train.metrics import PLOT_FILE, metrics_to_json
from jaxworld.train.run import TrainResult
from jaxworld.train.run_folder import FINAL_FOLDER

EXIT_TERMINATED = 128 + signal.SIGTERM
_LOG_INTERVAL_SECONDS = 30  # between lines of progress, when stderr is not a terminal


@dataclass(frozen=True)
class Train:
    """Train an agent or a world model from a config. Run it again to resume after any interruption."""

    config: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="CONFIG")]
    """The training config, a .toml file."""
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """The run's folder: a new one, or that of a run to resume."""
    set: Annotated[tyro.conf.UseAppendAction[list[list[str]]], tyro.conf.arg(metavar="KEY=VALUE ...")] = field(
        default_factory=list
    )
    """Overrides of the config, such as seed=1 ppo.learning_rate=3e-4. Put it after CONFIG."""
    json: bool = False
    """Print the result as one JSON object."""
    coordinator: Annotated[str | None, tyro.conf.arg(metavar="HOST:PORT")] = None
    """For multi-host training: the address at which process 0 listens."""
    processes: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """For multi-host training: the number of processes."""
    process_id: Annotated[int | None, tyro.conf.arg(metavar="I")] = None
    """For multi-host training: this process's rank, counted from 0."""

    def run(self) -> None:
        """Runs the command. In multi-host training, only process 0 prints."""
        overrides = dict(parse_override(text, "--set") for texts in self.set for text in texts)
        config = read_config(self.config).with_overrides(overrides, "--set")
        use_every_core()
        self._initialise_distributed()
        with _exit_on_sigterm():
            result = _train_with_progress_bar(config, self.out) if is_main_process() else train(config, self.out)
        if not is_main_process():
            return
        if result.resumed_from == result.steps:
            print(
                f"{escape_control_characters(self.out)} has already finished, so there is nothing to do.",
                file=sys.stderr,
            )
        if self.json:
            print_json(
                dataclasses.asdict(result) | {"out": str(result.out), "metrics": metrics_to_json(result.metrics)}
            )
        else:
            print_rows(_result_rows(result))

    def _initialise_distributed(self) -> None:
        if self.coordinator is not None and self.processes is not None and self.process_id is not None:
            join_processes(self.coordinator, self.processes, self.process_id)
        elif (self.coordinator, self.processes, self.process_id) != (None, None, None):
            raise JaxworldValueError(
                "--coordinator, --processes and --process-id go together. Pass all three, or none."
            )


def _train_with_progress_bar(config: TrainConfig, out: str) -> TrainResult:
    bar = progress_bar()
    bar.columns = (*bar.columns, TimeRemainingColumn())
    description = "training"
    last_log_seconds = 0.0

    def report(metrics: Metrics) -> None:
        nonlocal description, last_log_seconds
        name = "return" if "return" in metrics else "loss"
        if math.isfinite(metrics.get(name, math.nan)):
            description = f"{name} {metrics[name]:<8.4g}"
        bar.update(task, completed=min(metrics["steps"], config.steps), description=description)
        if not bar.console.is_terminal and metrics["seconds"] >= last_log_seconds + _LOG_INTERVAL_SECONDS:
            last_log_seconds = metrics["seconds"]
            progress = f"{metrics['steps']:,} of {config.steps:,} steps in {last_log_seconds:.0f} s"
            print(f"{progress}: {description.strip()}", file=sys.stderr)

    with bar, _showing_log(lambda message: bar.console.print(message, markup=False, highlight=False)):
        task = bar.add_task("compiling", total=config.steps)
        try:
            return train(config, out, callback=report)
        finally:
            bar.update(task, visible=bar.tasks[0].completed > 0)


@contextlib.contextmanager
def _showing_log(show: Callable[[str], None]) -> Iterator[None]:
    """Shows what a model-based run is doing, since its updates take minutes."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(record.getMessage())

    logger = logging.getLogger("jaxworld.model_based")
    handler = Handler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Terminated(BaseException):
    """Raised on SIGTERM. Like KeyboardInterrupt, it passes through `except Exception`."""


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwinds the stack on SIGTERM, so that the progress bar restores the terminal, and then exits.

    Without a handler, a container's first process would also ignore the signal.
    """

    def raise_terminated(*_: Any) -> None:
        raise _Terminated

    previous_handler = signal.signal(signal.SIGTERM, raise_terminated)
    try:
        yield
    except (_Terminated, KeyboardInterrupt) as stop:
        print("Stopped. Run the same command to go on.", file=sys.stderr, flush=True)
        if isinstance(stop, _Terminated):
            os._exit(EXIT_TERMINATED)  # XLA may still be compiling, and crashes if Python shuts down normally
        raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _result_rows(result: TrainResult) -> Iterator[Row]:
    resumed = f", resumed from {result.resumed_from:,}" if 0 < result.resumed_from < result.steps else ""
    yield "steps", f"{result.steps:,} in {result.seconds:,.1f} s{resumed}"
    for name in ("return", "loss"):
        if math.isfinite(result.metrics.get(name, math.nan)):
            yield f"last {name}", f"{result.metrics[name]:.4g}"
    yield "model", result.out / FINAL_FOLDER
    yield "plot", result.out / PLOT_FILE
