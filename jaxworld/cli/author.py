"""`jaxworld author`: a language model writes or edits a world file."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import tyro

from jaxworld.cli.output import Row, print_json, print_rows
from jaxworld.errors import JaxworldValueError, escape_control_characters

_OPENAI_URL = "https://api.openai.com/v1"
_File = Annotated[str | None, tyro.conf.arg(metavar="FILE")]


@dataclass(frozen=True)
class Author:
    """Have a language model write or edit a world file."""

    instruction: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="INSTRUCTION")]
    """What the world should be, or what to change, in quotes."""
    out: Annotated[str, tyro.conf.arg(metavar="FILE.toml")]
    """The world file to write."""
    image: _File = None
    """A picture to send with the instruction, for a model that takes images."""
    edit: Annotated[str | None, tyro.conf.arg(metavar="WORLD")] = None
    """A world file or a built-in world to start from. By default the model starts from an empty room."""
    endpoint: Annotated[str | None, tyro.conf.arg(metavar="URL")] = None
    """The URL of an OpenAI-compatible server; by default $OPENAI_BASE_URL. $OPENAI_API_KEY is sent only to the server
    in that variable or, if it is not set, to OpenAI."""
    key_variable: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """The environment variable that holds the server's API key."""
    model: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """The model's name. Leave it out if the server has only one."""
    small: bool = False
    """Use a short prompt and a narrow schema, for a model of under a few billion parameters."""
    attempts: int = 4
    """How many answers to try. The model is told what was wrong with the previous one."""
    max_tokens: int = 4096
    """The length limit of an answer."""
    timeout: Annotated[float, tyro.conf.arg(metavar="SECONDS")] = 300
    """How long to wait for an answer."""
    retries: int = 3
    """How often to retry after a timeout, a rate limit or a server error."""
    trial_seconds: Annotated[float, tyro.conf.arg(metavar="SECONDS")] = 300
    """How long each answer's world may take to load, compile and play."""
    seed: int = 0
    """The seed of the model's sampling, if the server takes one."""
    preview: _File = None
    """A .gif, .mp4 or .png of the world to write; by default a .gif beside --out."""
    no_preview: bool = False
    """Write only the world file."""
    overwrite: bool = False
    """Replace the files if they exist."""
    json: bool = False
    """Print the result as one JSON object."""

    def run(self) -> None:
        """Runs the command."""
        # These imports need the `author` extra, which the other commands must work without.
        from jaxworld.author import Endpoint, author
        from jaxworld.author.endpoint import LOCAL_SERVER_ADVICE

        url = self.endpoint or os.environ.get("OPENAI_BASE_URL", "").strip()
        if not url:
            raise JaxworldValueError(
                "no language model is set. Give an OpenAI-compatible server with --endpoint URL or in OPENAI_BASE_URL, "
                f"and its key, if it needs one, in OPENAI_API_KEY.\n\n{LOCAL_SERVER_ADVICE}"
            )
        result = author(
            self.instruction,
            self.out,
            Endpoint(url, self.model, self._find_api_key(url), self.timeout, self.retries, self.max_tokens),
            image=self.image,
            edit=self.edit,
            preview=False if self.no_preview else (self.preview or True),
            small=self.small,
            attempts=self.attempts,
            trial_seconds=self.trial_seconds,
            seed=self.seed,
            overwrite=self.overwrite,
            report=lambda line: print(escape_control_characters(line), file=sys.stderr),
        )
        if self.json:
            print_json(result)
        else:
            print_rows(_result_rows(result), wrote=result["out"], preview=result["preview"])

    def _find_api_key(self, url: str) -> str | None:
        """OPENAI_API_KEY belongs to the server that OPENAI_BASE_URL names, so no other server gets it."""
        from jaxworld.author.endpoint import is_same_server

        if self.key_variable is None:
            key_owner = os.environ.get("OPENAI_BASE_URL", "").strip() or _OPENAI_URL
            return os.environ.get("OPENAI_API_KEY") if is_same_server(url, key_owner) else None
        key = os.environ.get(self.key_variable)
        if not key:
            raise JaxworldValueError(
                "--key-variable takes the name of an environment variable, and that one is not set"
            )
        return key


def _result_rows(result: dict[str, Any]) -> Iterator[Row]:
    played = result["played"]
    yield "model", f"{result['model']}, at attempt {len(result['attempts'])}"
    yield "things", ", ".join(f"{count} {kind}" for kind, count in played["things"].items())
    yield "random play", f"{played['ended']} of {played['episodes']} episodes ended within {played['ticks']} ticks"
    yield "mean return", f"{played['mean_return']:.4g}"
