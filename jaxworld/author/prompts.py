"""What a model is told. What does not depend on the instruction comes first, so that a server can cache it."""

import base64
import io
import json
import string
import tomllib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from jaxworld.author.drafts import ROOM
from jaxworld.author.endpoint import Message
from jaxworld.author.examples import all_examples, nearest_examples, read_lessons
from jaxworld.author.replies import LIMITS, MAX_GRID_SIDE, place_of
from jaxworld.author.schemas import full_schema
from jaxworld.config.validation import Schema
from jaxworld.errors import JaxworldValueError
from jaxworld.stages.rules.vocabulary import CATEGORIES, EFFECTS, FUNCTIONS
from jaxworld.storage.atomic import PathLike, as_path, os_errors
from jaxworld.worlds.art import textures
from jaxworld.worlds.art.sprites import SHAPES
from jaxworld.worlds.catalogue import list_worlds
from jaxworld.worlds.library import all_kinds, all_specials, all_weapons
from jaxworld.worlds.sources import open_source

MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS = 2**25, 2**26
MAX_WORLD = 2**16  # characters of an edited world, as JSON
SENT_SIDE = 768  # pixels
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
_HERE = Path(__file__).parent


def opening(instruction: str, world: dict[str, Any] | None, image: str | None, small: bool) -> list[Message]:
    """`world` is the one to edit, and `image` a data URL."""
    messages: list[Message] = [{"role": "system", "content": read_lessons()["brief"] + ("" if small else _guide())}]
    for example in nearest_examples(instruction, world is not None) if small else all_examples(world is not None):
        answer = {"role": "assistant", "content": json.dumps(example["answer"])}
        messages += [_request(example["instruction"], example.get("world")), answer]
    request = _request(instruction, None if world is None else json.dumps(world, ensure_ascii=False))
    if image:
        request["content"] = [
            {"type": "image_url", "image_url": {"url": image}},
            {"type": "text", "text": request["content"]},
        ]
    return [*messages, request]


def correction(instruction: str, answer: str, problem: str) -> list[Message]:
    said = f"That failed, and nothing was changed: {problem}\nWrite the whole answer again, corrected.\n{instruction}"
    return [{"role": "assistant", "content": answer or "{}"}, {"role": "user", "content": said}]


def _request(instruction: str, world: str | None) -> Message:
    if world and len(world) > MAX_WORLD:
        raise JaxworldValueError(f"the world to edit has {len(world):,} characters as JSON; the limit is {MAX_WORLD:,}")
    return {"role": "user", "content": f"World: {world.strip()}\n{instruction}" if world else instruction}


def _guide() -> str:
    """Its lists come from the code, so they cannot fall behind it."""
    room = open_source(str(ROOM))
    lists = {
        "textures": textures.NAMES,
        "shapes": SHAPES,
        "categories": CATEGORIES,
        "worlds": list_worlds(),
        "kinds": all_kinds(room),
        "weapons": all_weapons(room),
        "specials": all_specials(room),
        "functions": [f"{name}({', '.join(words.split())})" for name, words in FUNCTIONS.items()],
        "effects": [f"{name}({', '.join(words.split())})" for name, words in EFFECTS.items()],
        "limits": [f"{place_of(key)} {most}" for key, most in LIMITS.items()] + [f"a grid's side {MAX_GRID_SIDE}"],
    }
    return string.Template((_HERE / "guide.md").read_text(encoding="utf-8")).substitute(
        {name: ", ".join(words) for name, words in lists.items()},
        room=json.dumps(
            {key: value for key, value in tomllib.loads(ROOM.read_text("utf-8")).items() if isinstance(value, dict)}
        ),
        keys="\n".join(_keys(full_schema(), "", {})),
    )


def _keys(schema: Schema, path: str, seen: dict[str, str]) -> Iterator[str]:
    """A line for each table, with its keys' defaults or choices. Servers do not show the schema to the model."""
    if isinstance(inner := schema.get("items") or schema.get("additionalProperties"), dict):
        yield from _keys(inner, path + ("[]" if "items" in schema else ".NAME"), seen)
    if fields := schema.get("properties"):
        line = ", ".join(name + _values(field) for name, field in fields.items())
        yield f"- {path or 'top level'}: {f'as {seen[line]}' if line in seen else line}"
        seen.setdefault(line, path)
        for name, field in fields.items():
            yield from _keys(field, f"{path}.{name}".lstrip("."), seen)


def _values(field: Schema) -> str:
    branches = field.get("anyOf", [field.get("items", field)])
    if choices := [choice for branch in branches for choice in branch.get("enum", [])]:
        return f" ({'|'.join(dict.fromkeys(choices))})"
    return f"={json.dumps(field['default'])}" if "default" in field else ""


def read_image(name: PathLike) -> str:
    """As a data URL: upright, small, and without its metadata, which can say where a photograph was taken."""
    path = as_path(name)
    with os_errors(path, "read"):
        if path.stat().st_size > MAX_IMAGE_BYTES or not path.is_file():
            raise JaxworldValueError(f"{path}: an image must be a plain file of at most {MAX_IMAGE_BYTES >> 20} MB")
        data = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            upright = ImageOps.exif_transpose(image).convert("RGBA")
    except Image.DecompressionBombError:
        raise JaxworldValueError(f"{path}: the image is too large; the limit is {MAX_IMAGE_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise JaxworldValueError(
            f"{path}: this is not a whole image in one of the formats {', '.join(_FORMATS)}"
        ) from None
    upright.thumbnail((SENT_SIDE, SENT_SIDE))
    sent, buffer = Image.new("RGB", upright.size, "white"), io.BytesIO()
    sent.paste(upright, mask=upright)
    sent.save(buffer, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
