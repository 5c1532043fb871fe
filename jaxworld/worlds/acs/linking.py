"""Joins a map's module and its libraries: their strings, variables, functions and scripts."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxworld.errors import JaxworldValueError
from jaxworld.stages.acs.instructions import ZERO_CELL
from jaxworld.worlds.acs.program import Program
from jaxworld.worlds.formats.wad.behavior import Function, Module, Script

MAX_SHARED_CELLS = 2**16
UNSIZED_ARRAY_CELLS = 1024  # for a world array or a global array, which ACS declares without a size

_VARIABLES_BY_SCOPE = {"Map": 128, "World": 256, "Global": 64}


class Cells(NamedTuple):
    """The place of a variable or an array."""

    address: int
    size: int


class Linker:
    """Fills in a program's strings and shared cells, as the instructions refer to them. Modules go by their index."""

    def __init__(self, modules: Sequence[Module], program: Program) -> None:
        self.modules = modules
        self._program = program
        self._cells: dict[tuple[str, int, int, bool], Cells] = {}
        self._first_strings = []
        for module in modules:
            self._first_strings.append(len(program.strings))
            program.strings += module.strings
        program.shared += [0] * (ZERO_CELL + 1)

    def first_string(self, module: int) -> int:
        """Returns the index of a module's first string among the program's."""
        return self._first_strings[module]

    def scripts(self) -> dict[int, tuple[int, Script]]:
        """Returns each script with its module, by a number that is unique. Of two with one number, the first counts."""
        numbers = self._program.script_numbers
        scripts: dict[int, tuple[int, Script]] = {}
        for index, module in enumerate(self.modules):
            for script in module.scripts:
                number = script.number
                if script.name is not None:
                    number = numbers.setdefault(script.name.casefold(), -1 - len(numbers))
                scripts.setdefault(number, (index, script))
        return scripts

    def function(self, module: int, index: int) -> tuple[int, Function]:
        """Returns the module that defines one of a module's functions, and the definition."""
        functions = self.modules[module].functions
        if not 0 <= index < len(functions):
            self.modules[module].fail(f"function {index} is called, and there are only {len(functions)}")
        if functions[index].offset:
            return module, functions[index]
        name = functions[index].name
        for other, library in enumerate(self.modules):
            for function in library.functions:
                if function.offset and function.name.casefold() == name.casefold():
                    return other, function
        raise self._missing(module, f"function {name}")

    def variable(self, scope: str, module: int, index: int, is_array: bool) -> Cells:
        """Returns the cells of a variable or an array whose scope is "Map", "World" or "Global"."""
        if not 0 <= index < _VARIABLES_BY_SCOPE[scope]:
            self.modules[module].fail(f"there is no {scope.lower()} variable {index}")
        if scope == "Map":
            module, index = self._find_definition(module, index)
        key = (scope, module if scope == "Map" else 0, index, is_array)
        if key not in self._cells:
            self._cells[key] = self._allocate(scope, module, index, is_array)
        return self._cells[key]

    def _find_definition(self, module: int, index: int) -> tuple[int, int]:
        name = self.modules[module].imports.get(index)
        if name is None:
            return module, index
        for other, library in enumerate(self.modules):
            for other_index, export in enumerate(library.exports):
                if export.casefold() == name.casefold() and other_index not in library.imports:
                    return other, other_index
        raise self._missing(module, f"variable {name}")

    def _allocate(self, scope: str, module_index: int, index: int, is_array: bool) -> Cells:
        module = self.modules[module_index]
        shared = self._program.shared
        size = UNSIZED_ARRAY_CELLS if is_array else 1
        values: Sequence[int] = ()
        if scope == "Map":
            size = module.array_sizes.get(index, 0) if is_array else 1
            values = module.array_values.get(index, ())[:size] if is_array else [module.values.get(index, 0)]
            if index in module.holds_strings:
                values = [value % 2**16 + self.first_string(module_index) for value in values]
        if len(shared) + size > MAX_SHARED_CELLS:
            raise JaxworldValueError(
                f"{module.place}: the scripts' variables and arrays have more than {MAX_SHARED_CELLS:,} cells, "
                "which is the limit."
            )
        if scope == "Global" and not is_array:
            self._program.global_addresses[index] = len(shared)
        cells = Cells(len(shared), size)
        shared += [*values, *[0] * (size - len(values))]
        return cells

    def _missing(self, module: int, what: str) -> JaxworldValueError:
        place = self.modules[module].place
        return JaxworldValueError(f"{place}: the scripts use the {what} of a library that is not in this WAD.")
