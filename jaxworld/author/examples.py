"""The examples that a model is shown."""

import json
import math
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from jaxworld.author.schemas import full_schema, in_order, small_schema

Example = dict[str, Any]  # `instruction`, `answer`, and for an edit `world`
NEAREST = 3
_SETTINGS = ("terrain", "episode", "view", "movement")
_FILLERS = {"the", "and", "with", "that", "this", "for", "are", "its", "make", "shou", "want", "let", "you"}


def read_lessons() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def all_examples(editing: bool) -> list[Example]:
    schema, examples = full_schema(), read_lessons()["examples"]
    return [
        example | {"answer": in_order(json.loads(example["answer"]), schema)}
        for example in examples
        if editing or "world" not in example
    ]


def nearest_examples(instruction: str, editing: bool) -> list[Example]:
    """A small model imitates whatever it sees most of, so it sees only these, with the nearest last.

    Nearness is by shared words, rare ones counting more. The other keys and choices of a table count half.
    """
    examples = [
        example | {"answer": json.loads(example["answer"])}
        for example in read_lessons()["examples"]
        if example.get("small", True) and (editing or "world" not in example)
    ]
    tables, asked = small_schema(None)["properties"], _stems(instruction)
    weights = []
    for example in examples:
        related = _stems(json.dumps([tables[name] for name in _SETTINGS if name in example["answer"]]))
        own = _stems(example["instruction"] + json.dumps(example["answer"]))
        weights.append(dict.fromkeys(related, 0.5) | dict.fromkeys(own, 1.0))
    uses = Counter(stem for weight in weights for stem in weight)

    def nearness(index: int) -> float:
        shared = sorted(asked & weights[index].keys())
        return ("world" in examples[index]) + sum(
            weights[index][stem] * math.log(len(examples) / uses[stem]) for stem in shared
        )

    return [examples[index] for index in sorted(range(len(examples)), key=nearness, reverse=True)[:NEAREST][::-1]]


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall("[a-z]{3,}", text.casefold())} - _FILLERS
