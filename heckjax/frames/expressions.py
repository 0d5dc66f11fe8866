"""The Python inside a formula's terms: which variables it reads, and whether it is safe to run."""

import ast
from collections.abc import Collection, Iterator
from typing import NamedTuple

from heckjax.checks import MOST_COLUMNS
from heckjax.errors import did_you_mean

_NULL_AWARE = {"isna", "notna", "isnull", "notnull", "isnan", "isfinite", "fillna", "nan_to_num"}
_CURVES = {"poly", "bs", "cr", "cs", "cc"}
_SAFE_METHODS = {"isna", "notna", "isin", "fillna", "between"}
_SAFE_IN_MODULES = {
    "np": {"log", "log1p", "log10", "log2", "exp", "sqrt", "abs", "arcsinh", "isnan"}
    | {"minimum", "maximum", "where"},
    "contr": {"treatment", "sum", "helmert", "poly", "diff"},
}
_SAFE_NODES = (
    ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Name, ast.Attribute, ast.Constant, ast.List,
    ast.Tuple, ast.keyword, ast.Load, ast.operator, ast.unaryop, ast.cmpop,
)  # fmt: skip


class Use(NamedTuple):
    name: str
    null_aware: bool = False
    """Whether it is read through isna() or the like, and so may be missing."""
    text: bool = False
    """Whether it may hold text: it is inside C(), or compared with text."""
    factor: bool = False
    compared: bool = False


def uses(node: ast.AST, functions: Collection[str], context: Use = Use("")) -> Iterator[Use]:  # noqa: B008
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name) and node.id not in ("np", "contr", "int", "float", "str"):
        yield context._replace(name=node.id)
    elif isinstance(node, ast.Call):
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        if name == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            yield context._replace(name=str(node.args[0].value))
        if isinstance(node.func, ast.Name):
            if name not in functions:
                raise SyntaxError(f"there is no function {name}().{did_you_mean(name, functions)}")
            children = children[1:]
        if name in _CURVES:
            _check_width(node)
        if name in ("C", "factor"):
            children, context = children[:1], context._replace(text=True, factor=True)
        elif name in ("isin", "between"):
            context = context._replace(text=True, compared=True)
        elif name in _NULL_AWARE:
            context = context._replace(null_aware=True)
    elif isinstance(node, ast.Compare):
        with_text = any(isinstance(getattr(child, "value", None), str) for child in children)
        context = context._replace(text=context.text or with_text, compared=True)
    for child in children:
        yield from uses(child, functions, context)


def _check_width(curve: ast.Call) -> None:
    """A polynomial or a spline makes its columns as it is evaluated, before they can be counted."""
    named = (word.value for word in curve.keywords if word.arg in ("df", "degree"))
    for size in (getattr(node, "value", None) for node in (*curve.args[1:2], *named)):
        if isinstance(size, int) and size > MOST_COLUMNS:
            raise SyntaxError(f"{ast.unparse(curve)} has over the {MOST_COLUMNS:,} columns allowed")


def unsafe_part(tree: ast.AST) -> str | None:
    """The first thing that is not arithmetic, a comparison or a documented transform."""
    for node in ast.walk(tree):
        safe = isinstance(node, _SAFE_NODES)
        if isinstance(node, ast.Attribute):
            safe = node.attr in _SAFE_IN_MODULES.get(getattr(node.value, "id", ""), _SAFE_METHODS)
        elif isinstance(node, ast.Call):
            safe = (
                isinstance(node.func, ast.Name | ast.Attribute)
                and getattr(node.func, "id", "") != "hashed"
            )
        elif isinstance(node, ast.BinOp):
            # Arithmetic on constants alone can fill the memory: 9**9**9, or a list times a number.
            sides = node.left, node.right
            safe = not any(
                isinstance(s, ast.List | ast.Tuple)
                or isinstance(getattr(s, "value", 0), str | bytes)
                for s in sides
            )
            has_variable = any(isinstance(n, ast.Name) for n in ast.walk(node))
            safe &= (
                has_variable
                or not isinstance(node.op, ast.Pow | ast.LShift)
                or ast.unparse(node).count("**") == 1
            )
        if not safe:
            return ast.unparse(node)
    return None
