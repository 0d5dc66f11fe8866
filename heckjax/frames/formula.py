"""Formulas. This is the one file that knows formulaic, and it guards against its silent cases."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.algos.tokenize import tokenize
from formulaic.transforms import TRANSFORMS
from numpy.typing import NDArray

from heckjax.errors import DataError, did_you_mean
from heckjax.frames.columns import examples, holds_numbers, plain

MOST_COLUMNS = 1000
_NULL_AWARE = {"isna", "notna", "isnull", "notnull", "isnan", "isfinite", "fillna", "nan_to_num"}


def _factor(data: Any, *args: Any, **kwargs: Any) -> Any:
    """C(), with whole numbers labelled 2 rather than 2.0."""
    values = np.asarray(data) if getattr(data, "dtype", None) == np.float64 else None
    if values is not None and (values % 1 == 0).all():
        data = values.astype(np.int64)
    return TRANSFORMS["C"](data, *args, **kwargs)


# lag() is left out: each equation sees only its own rows, so it would lag the wrong ones.
_FUNCTIONS = {name: f for name, f in TRANSFORMS.items() if name != "lag"} | {
    "C": _factor, "factor": _factor, "ln": np.log, "log1p": np.log1p, "sqrt": np.sqrt,
    "abs": np.abs, "asinh": np.arcsinh,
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
    """The variables that appear only inside C() or a comparison."""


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
            if (
                len(
                    {
                        t
                        for t, k in zip(tokens[start:], kinds[start:], strict=True)
                        if k in ("name", "python")
                    }
                )
                < 2
            ):
                raise SyntaxError(f"for a power, write I(({''.join(tokens[start:-1])}**{word})")
        elif len(tokens) > 1 and tokens[-1] in (":", "*") and tokens[-2] == word:
            raise SyntaxError(
                f"{word}{tokens[-1]}{word} is just {word}; write I({word.strip('{}')}**2)"
            )
        tokens.append(word)
        kinds.append(kind)
    return " ".join(tokens)


def _expression(formula: Any) -> Expression:
    uses = [use for term in formula for factor in term.factors for use in _uses(factor)]
    variables = tuple(dict.fromkeys(name for name, _, _ in uses))
    required = tuple(dict.fromkeys(name for name, null_aware, _ in uses if not null_aware))
    as_numbers = {name for name, _, free_text in uses if not free_text}
    return Expression(str(formula), formula, variables, required, frozenset(variables) - as_numbers)


def _uses(factor: Any) -> Iterator[tuple[str, bool, bool]]:
    """Each variable in a factor, whether it may be missing there, and whether it may be text."""
    if factor.eval_method.value == "lookup":
        yield factor.expr, False, False
    elif factor.eval_method.value == "python":
        code = re.sub(r"`([^`]*)`", lambda quoted: f"Q({quoted[1]!r})", factor.expr)
        yield from _walk(ast.parse(code.strip(), mode="eval").body, False, False)


def _walk(node: ast.AST, null_aware: bool, free_text: bool) -> Iterator[tuple[str, bool, bool]]:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name) and node.id not in ("np", "contr", "int", "float", "str"):
        yield node.id, null_aware, free_text
    elif isinstance(node, ast.Call):
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        if name == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            yield str(node.args[0].value), null_aware, free_text
        if isinstance(node.func, ast.Name):
            if name not in _FUNCTIONS:
                raise SyntaxError(f"there is no function {name}().{did_you_mean(name, _FUNCTIONS)}")
            children = children[1:]
        if name in ("C", "factor"):
            children, free_text = children[:1], True
        null_aware |= name in _NULL_AWARE
        free_text |= name == "isin"
    elif isinstance(node, ast.Compare):
        free_text |= any(isinstance(getattr(c, "value", None), str) for c in children)
    for child in children:
        yield from _walk(child, null_aware, free_text)


def complete(expression: Expression, frame: pd.DataFrame) -> NDArray[np.bool_]:
    """The rows on which no variable that is needed is missing."""
    found = np.ones(len(frame), bool)
    for name in expression.required:
        found &= ~frame[name].isna().to_numpy()
    return found


def _subset(
    frame: pd.DataFrame, rows: NDArray[np.intp], numeric: Mapping[str, bool]
) -> pd.DataFrame:
    whole = len(rows) == len(frame) and (np.diff(rows) == 1).all()
    columns = {
        name: plain(frame[name] if whole else frame[name].iloc[rows], is_number)
        for name, is_number in numeric.items()
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)), copy=False)


def _evaluate(spec: Any, frame: pd.DataFrame) -> tuple[Any, dict[str, Any]]:
    """The model matrix, and each factor's values."""
    materializer = _Columns(frame, context=_FUNCTIONS)
    try:
        # What these warnings say (log of zero, an unseen category) is checked by the callers.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            matrix = materializer.get_model_matrix(spec, na_action="ignore", output="numpy")
    except DataError:
        raise
    except (FormulaicError, ValueError, TypeError) as error:
        raise DataError(str(error).splitlines()[0]) from error
    return matrix, {name: f.values for name, f in materializer.factor_cache.items()}


class _Columns(PandasMaterializer):
    """Refuses a huge factor before it is expanded, and leaves the columns unstacked."""

    REGISTER_NAME = "heckjax"
    REGISTER_INPUTS = ()
    INTERFACE_EXPLICIT_OVERRIDES = False

    def _is_categorical(self, values: Any) -> bool:
        return pd.api.types.is_string_dtype(
            getattr(values, "dtype", None)
        ) or super()._is_categorical(values)

    def _build_model_matrix(self, spec: Any, drop_rows: Any) -> Any:
        for term in spec.formula:
            values = [self.factor_cache[factor.expr].values for factor in term.factors]
            factors = [v for v in values if v.__formulaic_metadata__.kind.value == "categorical"]
            levels = np.prod([pd.Series(v.__wrapped__).nunique() for v in factors], dtype=float)
            if levels > MOST_COLUMNS:
                raise DataError(
                    f"The term {term} has {levels:,.0f} levels, and an equation may have "
                    f"{MOST_COLUMNS:,} columns. Is it an ID, or a number stored as text?"
                )
        return super()._build_model_matrix(spec, drop_rows)

    def _combine_columns(self, cols: Any, spec: Any, drop_rows: Any) -> Any:
        return [np.asarray(values) for _, values in cols]


def response(expression: Expression, frame: pd.DataFrame, rows: NDArray[np.intp]) -> pd.Series:
    """The left side's values on some rows, in whatever type they have."""
    (term,) = expression.formula
    (factor,) = term.factors
    if factor.eval_method.value == "lookup":
        return frame[factor.expr].iloc[rows]
    subset = _subset(frame, rows, _kinds(expression, frame, rows))
    values = _evaluate(expression.formula, subset)[1][factor.expr].__wrapped__
    if np.shape(values) != rows.shape:
        raise DataError(f"The left side {expression.text} must give one value for each row.")
    return pd.Series(np.asarray(values), name=expression.text)


def _kinds(expression: Expression, frame: pd.DataFrame, rows: NDArray[np.intp]) -> dict[str, bool]:
    return {
        name: holds_numbers(frame[name], rows, name in expression.free_text)
        for name in expression.variables
    }


@dataclass(frozen=True)
class Regressors:
    """An equation's right side, as learned from the estimation rows: levels, knots and centres."""

    expression: Expression
    spec: Any
    numeric: Mapping[str, bool]
    terms: tuple[str, ...]
    probe: tuple[pd.DataFrame, NDArray[np.float64]] = field(repr=False)
    """One estimation row, and the values of all the formula's terms there."""

    @property
    def variables(self) -> set[str]:
        """The variables behind the columns that were not dropped."""
        kept = (row.term for row in self.spec.structure if set(row.columns) & set(self.terms))
        return {name for term in kept for factor in term.factors for name, _, _ in _uses(factor)}

    def without(self, terms: list[str]) -> "Regressors":
        return replace(self, terms=tuple(term for term in self.terms if term not in terms))

    def matrix(self, frame: pd.DataFrame, strict: bool = True) -> NDArray[np.float64]:
        """The design on any rows, with NaN where it is not defined.

        An unseen category is an error if `strict`, and otherwise NaN too.
        """
        if not strict:
            coerced = (name for name, numeric in self.numeric.items() if numeric)
            frame = frame.assign(**{n: pd.to_numeric(frame[n], errors="coerce") for n in coerced})
        rows = np.flatnonzero(complete(self.expression, frame))
        # The probe goes first: it shows whether a term depends on the other rows.
        subset = pd.concat([self.probe[0], _subset(frame, rows, self.numeric)], ignore_index=True)
        columns, factors = _evaluate(self.spec, subset)
        found = dict(zip(self.spec.column_names, columns, strict=True))
        for (term, values), expected in zip(found.items(), self.probe[1], strict=True):
            if not np.isclose(values[0], expected, rtol=1e-9, atol=1e-12):
                raise DataError(
                    f"The term {term} depends on which rows are present, so it cannot be "
                    "evaluated on others. Use center() or scale(), or add it as a column."
                )
        design = np.full((len(frame), len(self.terms)), np.nan, order="F")
        for j, term in enumerate(self.terms):
            design[rows, j] = found[term][1:]
        for name, (_, state) in self.spec.encoder_state.items():
            if "categories" in state:
                values = pd.Series(factors[name].__wrapped__).iloc[1:]
                unseen = ~values.isin(state["categories"]).to_numpy()
                if strict and unseen.any():
                    raise DataError(
                        f"{name} has categories that the fit has not seen: "
                        f"{examples(values[unseen].unique())}. "
                        f"It knows {examples(state['categories'])}."
                    )
                design[rows[unseen]] = np.nan
        design[np.isinf(design)] = np.nan
        return design


def learn(
    expression: Expression, frame: pd.DataFrame, rows: NDArray[np.intp]
) -> tuple[Regressors, list[NDArray[Any]]]:
    """The regressors as defined by some complete rows, and their columns on those rows."""
    numeric = _kinds(expression, frame, rows)
    subset = _subset(frame, rows, numeric)
    matrix, factors = _evaluate(expression.formula, subset)
    spec, columns = matrix.model_spec, list(matrix)
    if not 0 < len(columns) <= MOST_COLUMNS:
        raise DataError(
            f"'{expression.text}' gives {len(columns):,} columns, not 1 to {MOST_COLUMNS:,}."
        )
    for name, (_, state) in spec.encoder_state.items():
        if (
            "categories" in state
            and not pd.Series(factors[name].__wrapped__).isin(state["categories"]).all()
        ):
            raise DataError(f"{name} is missing, or outside its stated levels, on some rows.")
    for term, values in zip(spec.column_names, columns, strict=True):
        check_finite(values, f"The term {term}", frame.index[rows])
    probe = subset.iloc[:1].copy(), np.array([values[0] for values in columns], np.float64)
    return Regressors(expression, spec, numeric, tuple(spec.column_names), probe), columns


def check_finite(values: NDArray[Any], what: str, labels: pd.Index) -> None:
    if values.dtype.kind not in "biuf":
        raise DataError(f"{what} is not numeric.")
    if not np.isfinite(values).all():
        bad = np.flatnonzero(~np.isfinite(values))
        raise DataError(
            f"{what} is infinite or undefined (a log of zero?) on {len(bad):,} of the rows that "
            f"need it, first at index {labels[bad[0]]}. Correct those rows, or drop them."
        )
