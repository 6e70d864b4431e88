"""Parses PTX text.

Each routine is parsed on demand, so that an unused kernel cannot cause an error.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TypeVar

from jitkit.devices.cpu.ptx import architectures, syntax
from jitkit.devices.cpu.ptx.syntax import (
    Address,
    Immediate,
    Instruction,
    Label,
    Name,
    Operand,
    Register,
    Routine,
    Statement,
    Variable,
)

_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/
      | ( "[^"\n]*" | \.loc\s[^\n]* | \d+\.\d*(?:[eE][-+]?\d+)?
        | \.\w+ | [\w$%](?:[\w$.]|::)* | \S )""",
    re.VERBOSE | re.DOTALL,
)
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*)"', re.MULTILINE)
_TARGET = re.compile(r"^\s*\.target\s+sm_(\d+)", re.MULTILINE)
# LLVM counts the lines of inline assembly as if they followed its place in the source.
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(r"(?<!inline asm)\n\s*\.loc\s.*")
_POSITION = re.compile(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)")
_IS_NAME = re.compile(r"[A-Za-z_$%]").match
_SPACES = {".reg", ".param", ".local", ".shared", ".const", ".global"}
_AFTER_OPERAND = {",", ";", "}"}
_WITHOUT_RESULT = {"bra", "brx", "nanosleep", "cp", "pmevent", "stackrestore", "setmaxnreg"}

Item = TypeVar("Item")


class Unit:
    """One PTX file, with its global variables and the position of each routine."""

    def __init__(self, text: str) -> None:
        self.files = dict(_FILE.findall(text))
        target = _TARGET.search(text)
        self.capability = int(target[1]) if target else 80
        text = _INLINE_ASSEMBLY.sub(lambda found: _LOCATION.sub("", found[0]), text)
        self.tokens = [*filter(None, _TOKEN.findall(text)), "", ""]
        """Empty strings mark the end, so that the parser can always look ahead."""
        self.variables: dict[str, Operand] = {syntax.RESERVED_SHARED.name: syntax.RESERVED_SHARED}
        self.definitions: dict[str, int] = {}
        _Parser(self, 0, self.variables).read_unit()

    def routine(self, name: str) -> Routine:
        """Parses a new copy of a routine, which shares no register or label with earlier copies."""
        routine = _Parser(self, self.definitions[name], self.variables.copy()).read_routine()
        architectures.check(routine, self.capability)
        return routine


class _Parser:
    def __init__(self, unit: Unit, position: int, scope: dict[str, Operand]) -> None:
        self.unit, self.tokens, self.position = unit, unit.tokens, position
        self.scope = scope
        """What each name means here. A number is entered at its first use."""
        self.hidden: dict[str, Operand | None] = {}
        """What the names that the innermost scope declares meant outside it."""
        self.place = "(no line information)"
        self.files: tuple[str, ...] = ()
        self.is_placed = False
        self.callers: dict[tuple[str, ...], list[tuple[str, ...]]] = {}

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.position + ahead]

    def take(self) -> str:
        token = self.tokens[self.position]
        if not token:
            raise syntax.unsupported(self.place, "", "the PTX ends early")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.tokens[self.position] == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            near = " ".join(self.tokens[max(self.position - 6, 0) : self.position + 2])
            raise syntax.unsupported(self.place, near, f"expected '{token}' in this PTX")

    def skip_to(self, *ends: str) -> str:
        while (token := self.take()) not in ends:
            pass
        return token

    def separated(self, read: Callable[[], list[Item]], end: str) -> list[Item]:
        if self.accept(end):
            return []
        items = read()
        while self.tokens[self.position] in (",", "|"):
            self.position += 1
            items += read()
        self.expect(end)
        return items

    def skip_scope(self) -> list[str]:
        """Skips past the matching `}`, and returns the labels that are defined directly in this
        scope.
        """
        labels: list[str] = []
        depth = 1
        for position in range(self.position, len(self.tokens)):
            if (token := self.tokens[position]) == "{":
                depth += 1
            elif token == "}":
                depth -= 1
                if not depth:
                    self.position = position + 1
                    return labels
            elif token == ":" and depth == 1:
                labels.append(self.tokens[position - 1])
        raise syntax.unsupported(self.place, "{", "the PTX ends early")

    def declare(self, names: Mapping[str, Operand]) -> None:
        for name in set(names).difference(self.hidden):
            self.hidden[name] = self.scope.get(name)
        self.scope |= names

    def read_unit(self) -> None:
        mentions = Counter(self.tokens)
        while token := self.peek():
            if token in (".entry", ".func"):
                self.index_routine()
            elif token == ".global" and self.skip_if_unused(mentions):
                pass
            elif token in _SPACES and self.peek(1) not in (".texref", ".surfref", ".samplerref"):
                is_extern = self.peek(-1) == ".extern"
                self.read_declaration(is_extern)
            else:
                self.take()

    def skip_if_unused(self, mentions: Counter[str]) -> bool:
        """Skips a declaration that nothing refers to. CUB's headers alone make over a thousand."""
        start = self.position
        self.skip_to(";")
        names = (token for token in self.tokens[start : self.position] if _IS_NAME(token))
        if any(mentions[name] > 1 for name in names):
            self.position = start
        return self.position != start

    def index_routine(self) -> None:
        start = self.position
        self.take()
        if self.accept("("):
            self.skip_to(")")
        name = self.take()
        if self.skip_to("{", ";") == "{":
            self.unit.definitions[name] = start
            self.skip_scope()

    def read_routine(self) -> Routine:
        self.take()
        results = self.read_signature()
        name = self.take()
        params = self.read_signature()
        directives = self.read_directives()
        return Routine(name, results, params, self.read_scope(), directives)

    def read_directives(self) -> dict[str, tuple[int, ...]]:
        """Reads up to and including the `{` of a routine's body."""
        directives: dict[str, tuple[int, ...]] = {}
        name = ""
        while (token := self.take()) != "{":
            if token.startswith("."):
                name, directives[token] = token, ()
            elif token.isdecimal() and name:
                directives[name] += (int(token),)
        return directives

    def read_signature(self) -> list[Variable | Register]:
        if not self.accept("("):
            return []
        return self.separated(lambda: self.read_declarator(*self.read_attributes()), ")")

    def read_attributes(self) -> tuple[str, str, int, int]:
        """Returns a declaration's state space, element type, vector length and alignment."""
        space, type, count, align = self.take()[1:], "b8", 1, 1
        while self.peek().startswith("."):
            word = self.take()[1:]
            if word == "ptr":
                self.skip_pointee()
            elif word == "align":
                align = int(self.take())
            elif word == "attribute":
                self.skip_to(")")
            elif word in ("v2", "v4") and space != "reg":
                count = int(word[1])
            elif syntax.is_type(word):
                type = word
            else:
                raise syntax.unsupported(self.place, f".{space} .{word}", "unknown declaration")
        return space, type, count, align

    def skip_pointee(self) -> None:
        while self.peek().startswith("."):
            if self.take() == ".align":
                self.take()

    def read_declaration(self, is_extern: bool = False) -> None:
        attributes = self.read_attributes()
        for item in self.separated(lambda: self.read_declarator(*attributes), ";"):
            if isinstance(item, Variable):
                item.is_extern = is_extern

    def read_declarator(
        self, space: str, type: str, count: int, align: int
    ) -> list[Variable | Register]:
        name = self.take()
        if space == "reg":
            names = [name]
            if self.accept("<"):
                names = [f"{name}{index}" for index in range(int(self.take()))]
                self.expect(">")
            registers = {name: Register(name, syntax.bits_of(type)) for name in names}
            self.declare(registers)
            return list(registers.values())
        element = max(syntax.bits_of(type) // 8, 1)  # Triton declares a boolean as .u1.
        lengths = []
        while self.accept("["):
            lengths.append(0 if self.peek() == "]" else int(self.take(), 0))
            self.expect("]")
        size = element * count * math.prod(lengths)
        variable = Variable(name, space, type, size, max(align, element * count))
        self.declare({name: variable})
        variable.position = self.position
        if self.accept("="):
            variable.initial = self.read_operand()
            variable.size = size or element * len(variable.initial)
        return [variable]

    def read_scope(self) -> list[Statement]:
        """Reads a scope from just after its `{`.

        Labels are collected first, since branches may go forwards.
        """
        start = self.position
        names = self.skip_scope()
        self.position = start
        outer, self.hidden = self.hidden, {}
        self.declare({name: Label(name) for name in names})
        body: list[Statement] = []
        while not self.accept("}"):
            body += self.read_statement()
        for name, meaning in self.hidden.items():
            if meaning is None:
                del self.scope[name]
            else:
                self.scope[name] = meaning
        self.hidden = outer
        return body

    def read_statement(self) -> list[Statement]:
        token = self.peek()
        if token in _SPACES:
            self.read_declaration()
        elif token in (".pragma", ".callprototype", ".calltargets", ";"):
            self.skip_to(";")
        elif token.startswith(".loc"):
            self.read_place(self.take())
        elif self.accept("{"):
            return self.read_scope()
        elif self.peek(1) == ":" and isinstance(label := self.scope[token], Label):
            self.position += 2
            if not self.accept(".branchtargets"):
                self.is_placed = False
                return [label]
            targets = self.separated(self.read_operand, ";")
            label.targets = [target for target in targets if isinstance(target, Label)]
        else:
            return [self.read_instruction()]
        return []

    def read_place(self, directive: str) -> None:
        """Reads a `.loc` directive.

        For inlined code, the place is the innermost line that is still in the outermost caller's
        file.
        """
        here, *caller = _POSITION.findall(directive)
        chain = [here, *(self.callers.get(caller[0], caller) if caller else [])]
        self.callers[here] = chain
        self.files = tuple(self.unit.files.get(position[0], "") for position in chain)
        file, line, _ = next(position for position in chain if position[0] == chain[-1][0])
        self.is_placed = line != "0"
        if self.is_placed:
            self.place = f"{self.unit.files.get(file, file)}:{line}"

    def read_instruction(self) -> Instruction:
        guard = self.read_single() if self.accept("@") else None
        text = self.take()
        while self.peek().startswith("."):
            text += self.take()
        opcode = syntax.opcode(text)
        outputs = self.read_outputs(opcode)
        inputs = self.separated(self.read_operand, ";")
        if opcode.name == "call":
            inputs = [operand for operand in inputs if not isinstance(operand, Label)]
        if opcode.name in ("addc", "subc", "madc"):
            inputs.append(syntax.CARRY)
        if opcode.name == "wgmma":
            inputs += outputs
        if opcode.has("cc"):
            outputs.append(syntax.CARRY)
        return Instruction(opcode, outputs, inputs, self.place, guard, self.files, self.is_placed)

    def read_outputs(self, opcode: syntax.Opcode) -> list[Operand]:
        if opcode.name == "call":
            has_outputs = self.peek() == "("
        elif opcode.name in ("bar", "barrier"):
            has_outputs = opcode.has("red")
        elif opcode.name == "wgmma":
            has_outputs = opcode.has("mma_async")
        else:
            has_outputs = opcode.name not in _WITHOUT_RESULT and self.peek() not in ("[", ";")
        if not has_outputs:
            return []
        outputs = self.read_operand()
        if self.accept("|"):
            outputs += self.read_operand()
        self.accept(",")
        return outputs

    def read_operand(self) -> list[Operand]:
        tokens, at = self.tokens, self.position
        if tokens[at + 1] in _AFTER_OPERAND and (known := self.scope.get(tokens[at])):
            self.position += 1  # Most operands are this simple.
            return [known]
        if self.accept("{"):
            return self.separated(self.read_operand, "}")
        if self.accept("("):
            return self.separated(self.read_operand, ")")
        if self.accept("["):
            first, *coordinates = self.separated(self.read_operand, "]")
            return [first if isinstance(first, Address) else Address(first, 0), *coordinates]
        return [self.read_sum()]

    def read_sum(self) -> Operand:
        base = self.read_single()
        if not (self.accept("+") or self.peek() == "-"):
            return base
        offset = self.read_sum()
        if not isinstance(offset, Immediate):
            raise syntax.unsupported(self.place, "+", "an offset must be a number")
        if isinstance(base, Immediate):
            return Immediate(base.value + offset.value)
        return Address(base, int(offset.value))

    def read_single(self) -> Operand:
        token = self.take()
        if token == "!":
            return syntax.Not(self.read_single())
        if token == "-":
            return _negated(self.read_number(self.take()))
        if token == "generic" and self.accept("("):
            return syntax.Generic(*self.separated(self.read_operand, ")"))
        if token == "WARP_SZ":
            return Immediate(syntax.WARP)
        if not token[0].isdigit():
            return self.scope.get(token) or Name(token)
        number = self.scope[token] = self.read_number(token)
        if self.accept("("):
            (base,) = self.separated(self.read_operand, ")")
            return syntax.AddressByte(base, int(number.value).bit_length() // 8 - 1)
        return number

    def read_number(self, token: str) -> Immediate:
        digits = token.lower().removesuffix("u")
        try:
            if digits.startswith(("0f", "0d")):
                return Immediate(int(digits[2:], 16), 32 if digits[1] == "f" else 64)
            if "." in digits:
                return Immediate(float(digits))
            return Immediate(int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0))
        except ValueError:
            raise syntax.unsupported(self.place, token, "expected a number") from None


def _negated(number: Immediate) -> Immediate:
    if number.float_bits:
        return Immediate(int(number.value) ^ 1 << (number.float_bits - 1), number.float_bits)
    return Immediate(-number.value)
