"""Wald tests of restrictions written as text, such as "outcome.educ = 2 * outcome.exper"."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from heckjax.errors import DataError, did_you_mean
from heckjax.results.hypotheses import ChiSquared, wald

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: operator.pow, ast.USub: operator.neg, ast.UAdd: operator.pos,
}  # fmt: skip
_FUNCTIONS = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "atanh": np.arctanh}
Restriction = Callable[[pd.Series], Any]


def _position(labels: pd.Index, equation: str | None, term: str) -> int:
    plain = term.replace(" ", "").replace("^", "**")
    found = {
        key: j
        for j, key in enumerate(labels)
        if key[1].replace(" ", "") == plain and equation in (None, key[0])
    }
    if len(found) > 1:
        raise DataError(
            f"{term} is in several equations. Write {' or '.join(map('.'.join, found))}."
        )
    if not found:
        name = f"{equation}.{term}" if equation else term
        raise DataError(f"There is no parameter {name}.{did_you_mean(name, map('.'.join, labels))}")
    return found.popitem()[1]


def _value(node: ast.AST, points: pd.DataFrame) -> Any:
    """An expression's value at each column of `points`, which has a row for each parameter."""

    def row(equation: str | None, term: str) -> Any:
        return points.iloc[_position(points.index, equation, term)].to_numpy()

    match node:
        case ast.Constant(value=int() | float() as number):
            return np.full(points.shape[1], float(number))
        case ast.Name(id=term):
            return row(None, term.removeprefix("_"))
        case ast.Attribute(value=ast.Name(id=equation), attr=term):
            return row(equation, term.removeprefix("_"))
        case ast.Subscript(value=ast.Name(id=equation), slice=ast.Constant(value=str(term))):
            return row(equation, term)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, points), _value(right, points))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand, points))
        case ast.Call(func=ast.Name(id=name), args=[argument]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_value(argument, points))
    raise DataError(
        f"Cannot read {ast.unparse(node)}. For a term like that, write outcome['I(x**2)']."
    )


def _differences(text: str, points: pd.DataFrame) -> Any:
    """Between each side of a restriction and the next."""

    def as_python(match: re.Match[str]) -> str:
        return match[1] or {"^": "**", "lambda": "_lambda"}.get(match[0], "==")

    try:
        code = re.sub(r"""("[^"]*"|'[^']*')|\^|\blambda\b|==?""", as_python, text.strip())
        tree = ast.parse(code, mode="eval").body
    except SyntaxError as error:
        raise DataError(f"Cannot read the restriction {text!r}.") from error
    sides: list[ast.AST] = [tree, ast.Constant(0)]
    if isinstance(tree, ast.Compare) and all(isinstance(op, ast.Eq) for op in tree.ops):
        sides = [tree.left, *tree.comparators]
    return np.diff([_value(side, points) for side in sides], axis=0)


def wald_test(
    params: pd.Series, cov: pd.DataFrame, restrictions: str | Sequence[str] | Restriction
) -> ChiSquared:
    se = np.sqrt(np.diag(cov))
    steps = np.diag(1e-4 * np.where(se > 0, se, 1))
    shifts = np.column_stack([np.zeros(len(se)), steps, -steps])
    points = pd.DataFrame(params.to_numpy()[:, None] + shifts, params.index)
    if callable(restrictions):
        null = "the restrictions"
        values = np.array([np.ravel(restrictions(p)) for _, p in points.items()], float).T
    else:
        texts = [restrictions] if isinstance(restrictions, str) else list(restrictions)
        null = ", ".join(text if "=" in text else f"{text} = 0" for text in texts)
        values = np.vstack([_differences(text, points) for text in texts])
    up, down = np.split(values[:, 1:], 2, axis=1)
    jacobian = (up - down) / (2 * steps.diagonal())
    used = jacobian.any(0)
    if not (used.any() and np.isfinite(jacobian).all() and np.isfinite(se[used]).all()):
        raise DataError(
            f"Cannot test {null}: it is undefined here, or uses a parameter with no standard error."
        )
    jacobian, known = jacobian[:, used], cov.to_numpy()[np.ix_(used, used)]
    return wald(null, values[:, 0], jacobian @ known @ jacobian.T)
