"""The messages that a tab may send. Each is one JSON object, which its `type` identifies."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from jaxworld.errors import JaxworldValueError

MAX_MESSAGE_BYTES = 2**14

View = Literal["rgb", "depth", "semantic", "neural", "map"]
_Index = Annotated[int, Field(ge=0, le=2**20)]
_Radians = Annotated[float, Field(ge=-1000, le=1000)]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)


class Input(_Message):
    """The buttons that are held from now on, and how far the mouse has moved since the last message."""

    type: Literal["input"]
    held: list[str] = []
    yaw: _Radians = 0
    pitch: _Radians = 0


class Command(_Message):
    """A message without arguments.

    `drawn` acknowledges a frame, `join` adds a player, `leave` removes the last one, and `stop` ends a recording.
    """

    type: Literal["drawn", "step", "restart", "join", "leave", "stop"]


class Toggle(_Message):
    """Pauses or resumes, or limits people to the task's buttons."""

    type: Literal["pause", "task_buttons"]
    on: bool


class Seek(_Message):
    """Moves through the history. Negative `ticks` rewind."""

    type: Literal["seek"]
    ticks: Annotated[int, Field(ge=-(2**20), le=2**20)]


class SetView(_Message):
    """Chooses what this tab's frames show."""

    type: Literal["view"]
    view: View


class Inspect(_Message):
    """Chooses the entity that this tab's inspector shows."""

    type: Literal["inspect"]
    slot: _Index


class EditField(_Message):
    """Sets one of the inspector's fields."""

    type: Literal["edit"]
    slot: _Index
    field: str
    value: float


class SetStages(_Message):
    """Changes some stages. The choices are those of `stage_choices`, by the stage's name."""

    type: Literal["stages"]
    choices: dict[str, str]


class SetAgent(_Message):
    """Hands a player to an agent or, with None, back to its tab."""

    type: Literal["agent"]
    player: _Index
    agent: str | None


class FileCommand(_Message):
    """Saves, loads or starts to record. To save or record, an empty name picks a new one."""

    type: Literal["save", "load", "record"]
    name: str = ""
    overwrite: bool = False


Message = Input | Command | Toggle | Seek | SetView | Inspect | EditField | SetStages | SetAgent | FileCommand
_ADAPTER: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def parse_message(data: str | bytes) -> Message:
    """Parses and validates one message."""
    try:
        return _ADAPTER.validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"]))
        prefix = f"{location}: " if location else ""
        raise JaxworldValueError(f"a malformed message was ignored: {prefix}{problem['msg']:.200}") from None
