"""Inspects the type annotations of a table class, so that code can walk a file's values and their types together."""

import functools
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from jaxworld.config.tables import Normaliser


@dataclass
class ValueType:
    """What one annotation accepts. For a union, it describes all the members together."""

    annotation: Any
    members: list[Any] = field(default_factory=list)  # such as [bool, list], without None or type arguments
    choices: list[str] = field(default_factory=list)  # of a `Literal`
    normalisers: list[Normaliser] = field(default_factory=list)
    table: type[BaseModel] | None = None  # the member that is a table class
    fields: dict[str, "ValueType"] = field(default_factory=dict)  # of that class
    dict_key: "ValueType | None" = None
    dict_value: "ValueType | None" = None
    list_item: "ValueType | None" = None  # also of a tuple of any length
    tuple_items: list["ValueType"] = field(default_factory=list)

    def child(self, name: str | int) -> "ValueType":
        """Returns the type of the value under a key or an index, or `ANY` if there can be no such value."""
        if isinstance(name, str):
            return self.fields.get(name) or self.dict_value or ANY
        if name < len(self.tuple_items):
            return self.tuple_items[name]
        return self.list_item or ANY


ANY = ValueType(Any, members=[Any])


@functools.cache
def table_type(model: type[BaseModel]) -> ValueType:
    """Returns the type of a table class, which holds the types of all its fields."""
    fields = {}
    for name, info in model.model_fields.items():
        # Pydantic keeps a field's bounds and other metadata apart from its annotation.
        annotation: Any = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
        fields[name] = _value_type(annotation)
    return ValueType(model, members=[model], table=model, fields=fields)


def _value_type(annotation: Any) -> ValueType:
    if annotation is Any:
        return ANY
    value_type = ValueType(annotation)
    _add_members(value_type, annotation)
    return value_type


def _add_members(value_type: ValueType, annotation: Any) -> None:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        value_type.normalisers += [item for item in arguments[1:] if isinstance(item, Normaliser)]
        _add_members(value_type, arguments[0])
        return
    if origin in (Union, UnionType):
        for member in arguments:
            if member is not NoneType:
                _add_members(value_type, member)
        return

    value_type.members.append(origin or annotation)
    if origin is Literal:
        value_type.choices += [choice for choice in arguments if isinstance(choice, str)]
    elif origin is dict:
        value_type.dict_key = _value_type(arguments[0])
        value_type.dict_value = _value_type(arguments[1])
    elif origin is list or (origin is tuple and Ellipsis in arguments):
        value_type.list_item = _value_type(arguments[0])
    elif origin is tuple:
        value_type.tuple_items = [_value_type(argument) for argument in arguments]
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        value_type.table = annotation
        value_type.fields = table_type(annotation).fields
