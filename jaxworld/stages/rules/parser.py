"""Text to Python's syntax tree, within limits. Nothing is ever run."""

import ast
import itertools
import re
import warnings

from jaxworld.errors import JaxworldError, JaxworldValueError

MAX_LENGTH = 1000  # characters
MAX_NESTING = 32

_STRING_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|#[^\n]*""")
_LET = re.compile(r"let (\w+) ?=(?!=)")
_FOREIGN = {"&&": "and", "||": "or", "!": "not"}


def parse_expression(text: str) -> ast.expr:
    statement = parse_statement(text)
    if not isinstance(statement, ast.Expr):
        hint = " To compare, use ==." if isinstance(statement, ast.Assign) else ""
        raise JaxworldValueError(f"expected a value, not the statement {text.strip()!r}.{hint}")
    return statement.value


def parse_statement(text: str) -> ast.stmt:
    """`let a = b` comes back as the assignment expression `(a := b)`."""
    if len(text) > MAX_LENGTH:
        raise JaxworldValueError(f"this has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    line = " ".join(_STRING_OR_COMMENT.sub(r"\1", text).casefold().split())
    if not line:
        raise JaxworldValueError("this is empty")
    _check_nesting(max(itertools.accumulate((symbol in "([{") - (symbol in ")]}") for symbol in line)))
    local = _LET.match(line)
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(f"({local[1]} := ({line[local.end() :]}))" if local else line).body
    except (SyntaxError, ValueError) as error:
        hints = (
            f" Write `{ours}` for {theirs}." for theirs, ours in _FOREIGN.items() if theirs in line.replace("!=", "")
        )
        raise JaxworldValueError(f"cannot read {line!r}: {getattr(error, 'msg', error)}.{next(hints, '')}") from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    if len(body) != 1:
        raise JaxworldValueError(f"{line!r} holds {len(body)} statements. Give each effect its own string in a list.")
    _check_nesting(_depth(body[0]))
    return body[0]


def _depth(root: ast.AST) -> int:
    """Of the operations within one another; a bare name has none."""
    depth, layer = -1, [root]
    while layer := [child for node in layer for child in ast.iter_child_nodes(node) if hasattr(child, "lineno")]:
        depth += 1
    return depth


def _check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise _too_deep()


def _too_deep() -> JaxworldError:
    return JaxworldValueError(f"this is nested more than {MAX_NESTING} deep, which is the limit")


def shown(node: ast.AST) -> str:
    return f"`{ast.unparse(node)}`"


def names_in(node: ast.expr, what: str) -> list[str]:
    """Kinds, tags and the like are written bare, in quotes or as whole numbers, alone or in a list."""
    items = node.elts if isinstance(node, ast.List | ast.Tuple) and node.elts else [node]
    return [name_in(item, what) for item in items]


def name_in(node: ast.expr, what: str) -> str:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Constant) and type(node.value) in (str, int):
        return str(node.value)
    raise JaxworldValueError(f"expected the name of {what}, not {shown(node)}")


def words_in(root: ast.AST) -> set[str]:
    """Every name, field, keyword and quoted word."""
    found = (getattr(node, field, None) for node in ast.walk(root) for field in ("id", "attr", "arg", "value"))
    return {word for word in found if isinstance(word, str)}
