"""Validation of tables: what it accepts, and how it words a mistake."""

import re
from typing import ClassVar, Literal

import pytest
from pydantic import Field, model_validator

from jaxworld.config.documents import parse_override
from jaxworld.config.tables import Table
from jaxworld.config.validation import build_model, validate_fields
from jaxworld.errors import JaxworldValueError


class Agent(Table):
    repeat: int = Field(4, ge=1)
    encoder: Literal["nature", "impala"] = "nature"
    size: tuple[int, int] = (8, 8)
    hidden: int | list[int] = 8


class Ppo(Table):
    discount: float = 0.99
    low: float = 0
    high: float = 1

    synonyms: ClassVar[dict[str, str]] = {"gamma": "discount", "frame_skip": "agent.repeat", "vf": "Leave it out."}

    @model_validator(mode="after")
    def _check_order(self):
        if self.low > self.high:
            raise ValueError("`low` is above `high`")
        return self


class Run(Table):
    steps: int
    agent: Agent = Agent()
    ppo: Ppo = Ppo()


def dotted(key):
    return ".".join(map(str, key))


def test_whole_floats_lists_and_any_letter_case_are_accepted():
    run = build_model(Run, {"steps": 1e3, "agent": {"encoder": "IMPALA", "size": [2.0, 3]}}, dotted, 1)
    assert run == Run(steps=1000, agent=Agent(encoder="impala", size=(2, 3)))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"ppo": {"gamma": 1}}, "ppo.gamma: unknown key 'gamma' in `ppo`. Here it is called `discount`."),
        ({"gamma": 1}, "gamma: unknown key 'gamma'. Here it is called `discount`, in [ppo]."),
        ({"agent": {"gamma": 1}}, "Here it is called `discount`, in [ppo]."),
        ({"ppo": {"frame_skip": 1}}, "Here it is called `agent.repeat`."),
        ({"ppo": {"vf": 1}}, "unknown key 'vf' in `ppo`. Leave it out."),
        ({"ppo": {"discont": 1}}, "Did you mean 'discount'?"),
        ({"ppo": {"discount": True}}, "ppo.discount: `discount` must be a number, not true"),
        ({"ppo": {"low": 2}}, "ppo: `low` is above `high`"),
        ({"steps": 2**63}, "`steps` must be a whole number, not a number this large"),
        ({"agent": 3}, "agent: `agent` must be a table, not 3"),
        ({"agent": {"repeat": "3"}}, "`repeat` must be a whole number from 1, not '3'. Leave out the quotes."),
        ({"agent": {"size": [1]}}, "agent.size: `size` has 1 item; it needs 2"),
        ({"agent": {"hidden": "wide"}}, "`hidden` must be a whole number, or a list, not 'wide'"),
        ({"agent": {"hidden": [1, "a"]}}, "agent.hidden.1: item 2 of `hidden` must be a whole number, not 'a'"),
    ],
)
def test_a_mistake_is_named_with_its_key(tables, message):
    with pytest.raises(JaxworldValueError, match=re.escape(message) + "$"):
        build_model(Run, {"steps": 1} | tables, dotted, 1)


def test_a_misspelt_required_key_is_reported_as_unknown_and_not_as_missing():
    with pytest.raises(JaxworldValueError, match="Did you mean 'steps'"):
        build_model(Run, {"step": 1}, dotted, 1)


def test_tables_that_will_be_merged_skip_the_checks_between_keys():
    tables = {"steps": 1, "ppo": {"low": 2}}
    assert validate_fields(Run, tables, dotted, 1) == tables


def test_an_override_that_is_nested_too_deeply_says_so():
    with pytest.raises(JaxworldValueError, match="nested too deeply"):
        parse_override("a=" + "[" * 40, "--set")
