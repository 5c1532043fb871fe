"""Opens the agent of a run that used a user's observation function or encoder."""

from pathlib import Path
from typing import Any

from jaxworld.errors import JaxworldValueError, warn
from jaxworld.learned.agent.agent import Agent
from jaxworld.learned.agent.user_code import UserCode
from jaxworld.storage.atomic import PathLike, as_path, find_surviving_copy, wrap_os_errors
from jaxworld.storage.checkpoints.checkpoint import load
from jaxworld.storage.checkpoints.manifest import MANIFEST, is_checkpoint
from jaxworld.train.code_names import short_code_name
from jaxworld.train.config import TrainConfig
from jaxworld.train.function_loader import forget_changed_files, load_function, source_digest
from jaxworld.train.manifest import RunManifest
from jaxworld.train.run_folder import FINAL_FOLDER


def load_agent(run: PathLike, *, trust_code: bool = False) -> Any:
    """Loads a run's final agent, and on request imports the observation function and the encoder that its config names.

    Code that was passed to `train` in Python cannot be imported. Give it to the result with `Agent.with_code`.

    Args:
        run: The folder of a finished run, or an agent's checkpoint.
        trust_code: Whether to import that code, which runs it. Without this, the call is like `jw.load`.

    Returns:
        The agent.

    Raises:
        JaxworldError: If there is no agent, or the code cannot be imported.

    Warns:
        JaxworldWarning: If the code has been edited since the agent was trained.
    """
    path = as_path(run)
    with wrap_os_errors(path, "read"):
        is_finished_run = find_surviving_copy(path / FINAL_FOLDER).is_dir()
    agent = load(path / FINAL_FOLDER if is_finished_run else path)
    if not (trust_code and isinstance(agent, Agent)):
        return agent

    references = {"observe": agent.user_observer, "encoder": agent.user_encoder}
    importable = {key: code for key, code in references.items() if code is not None and code.source_digest}
    if not importable:
        return agent
    config = read_run_config(path)
    if config is None:
        raise JaxworldValueError(
            f"{path} is not in a run's folder, whose config would say where its code is. "
            "Load it with jw.load, and give it the code with agent.with_code."
        )
    forget_changed_files()
    return agent.with_code(**{key: _import(getattr(config.agent, key), code) for key, code in importable.items()})


def read_run_config(path: Path) -> TrainConfig | None:
    """Returns the config of the run whose folder, or whose `final`, is at `path`, or None. It imports nothing.

    A Python file that is no longer where the config says is looked for in the run's folder.
    """
    folder = path.absolute().parent if path.name == FINAL_FOLDER else path.absolute()
    with wrap_os_errors(folder, "read"):
        if not (folder / MANIFEST).is_file() or is_checkpoint(folder):
            return None
        config = RunManifest.read(folder).config

    def relocate(name: str, _: Any) -> str:
        moved = folder / short_code_name(name)
        return str(moved) if _file_exists(str(moved)) and not _file_exists(name) else name

    return config.map_code_names(relocate)


def _file_exists(code_name: str) -> bool:
    return Path(code_name.rpartition(":")[0]).is_file()


def _import(name: str, code: UserCode) -> Any:
    value = load_function(name)
    if source_digest(name) != code.source_digest:
        warn(f"{name} has been edited since this agent was trained with it, so the agent may play differently.")
    return value
