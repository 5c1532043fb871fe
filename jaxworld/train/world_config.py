"""The [world] table of a training config, which is generated from the options of `jw.make`."""

import functools
import operator
import os
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, get_args, get_origin

from pydantic import Field, ValidationInfo, create_model, field_validator

from jaxworld.config.tables import Table
from jaxworld.validation import MAX_SIDE
from jaxworld.worlds.make import OPTIONS, Option, options_to_tables
from jaxworld.worlds.spec import ACTION_REPEAT_SYNONYMS, OPTION_SYNONYMS

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]  # of a frame, in pixels


def _toml_annotation(option: Option) -> Any:
    """Returns an option's type as a config writes it: an iterable is a list, a path is a string, and None is unset."""
    members: list[Any] = []
    for member in option.types:
        if get_origin(member) is Iterable:
            (item,) = get_args(member)
            members.append(list[str if item == str | os.PathLike[str] else item])  # type: ignore[misc]
        elif get_origin(member) is tuple:
            members.append(tuple[Side, Side])
        elif get_origin(member) not in (os.PathLike, Callable):
            members.append(member)
    return functools.reduce(operator.or_, members) | None


def _create_base_class() -> Any:
    """Returns a table class with the fields `source`, `model` and `renderer`, and one for each option."""
    fields: dict[str, Any] = {"source": (str, ""), "model": (str | None, None), "renderer": (str | None, None)}
    for name, option in OPTIONS.items():
        # The default is always None, so that a run which began before an option existed has an unchanged config.
        fields[name] = (_toml_annotation(option), Field(None, description=option.help))
    return create_model("WorldFields", __base__=Table, **fields)


_WorldFields: Any = _create_base_class()


class WorldTable(_WorldFields):
    """The world to train in: either `source` with any options of `jw.make`, or a learned world's `model`.

    Attributes:
        source: As for `jw.make`, or "file.py:name" for a function that takes the options and returns a `World`.
        model: A shipped name, or the path of a checkpoint that holds a whole `World` or a video model. Its only
            option is `resolution`.
        renderer: A neural renderer that draws the world's frames, named like a `model`.
    """

    synonyms: ClassVar[dict[str, str]] = {
        **OPTION_SYNONYMS,
        **dict.fromkeys(ACTION_REPEAT_SYNONYMS, "agent.repeat"),
        **dict.fromkeys(("env", "env_id", "env_name", "scenario"), "source"),
    }

    @property
    def options(self) -> dict[str, Any]:
        """The options of `jw.make` that the table sets."""
        return self.model_dump(exclude_none=True, exclude={"source", "model", "renderer"})

    @field_validator(*(name for name, option in OPTIONS.items() if option.table))
    @classmethod
    def _check_option(cls, value: Any, info: ValidationInfo) -> Any:
        """Checks an option as `jw.make` will. The value is kept as written, since runs compare their configs."""
        if value is not None:
            options_to_tables({str(info.field_name): value}, "[world]")
        return value
