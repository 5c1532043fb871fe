"""Translates what scripts ask of the world, by p-codes, line specials and functions, to the machine's operations."""

import re
from collections.abc import Callable, Sequence

from jaxworld.stages.acs.instructions import SCRATCH, START_ARGUMENTS, Mode, Opcode, Operand, StartMode
from jaxworld.stages.acs.tables import NO_SCRIPT
from jaxworld.worlds.acs.emitter import ZERO, Emitter, constant
from jaxworld.worlds.acs.pcodes import pcode_table
from jaxworld.worlds.acs.program import Program, Role, Special, StartRow

SPECIAL_ARGUMENTS = 5

_ARGUMENT = re.compile(r"\$(\d)([a-z]?)")
_NOTHING = "-"
_ACTS_ON_A_MAP = ("ACS_Execute", "ACS_ExecuteAlways", "ACS_Suspend", "ACS_Terminate")  # given as the second argument


class Calls:
    """Emits calls, and records in the program what they need and what jaxworld lacks.

    Attributes:
        stubs: The number of each script that only runs one special, by the special's number and, if they must be
            constants, its arguments. The scripts themselves have yet to be emitted.
    """

    def __init__(self, program: Program, map_number: int, is_level_special: Callable[[Special], bool]) -> None:
        """`is_level_special` says whether the level's own stages can carry out a special, such as a door."""
        self.stubs: dict[Special, int] = {}
        self._program = program
        self._map_number = map_number
        self._is_level_special = is_level_special

    def refuse(self, what: str) -> None:
        """Notes something that the scripts use and jaxworld lacks."""
        self._program.unsupported[what] = None

    def call_pcode(self, out: Emitter, name: str) -> bool:
        """Emits a p-code that is a call. Returns False if it is none that jaxworld has."""
        table = pcode_table()
        if name in table["silent"]:
            out.pop(table["silent"][name])
            self._program.has_sound_or_text |= name != "Nop"
        elif name in table["calls"]:
            pops, pushes, template = table["calls"][name]
            self._call(out, name, template.split(), out.pop(pops), bool(pushes))
        elif name == "SetActorProperty":
            tid, selector, value = out.pop(3)
            self._call_by_selector(out, "properties", selector, "set_property", [tid, value], has_result=False)
        elif name == "GetActorProperty":
            tid, selector = out.pop(2)
            self._call_by_selector(out, "properties", selector, "get_property", [tid], has_result=True)
        elif name == "GetPlayerInput":
            player, selector = out.pop(2)
            self._call_by_selector(out, "inputs", selector, "player_input", [player], has_result=True)
        elif name == "SetThingSpecial":
            self._set_thing_special(out, *out.pop(2 + SPECIAL_ARGUMENTS))
        elif name in ("TagWait", "ScriptWait", "NamedScriptWait"):
            self._wait(out, name)
        else:
            return False
        return True

    def call_function(self, out: Emitter, number: int, count: int) -> None:
        """Emits a call of one of ACS's built-in functions, whose `count` arguments are on the stack."""
        name, *template = pcode_table()["functions"].get(str(number), f"function_{number}").split()
        self._call(out, name, template, out.pop(count), has_result=True)

    def call_special(self, out: Emitter, number: int, arguments: Sequence[Operand], has_result: bool) -> None:
        """Emits a line special."""
        name, template = self._look_up_special(number, arguments)
        special = _as_special(number, arguments)
        if template or special is None or not self._is_level_special(special):
            self._call(out, name, template, arguments, has_result)
            return
        triggers = self._program.triggers
        if special not in triggers:
            triggers.append(special)
        out.call_operation("activate", [constant(triggers.index(special))], has_result)

    def start_row(self, special: Special) -> StartRow:
        """Returns the start of a script that has the effect of a line's or a thing's special."""
        number, *arguments = special
        return tuple(operand.value for operand in self._start_arguments(number, list(map(constant, arguments))))

    def _look_up_special(self, number: int, arguments: Sequence[Operand]) -> tuple[str, list[str]]:
        name, *template = pcode_table()["specials"].get(str(number), f"special_{number}").split()
        if name in _ACTS_ON_A_MAP and len(arguments) > 1:
            map_number = arguments[1]
            if map_number.mode == Mode.CONSTANT and map_number.value not in (0, self._map_number):
                return name, [_NOTHING]  # it would wait for another map, and an episode never gets there
        return name, template

    def _start_arguments(self, number: int, arguments: Sequence[Operand]) -> list[Operand]:
        """Returns the arguments of the operation `start` that have the effect of a special."""
        name, template = self._look_up_special(number, arguments)
        if template == [_NOTHING]:
            start = [constant(NO_SCRIPT)]
        elif template[:1] == ["start"]:
            start = [self._fill_in(name, word, arguments) for word in template[1:]]
        else:
            key = _as_special(number, arguments) or (number,)
            stub = self.stubs.setdefault(key, NO_SCRIPT + 1 + len(self.stubs))
            start = [constant(stub), constant(StartMode.ALWAYS), *arguments]
        return start + [ZERO] * (2 + START_ARGUMENTS - len(start))

    def _set_thing_special(self, out: Emitter, tid: Operand, number: Operand, *arguments: Operand) -> None:
        if number.mode == Mode.CONSTANT:
            out.call_operation("set_thing_special", [tid, *self._start_arguments(number.value, arguments)])
        else:
            self.refuse("SetThingSpecial with a special that is computed")

    def _call(self, out: Emitter, name: str, template: list[str], given: Sequence[Operand], has_result: bool) -> None:
        if not template or template == [_NOTHING]:
            if not template:
                self.refuse(name.replace("_", " ") if name.islower() else name)
            if has_result:
                out.stack.append(ZERO)
            return
        operation, *words = template
        arguments = [self._fill_in(name, word, given) for word in words]
        if words and words[0].endswith("n"):
            out.stack += given  # so that their cells are not reused
            arguments[0] = _script_by_name(out, arguments[0])
            out.pop(len(given))
        if operation == "start":
            arguments += [ZERO] * (2 + START_ARGUMENTS - len(arguments))
        out.call_operation(operation, arguments, has_result)

    def _fill_in(self, name: str, word: str, given: Sequence[Operand]) -> Operand:
        """Returns the operand for one word of a template in pcodes.toml."""
        match = _ARGUMENT.fullmatch(word)
        if match is None:
            return constant(int(word))
        index = int(match[1]) - 1
        operand = given[index] if index < len(given) else ZERO
        if match[2] == "t":
            return self._class_by_spawn_number(name, operand)
        if match[2] not in ("", "n"):
            role = Role(match[2])
            if operand.mode == Mode.CONSTANT:
                self._program.constant_strings[role].add(operand.value)
            else:
                self._program.computed_roles.add(role)
        return operand

    def _class_by_spawn_number(self, name: str, number: Operand) -> Operand:
        class_name = pcode_table()["spawn_numbers"].get(str(number.value))
        if number.mode != Mode.CONSTANT or class_name is None:
            which = f"the spawn number {number.value}" if number.mode == Mode.CONSTANT else "a computed spawn number"
            self.refuse(f"{name} with {which}")
            return ZERO
        strings = self._program.strings
        if class_name not in strings:
            strings.append(class_name)
        role = Role.COUNTED_CLASS if name == "ThingCount" else Role.SPAWNED_CLASS
        self._program.constant_strings[role].add(strings.index(class_name))
        return constant(strings.index(class_name))

    def _call_by_selector(
        self, out: Emitter, table: str, selector: Operand, operation: str, given: list[Operand], has_result: bool
    ) -> None:
        """Emits a call whose operation depends on a constant argument, such as an actor's property."""
        name = "a computed property or input"
        choice: list[str] = []
        if selector.mode == Mode.CONSTANT:
            name, *choice = pcode_table()[table].get(str(selector.value), f"{operation}_{selector.value}").split()
        template = choice
        if choice and choice != [_NOTHING]:
            template = [f"{operation}:{choice[0]}", *(f"${index + 1}" for index in range(len(given)))]
        self._call(out, name, template, given, has_result)

    def _wait(self, out: Emitter, name: str) -> None:
        """Emits a wait for sectors to stop, or for a script to begin and then end, as loops of delays."""
        if name == "NamedScriptWait":
            out.stack.append(_script_by_name(out, *out.pop(1)))
        out.stack += out.pop(1)
        out.spill(constants_too=True)
        subject = out.stack[-1]
        if name == "TagWait":
            loops = [("is_moving", Opcode.JUMP_IF)]
        else:
            loops = [("is_running", Opcode.JUMP_UNLESS), ("is_running", Opcode.JUMP_IF)]
        for index, (query, repeat) in enumerate(loops):
            skip = out.jump() if len(loops) > 1 and index == 0 else None  # the first test comes before any delay
            top = out.address
            out.call_operation("delay", [constant(1)])
            if skip is not None:
                out.patch(skip, out.address)
            out.call_operation(query, [subject], has_result=True)
            out.emit(repeat, SCRATCH, out.pop_one(), constant(top))
        out.pop(1)


def is_machine_special(number: int) -> bool:
    """Returns whether a line with this special is left to the machine, which runs it or refuses it by name."""
    name, *template = pcode_table()["specials"].get(str(number), "none").split()
    return bool(template) or name.startswith("ACS_")


def _script_by_name(out: Emitter, name: Operand) -> Operand:
    """Returns the cell above the stack, into which it looks up the number of a named script."""
    out.call_operation("script_number", [name], has_result=True)
    return out.pop(1)[0]


def _as_special(number: int, arguments: Sequence[Operand]) -> Special | None:
    """Returns a special with all its arguments, or None if one of them is not a constant."""
    if any(argument.mode != Mode.CONSTANT for argument in arguments):
        return None
    return (number, *(argument.value for argument in arguments), *[0] * (SPECIAL_ARGUMENTS - len(arguments)))
