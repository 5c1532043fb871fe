"""Parses the text of a rule into Python's syntax tree, within limits of length and depth. The text is never run."""

import ast
import itertools
import re
import warnings

from jaxworld.errors import JaxworldValueError

MAX_LENGTH = 1000  # characters
MAX_NESTING = 32

_STRING_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|#[^\n]*""")
_LET = re.compile(r"let (\w+) ?=(?!=)")
_C_OPERATORS = {"&&": "and", "||": "or", "!": "not"}  # with our keyword for each


def parse_expression(text: str) -> ast.expr:
    """Parses text that must have a value, such as a rule's condition."""
    statement = parse_statement(text)
    if not isinstance(statement, ast.Expr):
        hint = " To compare, use ==." if isinstance(statement, ast.Assign) else ""
        raise JaxworldValueError(f"expected a value, not the statement {text.strip()!r}.{hint}")
    return statement.value


def parse_statement(text: str) -> ast.stmt:
    """Parses one statement, ignoring comments, line breaks and letter case.

    Python has no `let`, so `let a = b` is returned as the assignment expression `(a := b)`.
    """
    if len(text) > MAX_LENGTH:
        raise JaxworldValueError(f"this has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    without_comments = _STRING_OR_COMMENT.sub(r"\1", text)
    line = " ".join(without_comments.casefold().split())
    if not line:
        raise JaxworldValueError("this is empty")
    if _bracket_depth(line) > MAX_NESTING:
        raise _nesting_error()
    statements = _parse_line(line)
    if len(statements) != 1:
        raise JaxworldValueError(
            f"{line!r} holds {len(statements)} statements. Give each effect its own string in a list."
        )
    if _tree_depth(statements[0]) > MAX_NESTING:
        raise _nesting_error()
    return statements[0]


def parse_names(node: ast.expr, what: str) -> list[str]:
    """Returns the names in an argument that is one name or a list of them. See `parse_name`."""
    items = node.elts if isinstance(node, ast.List | ast.Tuple) and node.elts else [node]
    return [parse_name(item, what) for item in items]


def parse_name(node: ast.expr, what: str) -> str:
    """Returns the name of a kind, a tag or the like, which is written bare, in quotes or as a whole number.

    Args:
        node: An argument of a call.
        what: What it should name, such as "a kind", for the error message.
    """
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Constant) and type(node.value) in (str, int):
        return str(node.value)
    raise JaxworldValueError(f"expected the name of {what}, not {quote(node)}")


def find_identifiers(root: ast.AST) -> set[str]:
    """Returns every name, field, keyword argument and quoted word in a syntax tree."""
    values = (getattr(node, field, None) for node in ast.walk(root) for field in ("id", "attr", "arg", "value"))
    return {value for value in values if isinstance(value, str)}


def quote(node: ast.AST) -> str:
    """Returns a node's source text in backticks, for an error message."""
    return f"`{ast.unparse(node)}`"


def _parse_line(line: str) -> list[ast.stmt]:
    let = _LET.match(line)
    python = f"({let[1]} := ({line[let.end() :]}))" if let else line
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(python).body
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", error)
        raise JaxworldValueError(f"cannot read {line!r}: {cause}.{_operator_hint(line)}") from None
    except (RecursionError, MemoryError):
        raise _nesting_error() from None


def _operator_hint(line: str) -> str:
    for operator, keyword in _C_OPERATORS.items():
        if operator in line.replace("!=", ""):
            return f" Write `{keyword}` for {operator}."
    return ""


def _bracket_depth(line: str) -> int:
    changes = ((symbol in "([{") - (symbol in ")]}") for symbol in line)
    return max(itertools.accumulate(changes))


def _tree_depth(root: ast.AST) -> int:
    """Returns how deeply a statement's operations are nested. A bare name has depth 0."""
    depth = -1
    layer = [root]
    while True:
        # Operators and contexts are nodes too, but have no position in the text.
        layer = [child for node in layer for child in ast.iter_child_nodes(node) if hasattr(child, "lineno")]
        if not layer:
            return depth
        depth += 1


def _nesting_error() -> JaxworldValueError:
    return JaxworldValueError(f"this is nested more than {MAX_NESTING} deep, which is the limit")
