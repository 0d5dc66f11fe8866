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


def _label(params: pd.Series, equation: str | None, term: str) -> tuple[str, str]:
    plain = term.replace(" ", "").replace("^", "**")
    found = [
        key
        for key in params.index
        if key[1].replace(" ", "") == plain and equation in (None, key[0])
    ]
    if len(found) > 1:
        raise DataError(
            f"{term} is in several equations. Write {' or '.join(map('.'.join, found))}."
        )
    if not found:
        name = f"{equation}.{term}" if equation else term
        raise DataError(
            f"There is no parameter {name}.{did_you_mean(name, map('.'.join, params.index))}"
        )
    return found[0]


def _value(node: ast.AST, params: pd.Series) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name(id=term):
            return params[_label(params, None, term.removeprefix("_"))]
        case ast.Attribute(value=ast.Name(id=equation), attr=term):
            return params[_label(params, equation, term.removeprefix("_"))]
        case ast.Subscript(value=ast.Name(id=equation), slice=ast.Constant(value=str(term))):
            return params[_label(params, equation, term)]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, params), _value(right, params))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand, params))
        case ast.Call(func=ast.Name(id=name), args=[argument]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_value(argument, params))
    raise DataError(
        f"Cannot read {ast.unparse(node)}. For a term like that, write outcome['I(x**2)']."
    )


def _parse(text: str) -> Restriction:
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
    return lambda params: np.diff([_value(side, params) for side in sides])


def wald_test(
    params: pd.Series, cov: pd.DataFrame, restrictions: str | Sequence[str] | Restriction
) -> ChiSquared:
    if callable(restrictions):
        functions, null = [restrictions], "the restrictions"
    else:
        texts = [restrictions] if isinstance(restrictions, str) else list(restrictions)
        functions, null = (
            list(map(_parse, texts)),
            ", ".join(t if "=" in t else f"{t} = 0" for t in texts),
        )

    def values(shift: Any) -> Any:
        return np.concatenate(
            [np.ravel(function(params + shift)) for function in functions]
        ).astype(float)

    se = np.sqrt(np.diag(cov))
    steps = 1e-4 * np.where(se > 0, se, 1)
    jacobian = (
        np.array([(values(e * steps) - values(-e * steps)) / 2 for e in np.eye(len(se))]).T / steps
    )
    used = jacobian.any(0)
    if not (used.any() and np.isfinite(jacobian).all() and np.isfinite(se[used]).all()):
        raise DataError(
            f"Cannot test {null}: it is undefined here, or uses a parameter with no standard error."
        )
    return wald(
        null,
        values(0),
        jacobian[:, used] @ cov.to_numpy()[np.ix_(used, used)] @ jacobian[:, used].T,
    )
