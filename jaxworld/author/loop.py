"""The authoring loop: ask the model, check and play its answer, and ask again until a world works."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.author.drafts import Draft
from jaxworld.author.endpoint import MAX_TIMEOUT, Chat, Endpoint, Message, Reply, one_line
from jaxworld.author.playtest import ACTION_REPEAT, TURNING_FRAMES
from jaxworld.author.privacy import redact_folders
from jaxworld.author.prompts import feedback_messages, initial_messages, read_image
from jaxworld.author.replies import parse_change, strip_reasoning
from jaxworld.author.sandbox import PlaytestResult, Sandbox
from jaxworld.author.schemas import full_schema, small_schema
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.atomic import PathLike, as_path, atomic_replace, check_can_create
from jaxworld.storage.media import Frames, check_media_path, tile, write_media
from jaxworld.validation import as_count
from jaxworld.worlds.make import make
from jaxworld.worlds.sources import extends_chain

MAX_INSTRUCTION_LENGTH = 4000  # characters
MAX_ATTEMPTS = 20
_RETRY_TEMPERATURE = 0.7  # the first attempt has 0, at which a model tends to repeat its mistake
_MAX_REPORTED_PROBLEMS = 4
_MAX_PROBLEM_LENGTH = 800  # characters
_MAX_TRUNCATED_ECHO = 300  # characters of a truncated answer that the model is shown again


class Attempt(NamedTuple):
    """One answer of the model."""

    answer: str
    problem: str | None  # None if the world works


@dataclass
class AuthorRequest:
    """One instruction to the model, and the attempts at it so far."""

    instruction: str
    base: Draft
    sandbox: Sandbox
    image: str | None = None  # as a data URL
    small: bool = False  # whether to use the short prompt and the narrow schema
    render_preview: bool = False
    attempts: list[Attempt] = field(default_factory=list, init=False)

    def run(
        self, chat: Chat, attempts: int, seed: int, report: Callable[[str], object]
    ) -> tuple[Draft, PlaytestResult] | None:
        """Asks until an answer works, and returns its draft and play test, or None if no attempt does.

        Each attempt starts from the base and is shown only the last failure, which keeps the prompt short.
        """
        schema = small_schema(self.base.resolved_tables) if self.small else full_schema()
        prompt = initial_messages(self.instruction, self.base.resolved_tables, self.image, self.small)
        feedback: list[Message] = []
        for index in range(attempts):
            report(f"attempt {index + 1} of {attempts}: asking the model")
            temperature = _RETRY_TEMPERATURE if index else 0.0
            reply = chat.ask(prompt + feedback, schema, temperature, seed + index)
            try:
                result = self._test_reply(reply, report)
            except JaxworldError as error:
                problem = one_line(redact_folders(error.args[0], self.base.files), _MAX_PROBLEM_LENGTH)
                self.attempts.append(Attempt(reply.text, problem))
                report(f"rejected: {problem}")
                answer = reply.text[:_MAX_TRUNCATED_ECHO] if reply.truncated else strip_reasoning(reply.text)
                feedback = feedback_messages(self.instruction, _replace_surrogates(answer), problem)
            else:
                self.attempts.append(Attempt(reply.text, None))
                return result
        return None

    def _test_reply(self, reply: Reply, report: Callable[[str], object]) -> tuple[Draft, PlaytestResult]:
        """Applies and plays an answer. If it does not work, the error's message is for the model."""
        try:
            change = parse_change(reply.text)
        except JaxworldError:
            if reply.truncated:
                raise JaxworldValueError(
                    "the answer was cut off for its length (see --max-tokens). Keep it shorter."
                ) from None
            raise
        draft = self.base.apply_change(change)
        report("playing its world")
        playtest = self.sandbox.run(draft.to_toml(None), change.kinds, self.render_preview)
        problems = playtest.problems
        if problems and self.base.resolved_tables is not None:  # the model need not fix what was wrong before its edit
            old_problems = self.sandbox.run(self.base.to_toml(None), change.kinds, render_preview=False).problems
            problems = [problem for problem in problems if problem not in old_problems]
        if problems:
            raise JaxworldValueError("; ".join(problems[:_MAX_REPORTED_PROBLEMS]))
        return draft, playtest


def author(
    instruction: str,
    out: PathLike,
    endpoint: Endpoint,
    *,
    image: PathLike | None = None,
    edit: PathLike | None = None,
    preview: PathLike | bool = True,
    small: bool = False,
    attempts: int = 4,
    trial_seconds: float = 300,
    seed: int = 0,
    overwrite: bool = False,
    report: Callable[[str], object] = lambda line: None,
) -> dict[str, Any]:
    """Has a language model write or edit a world file.

    Each answer is loaded and played in a subprocess. If it does not work, the model is told why and asked again. The
    first world that works is saved.

    Args:
        instruction: What the world should be, or what to change, in up to 4,000 characters.
        out: The .toml file to write.
        endpoint: The model's server.
        image: A picture to send with the instruction, for a model that takes images.
        edit: A world to change, as `jw.make` takes it. By default, the model starts from an empty room.
        preview: A .gif, .mp4 or .png of the world to write. True writes a .gif beside `out`, and False none.
        small: Whether to use a short prompt and a narrow schema, for a model of under a few billion parameters.
        attempts: How many answers to try, up to 20.
        trial_seconds: How long each answer's world may take to load, compile and play.
        seed: The seed of the model's sampling, if the server takes one.
        overwrite: Whether to replace `out` and the preview if they exist.
        report: A callback that takes each line of progress.

    Returns:
        What `jaxworld author --json` prints: the paths `out` and `preview`, the `model`, the `attempts` with each
        `answer` and its `problem`, and the statistics of the play test under `played`.

    Raises:
        ValueError: An argument is wrong, or the world to edit does not load. Nothing has been sent then.
        OSError: The image cannot be read, or an output exists or cannot be written.
        JaxworldError: The server fails, or no attempt gives a working world.
    """
    instruction = _check_instruction(instruction)
    attempts = as_count(attempts, "attempts", most=MAX_ATTEMPTS)
    seed = as_count(seed, "seed", 0, 2**31 - 1 - MAX_ATTEMPTS)
    if not (isinstance(trial_seconds, int | float) and 0 < trial_seconds <= MAX_TIMEOUT):
        raise JaxworldValueError(f"trial_seconds must be above 0 and up to {MAX_TIMEOUT:,}, not {trial_seconds!r}")
    chat = Chat(endpoint, report)
    target = _check_out(out, overwrite)
    preview_path = None
    if preview is not False:
        preview_path = check_media_path(Path(out).with_suffix(".gif") if preview is True else preview, overwrite)
    image_url = None if image is None else read_image(image)
    if image is not None and preview_path == as_path(image):
        raise JaxworldValueError(
            f"{preview_path} is the image, and the preview would replace it. Choose another --preview."
        )
    base = Draft.new(one_line(instruction)) if edit is None else _open_for_editing(os.fspath(edit), target)

    with Sandbox(trial_seconds) as sandbox:
        request = AuthorRequest(instruction, base, sandbox, image_url, small, render_preview=preview_path is not None)
        result = request.run(chat, attempts, seed, report)
    if result is None:
        raise _no_working_world_error(request, chat.model)

    draft, playtest = result
    with atomic_replace(target, lambda: _check_out(out, overwrite)) as new:
        new.write_bytes(draft.to_toml(target.parent).encode())
    if preview_path and playtest.frames is not None:
        _write_preview(preview_path, playtest.frames, overwrite)
    return {
        "out": str(target),
        "preview": None if preview_path is None else str(preview_path),
        "model": chat.model,
        "attempts": [attempt._asdict() for attempt in request.attempts],
        "played": playtest.statistics,
    }


def _check_instruction(instruction: Any) -> str:
    if not isinstance(instruction, str) or not instruction.strip():
        raise JaxworldValueError(
            'the instruction is empty. Say what the world should be, such as "a maze with ten coins".'
        )
    if len(instruction) > MAX_INSTRUCTION_LENGTH:
        raise JaxworldValueError(
            f"the instruction has {len(instruction):,} characters; the limit is {MAX_INSTRUCTION_LENGTH:,}"
        )
    return _replace_surrogates(instruction.strip())


def _replace_surrogates(text: str) -> str:
    """A lone surrogate character cannot be sent as UTF-8."""
    return text.encode(errors="replace").decode()


def _check_out(out: PathLike, overwrite: bool) -> Path:
    target = as_path(out)
    if Path(out).suffix.lower() != ".toml":
        raise JaxworldValueError(f"{target}: a world file's name must end in .toml")
    check_can_create(target, overwrite)
    return target


def _open_for_editing(name: str, target: Path) -> Draft:
    make(name)  # so that a mistake of the user's is reported before the model is asked
    _, *parents = extends_chain(name)
    if any(Path(entry.file).resolve() == target for entry in parents):
        raise JaxworldValueError(f"{target}: {name} extends this file, so its edit cannot replace it. Choose another.")
    return Draft.open(name)


def _no_working_world_error(request: AuthorRequest, model: str | None) -> JaxworldError:
    answer, problem = request.attempts[-1]
    count = "1 attempt" if len(request.attempts) == 1 else f"{len(request.attempts)} attempts"
    alternative = "" if request.small else " or --small"
    return JaxworldError(
        f"{model} wrote no working world in {count}, so nothing was saved.\n"
        f"Its last answer: {one_line(answer)}\nThe problem: {problem}\n"
        f"Reword the instruction, raise --attempts or use a larger model{alternative}."
    )


def _write_preview(path: Path, frames: Frames, overwrite: bool) -> None:
    if path.suffix.lower() == ".png":  # a picture shows four directions of the player's first turn
        frames = tile(frames[: TURNING_FRAMES : TURNING_FRAMES // 4])[None]
    write_media(path, frames, TICKS_PER_SECOND / ACTION_REPEAT, overwrite=overwrite)
