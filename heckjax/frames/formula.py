"""Reading formulas with formulaic, guarded against what it would silently misread."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache, partial, update_wrapper
from typing import Any

import formulaic
import numpy as np
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from heckjax.errors import DataError
from heckjax.frames.columns import column_names
from heckjax.frames.expressions import Use, unsafe_part, uses


def _factor(data: Any, *args: Any, **kwargs: Any) -> Any:
    """C(), with whole numbers labelled 2 rather than 2.0."""
    values = np.asarray(data) if getattr(data, "dtype", None) == np.float64 else None
    if values is not None and (values % 1 == 0).all():
        data = values.astype(np.int64)
    return TRANSFORMS["C"](data, *args, **kwargs)


# A slope at the last knot, or an unselected row beyond it, needs the spline to go on.
_SPLINE = update_wrapper(partial(TRANSFORMS["bs"], extrapolation="extend"), TRANSFORMS["bs"])

# lag() is left out: each equation sees only its own rows, so it would lag the wrong ones.
FUNCTIONS = {name: f for name, f in TRANSFORMS.items() if name != "lag"} | {
    "C": _factor, "factor": _factor, "ln": np.log, "log1p": np.log1p, "sqrt": np.sqrt,
    "abs": np.abs, "asinh": np.arcsinh, "bs": _SPLINE,
}  # fmt: skip


@dataclass(frozen=True)
class Expression:
    """One side of a formula."""

    text: str
    formula: Any
    variables: tuple[str, ...]
    required: tuple[str, ...]
    """The variables that must not be missing: those not seen only through isna() or the like."""
    free_text: frozenset[str]
    """The variables that appear only inside C() or a comparison with text."""
    factors: frozenset[str]
    compared: frozenset[str]


def parse(text: str, role: str) -> tuple[Expression | None, Expression]:
    """The response, if there is one, and the regressors."""
    if not isinstance(text, str):
        raise DataError(f"The {role} formula must be text such as 'y ~ x', not {text!r}.")
    try:
        return _parse(text)
    except (FormulaicError, SyntaxError) as error:
        hint = " For Stata's c.x#c.x and i.x, write I(x**2) and C(x)." if "#" in text else ""
        reason = str(error).splitlines()[0].rstrip(".")
        raise DataError(f"Cannot read the {role} formula {text!r}: {reason}.{hint}") from error


def quoted(text: Any, data: Any) -> str:
    """A column's name goes in backticks, since it may hold anything. Other text is code."""
    if not isinstance(text, str):
        raise DataError(f"Expected a column's name or an expression, not {text!r}.")
    return f"`{text}`" if text in column_names(data) else text


def single(text: Any, role: str, data: Any) -> Expression:
    """One column or expression, standing alone."""
    side, _ = parse(f"{quoted(text, data)} ~ 1", role)
    assert side is not None
    return side


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[Expression | None, Expression]:
    formula: Any = formulaic.Formula(_with_powers(text))
    two_sided = hasattr(formula, "lhs")
    sides = (formula.lhs, formula.rhs) if two_sided else (formula,)
    if not all(isinstance(side, formulaic.formula.SimpleFormula) for side in sides):
        raise SyntaxError("it has several parts, and | is not supported")
    if two_sided and [len(term.factors) for term in formula.lhs] != [1]:
        raise SyntaxError("the left side must be one variable, or one expression inside I()")
    return _expression(sides[0]) if two_sided else None, _expression(sides[-1])


def _with_powers(text: str) -> str:
    """Make x^2 the square. formulaic reads it as x, and as exclusive or inside I()."""
    tokens: list[str] = []
    kinds: list[str] = []
    for token in tokenize(text):
        word, kind = token.token, token.kind.value if token.kind else ""
        if kind == "python":
            word = re.sub(r"""(`[^`]*`|"[^"]*"|'[^']*')|\^""", lambda m: m[1] or "**", word)
            word = f"{{{word}}}"
        elif kind == "name" and not word.isidentifier():
            word = word if word == "." else f"`{word}`"
        if word == ".":
            raise SyntaxError("'.' is not supported, so name the columns")
        if len(tokens) > 1 and tokens[-1] in ("^", "**") and kinds[-2] in ("name", "python"):
            word, kind = f"I(({tokens[-2].strip('{}')})**{word})", "python"
            del tokens[-2:], kinds[-2:]
        elif len(tokens) > 1 and tokens[-1] in ("^", "**") and tokens[-2] == ")":
            start = len(tokens) - tokens[::-1].index("(")
            inside = zip(tokens[start:], kinds[start:], strict=True)
            if len({token for token, kind in inside if kind in ("name", "python")}) < 2:
                raise SyntaxError(f"for a power, write I(({''.join(tokens[start:-1])}**{word})")
        elif len(tokens) > 1 and tokens[-1] in (":", "*") and tokens[-2] == word:
            raise SyntaxError(
                f"{word}{tokens[-1]}{word} is just {word}; write I({word.strip('{}')}**2)"
            )
        tokens.append(word)
        kinds.append(kind)
    return " ".join(tokens)


def _expression(formula: Any) -> Expression:
    found = [use for term in formula for factor in term.factors for use in uses_in(factor)]
    variables = tuple(dict.fromkeys(use.name for use in found))
    return Expression(
        str(formula),
        formula,
        variables,
        required=tuple(dict.fromkeys(use.name for use in found if not use.null_aware)),
        free_text=frozenset(variables) - {use.name for use in found if not use.text},
        factors=frozenset(use.name for use in found if use.factor and not use.compared),
        compared=frozenset(use.name for use in found if use.compared),
    )


def _code(factor: Any) -> tuple[ast.AST, dict[str, str]]:
    """A factor's Python as formulaic will run it, and the names that were in backticks."""
    aliases: dict[str, str] = {}
    code = sanitize_variable_names(factor.expr, {}, aliases, template="_quoted_{}")
    return ast.parse(code.strip(), mode="eval").body, aliases


@lru_cache(maxsize=4096)
def uses_in(factor: Any) -> list[Use]:
    if factor.eval_method.value != "python":
        return [Use(factor.expr)] * (factor.eval_method.value == "lookup")
    tree, aliases = _code(factor)
    return [use._replace(name=aliases.get(use.name, use.name)) for use in uses(tree, FUNCTIONS)]


def safe_variables(text: str) -> list[str]:
    """The variables of a formula from outside the program, which may not run arbitrary Python."""
    sides = list(filter(None, parse(text, "given")))
    for factor in (factor for side in sides for term in side.formula for factor in term.factors):
        if factor.eval_method.value == "python" and (part := unsafe_part(_code(factor)[0])):
            raise DataError(
                f"A formula here may use only the transforms in docs/data.md, not {part}."
            )
    return [name for side in sides for name in side.variables]
