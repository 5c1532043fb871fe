"""The methods by which a notebook shows a value. `storage/notebooks.py` says what each type looks like."""

import functools


@functools.singledispatch
def as_html(value: object) -> str | None:
    return None


@functools.singledispatch
def as_png(value: object) -> bytes | None:
    return None


class Shown:
    """Where a method gives None, a notebook falls back on the other, and then on `repr`."""

    def _repr_html_(self) -> str | None:
        return as_html(self)

    def _repr_png_(self) -> bytes | None:
        return as_png(self)
