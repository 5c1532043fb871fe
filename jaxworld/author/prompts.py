"""The messages that a model is sent. What is the same for every instruction comes first, so a server can cache it."""

import base64
import io
import json
import string
import tomllib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from jaxworld.author.drafts import EMPTY_ROOM
from jaxworld.author.endpoint import Message
from jaxworld.author.examples import all_examples, nearest_examples, read_examples_file
from jaxworld.author.replies import LIMITS, MAX_GRID_SIDE, format_key
from jaxworld.author.schemas import full_schema
from jaxworld.config.messages import JsonSchema
from jaxworld.errors import JaxworldValueError
from jaxworld.stages.rules.symbols import CATEGORIES, EFFECTS, FUNCTIONS
from jaxworld.storage.atomic import PathLike, as_path, wrap_os_errors
from jaxworld.worlds.art import textures
from jaxworld.worlds.art.sprites import SHAPES
from jaxworld.worlds.catalogue import list_worlds
from jaxworld.worlds.library import resolve_kinds, resolve_specials, resolve_weapons
from jaxworld.worlds.sources import open_source

MAX_WORLD_LENGTH = 2**16  # characters of a world to edit, as JSON
MAX_IMAGE_BYTES = 2**25
MAX_IMAGE_PIXELS = 2**26
MAX_SENT_IMAGE_SIDE = 768  # pixels
_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
_GUIDE_TEMPLATE = Path(__file__).with_name("guide.md")


def initial_messages(instruction: str, world: dict[str, Any] | None, image: str | None, small: bool) -> list[Message]:
    """Returns the system prompt, the few-shot examples and the user's request.

    Args:
        instruction: The user's words.
        world: The tables of the world to edit, or None for a new world.
        image: A data URL, or None.
        small: Whether to leave out the guide to the format, and all but the nearest examples.
    """
    editing = world is not None
    system_prompt = read_examples_file()["system_prompt"]
    if not small:
        system_prompt += _format_guide()
    messages: list[Message] = [{"role": "system", "content": system_prompt}]
    for example in nearest_examples(instruction, editing) if small else all_examples(editing):
        messages.append(_user_message(example["instruction"], example.get("world")))
        messages.append({"role": "assistant", "content": json.dumps(example["answer"])})
    request = _user_message(instruction, json.dumps(world, ensure_ascii=False) if editing else None)
    if image:
        request["content"] = [
            {"type": "image_url", "image_url": {"url": image}},
            {"type": "text", "text": request["content"]},
        ]
    return [*messages, request]


def feedback_messages(instruction: str, answer: str, problem: str) -> list[Message]:
    """Returns a failed answer, followed by a request to correct it."""
    text = f"That failed, and nothing was changed: {problem}\nWrite the whole answer again, corrected.\n{instruction}"
    return [{"role": "assistant", "content": answer or "{}"}, {"role": "user", "content": text}]


def read_image(name: PathLike) -> str:
    """Returns an image as a small, upright JPEG in a data URL. Its metadata, which can hold a location, is dropped."""
    path = as_path(name)
    with wrap_os_errors(path, "read"):
        if path.stat().st_size > MAX_IMAGE_BYTES or not path.is_file():
            raise JaxworldValueError(f"{path}: an image must be a plain file of at most {MAX_IMAGE_BYTES >> 20} MB")
        data = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            upright = ImageOps.exif_transpose(image).convert("RGBA")
    except Image.DecompressionBombError:
        raise JaxworldValueError(f"{path}: the image is too large; the limit is {MAX_IMAGE_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise JaxworldValueError(
            f"{path}: this is not a whole image in one of the formats {', '.join(_IMAGE_FORMATS)}"
        ) from None
    upright.thumbnail((MAX_SENT_IMAGE_SIDE, MAX_SENT_IMAGE_SIDE))
    opaque = Image.new("RGB", upright.size, "white")
    opaque.paste(upright, mask=upright)
    buffer = io.BytesIO()
    opaque.save(buffer, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _user_message(instruction: str, world_json: str | None) -> Message:
    if not world_json:
        return {"role": "user", "content": instruction}
    if len(world_json) > MAX_WORLD_LENGTH:
        raise JaxworldValueError(
            f"the world to edit has {len(world_json):,} characters as JSON; the limit is {MAX_WORLD_LENGTH:,}"
        )
    return {"role": "user", "content": f"World: {world_json.strip()}\n{instruction}"}


def _format_guide() -> str:
    """Fills in guide.md. Its lists come from the code, so they cannot go out of date."""
    room = open_source(str(EMPTY_ROOM))
    limits = [f"{format_key(key)} {limit}" for key, limit in LIMITS.items()]
    lists = {
        "textures": textures.NAMES,
        "shapes": SHAPES,
        "categories": CATEGORIES,
        "worlds": list_worlds(),
        "kinds": resolve_kinds(room),
        "weapons": resolve_weapons(room),
        "specials": resolve_specials(room),
        "functions": _format_signatures(FUNCTIONS),
        "effects": _format_signatures(EFFECTS),
        "limits": [*limits, f"a grid's side {MAX_GRID_SIDE}"],
    }
    room_file = tomllib.loads(EMPTY_ROOM.read_text(encoding="utf-8"))
    return string.Template(_GUIDE_TEMPLATE.read_text(encoding="utf-8")).substitute(
        {name: ", ".join(words) for name, words in lists.items()},
        room=json.dumps({key: value for key, value in room_file.items() if isinstance(value, dict)}),
        keys="\n".join(_describe_tables(full_schema(), "", {})),
    )


def _format_signatures(parameters_by_name: Mapping[str, str]) -> list[str]:
    return [f"{name}({', '.join(parameters.split())})" for name, parameters in parameters_by_name.items()]


def _describe_tables(schema: JsonSchema, path: str, described: dict[str, str]) -> Iterator[str]:
    """Yields a line for each table, with its keys' defaults or choices, since servers hide the schema from the model.

    `described` maps each line so far to its table's path, so that a table of the same form only refers to that one.
    """
    element = schema.get("items") or schema.get("additionalProperties")
    if isinstance(element, dict):
        yield from _describe_tables(element, path + ("[]" if "items" in schema else ".NAME"), described)
    if fields := schema.get("properties"):
        line = ", ".join(name + _describe_values(field) for name, field in fields.items())
        text = f"as {described[line]}" if line in described else line
        yield f"- {path or 'top level'}: {text}"
        described.setdefault(line, path)
        for name, field in fields.items():
            yield from _describe_tables(field, f"{path}.{name}".lstrip("."), described)


def _describe_values(field: JsonSchema) -> str:
    branches = field.get("anyOf", [field.get("items", field)])
    if choices := [choice for branch in branches for choice in branch.get("enum", [])]:
        return f" ({'|'.join(dict.fromkeys(choices))})"
    return f"={json.dumps(field['default'])}" if "default" in field else ""
