"""What a page may ask for. Each message is one JSON object, named by its `type`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from jaxworld.errors import JaxworldValueError

MAX_MESSAGE_BYTES = 2**14

View = Literal["rgb", "depth", "semantic", "neural", "map"]
_Index = Annotated[int, Field(ge=0, le=2**20)]
_Turn = Annotated[float, Field(ge=-1000, le=1000)]  # radians


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)


class Input(_Message):
    """The buttons that are held from now on, and how far the mouse has moved since the last message."""

    type: Literal["input"]
    held: list[str] = []
    yaw: _Turn = 0
    pitch: _Turn = 0


class Order(_Message):
    """`drawn` asks for the next frame, `join` for a world with one more player, and `leave` for one less."""

    type: Literal["drawn", "step", "restart", "join", "leave", "stop"]


class Switch(_Message):
    type: Literal["pause", "task_buttons"]
    on: bool


class Seek(_Message):
    type: Literal["seek"]
    ticks: Annotated[int, Field(ge=-(2**20), le=2**20)]


class Look(_Message):
    type: Literal["view"]
    view: View


class Inspect(_Message):
    type: Literal["inspect"]
    slot: _Index


class Edit(_Message):
    type: Literal["edit"]
    slot: _Index
    field: str
    value: float


class Stages(_Message):
    type: Literal["stages"]
    choices: dict[str, str]


class Seat(_Message):
    """Without an agent, the player goes back to its tab."""

    type: Literal["agent"]
    player: _Index
    agent: str | None


class Named(_Message):
    """An empty name asks for a new one."""

    type: Literal["save", "load", "record"]
    name: str = ""
    overwrite: bool = False


Message = Input | Order | Switch | Seek | Look | Inspect | Edit | Stages | Seat | Named
_READER: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def read_message(data: str | bytes) -> Message:
    try:
        return _READER.validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise JaxworldValueError(
            f"a malformed message was ignored: {place + ': ' if place else ''}{first['msg']:.200}"
        ) from None
