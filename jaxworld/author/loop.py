"""Asks, checks, plays and asks again, and saves the first world that works."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxworld.author.drafts import Draft
from jaxworld.author.endpoint import MAX_TIMEOUT, Chat, Endpoint, Reply, one_line
from jaxworld.author.playtest import REPEAT, TURNING_FRAMES
from jaxworld.author.privacy import without_folders
from jaxworld.author.prompts import correction, opening, read_image
from jaxworld.author.replies import read_change
from jaxworld.author.sandbox import Sandbox, Trial
from jaxworld.author.schemas import full_schema, small_schema
from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.atomic import PathLike, as_path, check_free, replacing
from jaxworld.storage.media import check_media_path, tile, write_media
from jaxworld.validation import as_count
from jaxworld.worlds.make import make
from jaxworld.worlds.sources import lineage

MAX_INSTRUCTION = 4000  # characters
MAX_ATTEMPTS = 20
_LATER_TEMPERATURE = 0.7  # at 0, a model tends to repeat its mistake
_MOST_PROBLEMS, _LONGEST_ECHO = 4, 300


class Attempt(NamedTuple):
    answer: str
    problem: str | None  # None if the world works


@dataclass
class Commission:
    """One instruction, and the attempts at it so far."""

    instruction: str
    base: Draft
    sandbox: Sandbox
    image: str | None = None
    small: bool = False
    film: bool = False

    def __post_init__(self) -> None:
        self.attempts: list[Attempt] = []

    def pursue(
        self, chat: Chat, attempts: int, seed: int, report: Callable[[str], object]
    ) -> tuple[Draft, Trial] | None:
        """Each attempt starts from the base, and sees only the last failure, which keeps the prompt short."""
        schema = small_schema(self.base.whole) if self.small else full_schema()
        first = messages = opening(self.instruction, self.base.whole, self.image, self.small)
        for number in range(attempts):
            report(f"attempt {number + 1} of {attempts}: asking the model")
            reply = chat.ask(messages, schema, _LATER_TEMPERATURE if number else 0.0, seed + number)
            try:
                found = self._try(reply, report)
            except JaxworldError as error:
                problem = one_line(without_folders(error.args[0], self.base.files), 800)
                self.attempts.append(Attempt(reply.text, problem))
                report(f"rejected: {problem}")
                echo = reply.text[:_LONGEST_ECHO] if reply.cut_off else reply.text.rpartition("</think>")[2]
                messages = first + correction(self.instruction, echo.encode(errors="replace").decode(), problem)
            else:
                self.attempts.append(Attempt(reply.text, None))
                return found
        return None

    def _try(self, reply: Reply, report: Callable[[str], object]) -> tuple[Draft, Trial]:
        try:
            change = read_change(reply.text)
        except JaxworldError:
            if reply.cut_off:
                raise JaxworldValueError(
                    "the answer was cut off for its length (see --max-tokens). Keep it shorter."
                ) from None
            raise
        draft = self.base.changed(change)
        report("playing its world")
        trial = self.sandbox.run(draft.written(None), change.kinds, self.film)
        problems = trial.problems
        if problems and self.base.whole is not None:  # the model need not mend what was so before
            before = self.sandbox.run(self.base.written(None), change.kinds, False).problems
            problems = [problem for problem in problems if problem not in before]
        if problems:
            raise JaxworldValueError("; ".join(problems[:_MOST_PROBLEMS]))
        return draft, trial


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
    """Has a model write the world file `out`, and returns what `jaxworld author --json` prints.

    Args:
        image: a picture to send with the instruction.
        edit: a world to change, as `jw.make` takes it. Without one, the model starts from an empty room.
        preview: a .gif, .mp4 or .png to write; True for a .gif beside `out`.
        small: a short prompt and a narrow schema, for a model of under a few billion parameters.
        attempts: how many answers to try.
        trial_seconds: how long a world may take to load, compile and play.
        report: takes a line of progress.
    """
    instruction = _checked(instruction)
    attempts, seed = (
        as_count(attempts, "attempts", most=MAX_ATTEMPTS),
        as_count(seed, "seed", 0, 2**31 - 1 - MAX_ATTEMPTS),
    )
    if not (isinstance(trial_seconds, int | float) and 0 < trial_seconds <= MAX_TIMEOUT):
        raise JaxworldValueError(f"trial_seconds must be above 0 and up to {MAX_TIMEOUT:,}, not {trial_seconds!r}")
    chat, target = Chat(endpoint, report), _check_out(out, overwrite)
    shown = (
        None
        if preview is False
        else check_media_path(Path(out).with_suffix(".gif") if preview is True else preview, overwrite)
    )
    picture = None if image is None else read_image(image)
    if image is not None and shown == as_path(image):
        raise JaxworldValueError(f"{shown} is the image, and the preview would replace it. Choose another --preview.")
    base = Draft.new(one_line(instruction)) if edit is None else _to_edit(os.fspath(edit), target)

    with Sandbox(trial_seconds) as sandbox:
        commission = Commission(instruction, base, sandbox, picture, small, shown is not None)
        found = commission.pursue(chat, attempts, seed, report)
    if found is None:
        answer, problem = commission.attempts[-1]
        raise JaxworldValueError(
            f"{chat.model} wrote no working world in {attempts} attempt{'s' * (attempts > 1)}, so nothing was saved.\n"
            f"Its last answer: {one_line(answer)}\nThe problem: {problem}\n"
            f"Reword the instruction, raise --attempts or use a larger model{' or --small' * (not small)}."
        )
    draft, trial = found
    with replacing(target, lambda: _check_out(out, overwrite)) as new:
        new.write_bytes(draft.written(target.parent).encode())
    if shown and trial.frames is not None:
        _write_preview(shown, trial.frames, overwrite)
    return {
        "out": str(target),
        "preview": shown and str(shown),
        "model": chat.model,
        "attempts": [attempt._asdict() for attempt in commission.attempts],
        "played": trial.played,
    }


def _checked(instruction: Any) -> str:
    if not isinstance(instruction, str) or not instruction.strip():
        raise JaxworldValueError(
            'the instruction is empty. Say what the world should be, such as "a maze with ten coins".'
        )
    if len(instruction) > MAX_INSTRUCTION:
        raise JaxworldValueError(
            f"the instruction has {len(instruction):,} characters; the limit is {MAX_INSTRUCTION:,}"
        )
    return instruction.strip().encode(errors="replace").decode()


def _check_out(out: PathLike, overwrite: bool) -> Path:
    target = as_path(out)
    if Path(out).suffix.lower() != ".toml":
        raise JaxworldValueError(f"{target}: a world file's name must end in .toml")
    check_free(target, overwrite)
    return target


def _to_edit(name: str, target: Path) -> Draft:
    """A mistake of the user's own is reported before the model is asked."""
    make(name)
    _, *extended = lineage(name)
    if any(Path(entry.file).resolve() == target for entry in extended):
        raise JaxworldValueError(f"{target}: {name} extends this file, so its edit cannot replace it. Choose another.")
    return Draft.open(name)


def _write_preview(path: Path, frames: np.ndarray, overwrite: bool) -> None:
    """A picture shows the four quarters of the player's first look round."""
    if path.suffix.lower() == ".png":
        frames = tile(frames[: TURNING_FRAMES : TURNING_FRAMES // 4])[None]
    write_media(path, frames, TICKS_A_SECOND / REPEAT, overwrite=overwrite)
