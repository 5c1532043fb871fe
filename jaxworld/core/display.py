"""The hooks through which a notebook shows a value. `storage/notebooks.py` registers what each type looks like."""

import functools
import importlib


@functools.singledispatch
def as_html(value: object) -> str | None:
    """Returns `value` as HTML, or None if its type has no such form."""
    return None


@functools.singledispatch
def as_png(value: object) -> bytes | None:
    """Returns `value` as a PNG image, or None if its type has no such form."""
    return None


def _register_displays() -> None:
    """Imports the module that draws values. Only a notebook needs it, so `import jaxworld` leaves it out."""
    importlib.import_module("jaxworld.storage.notebooks")


class Shown:
    """A mixin with IPython's display methods. If one returns None, a notebook tries the other, and then `repr`."""

    def _repr_html_(self) -> str | None:
        _register_displays()
        return as_html(self)

    def _repr_png_(self) -> bytes | None:
        _register_displays()
        return as_png(self)
