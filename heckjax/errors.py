"""The exceptions and warnings that heckjax raises."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType


class DataError(ValueError):
    """The data or a formula cannot give an answer. The message names the cause."""


class HeckjaxWarning(UserWarning):
    """The base of every warning that heckjax gives."""


class CollinearityWarning(HeckjaxWarning):
    """A column was dropped because others explain it."""


class BoundaryWarning(HeckjaxWarning):
    """An estimate lies on, or is beaten by, the edge of the parameter space."""


class ConvergenceWarning(HeckjaxWarning):
    """The result is not an interior maximum, or a sampler's draws are in doubt."""


class StudyWarning(HeckjaxWarning):
    """A study's folder is damaged, unfinished or in use, or its design is in doubt."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing."""
    by_lower = {str(choice).lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, from the '{extra}' extra: pip install \"heckjax[{extra}]\""
        ) from error
