"""The few-shot examples that a model is shown. They are in examples.toml."""

import json
import math
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from jaxworld.author.schemas import full_schema, small_schema, sort_keys_by_schema

Example = dict[str, Any]  # an `instruction`, its `answer` and, for an edit, the `world`

SMALL_PROMPT_EXAMPLES = 3
_SETTINGS_TABLES = ("terrain", "episode", "view", "movement")
_STOP_STEMS = {"the", "and", "with", "that", "this", "for", "are", "its", "make", "shou", "want", "let", "you"}


def read_examples_file() -> dict[str, Any]:
    """Returns the file's `system_prompt` and its `examples`, whose answers are JSON text."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def all_examples(editing: bool) -> list[Example]:
    """Returns the examples for the full prompt. Those that edit a world are included only when `editing`."""
    schema = full_schema()
    return [example | {"answer": sort_keys_by_schema(example["answer"], schema)} for example in _load_examples(editing)]


def nearest_examples(instruction: str, editing: bool) -> list[Example]:
    """Returns the few examples that are most like the instruction, with the nearest last.

    A small model imitates whatever it sees most of, so it is shown only these. Similarity is the sum over shared word
    stems, weighted by inverse document frequency. When editing, an example of an edit gets a bonus.
    """
    examples = [example for example in _load_examples(editing) if example.get("small", True)]
    table_schemas = small_schema(None)["properties"]
    stem_weights = [_stem_weights(example, table_schemas) for example in examples]
    document_counts = Counter(stem for weights in stem_weights for stem in weights)
    query = _stems(instruction)

    def similarity(index: int) -> float:
        weights = stem_weights[index]
        shared = sorted(query & weights.keys())
        edit_bonus = 1 if "world" in examples[index] else 0
        return edit_bonus + sum(weights[stem] * math.log(len(examples) / document_counts[stem]) for stem in shared)

    nearest_first = sorted(range(len(examples)), key=similarity, reverse=True)[:SMALL_PROMPT_EXAMPLES]
    return [examples[index] for index in reversed(nearest_first)]


def _load_examples(editing: bool) -> list[Example]:
    return [
        example | {"answer": json.loads(example["answer"])}
        for example in read_examples_file()["examples"]
        if editing or "world" not in example
    ]


def _stem_weights(example: Example, table_schemas: dict[str, Any]) -> dict[str, float]:
    """An example's own words count 1. The other keys and choices of the settings tables that it uses count half."""
    related = _stems(json.dumps([table_schemas[name] for name in _SETTINGS_TABLES if name in example["answer"]]))
    direct = _stems(example["instruction"] + json.dumps(example["answer"]))
    return dict.fromkeys(related, 0.5) | dict.fromkeys(direct, 1.0)


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall("[a-z]{3,}", text.casefold())} - _STOP_STEMS
