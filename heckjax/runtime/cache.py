"""Compiled programs kept on disk, so that a new process neither traces nor compiles them.

Loading a program runs it, so the folder must be the user's own, and closed to others.
"""

import hashlib
import io
import os
import pickle
import platform
import stat
import tempfile
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

MOST_BYTES = 512 << 20
_TRUSTED = ("heckjax", "builtins", "copyreg", "numpy", "jax", "jaxlib", "numpyro")


def folder() -> Path | None:
    """HECKJAX_CACHE, or else ~/.cache/heckjax. None if it is "off", or cannot be private."""
    setting = os.environ.get("HECKJAX_CACHE") or os.path.expanduser("~/.cache/heckjax")  # noqa: PTH111
    if setting == "off":
        return None
    path = Path(setting) / "programs"
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        found = path.stat()
    except OSError:
        return None
    is_open = os.name == "posix" and (
        found.st_uid != os.getuid() or stat.S_IMODE(found.st_mode) & 0o077
    )
    return None if is_open else path


@cache
def _environment() -> bytes:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    facts = [platform.python_version(), platform.node(), os.environ.get("XLA_FLAGS")]
    facts.append(str(np.show_config("dicts")["SIMD Extensions"]))
    for library in ("jax", "jaxlib", "optax", "blackjax", "numpyro"):
        with suppress(PackageNotFoundError):  # a GPU host may lack the last two
            facts.append(version(library))
    return hashlib.sha256(repr(facts).encode() + b"".join(map(Path.read_bytes, sources))).digest()


class _OwnCodeOnly(pickle.Pickler):
    """Refuses a user's functions and classes, whose code can change under the same name."""

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | types.FunctionType)
        if is_code and value.__module__.split(".")[0] not in _TRUSTED:
            raise pickle.PicklingError(value)
        return NotImplemented


def _name(function: Callable[..., Any], static: Any, signature: str) -> str | None:
    buffer = io.BytesIO()
    pickler = _OwnCodeOnly(buffer)
    pickler.fast = True  # equal values must give equal bytes, whichever objects they share
    try:
        pickler.dump((function, static, signature))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    source = Path(function.__code__.co_filename).read_bytes()
    return hashlib.sha256(_environment() + source + buffer.getvalue()).hexdigest()


def cached(
    function: Callable[..., Any],
    static: Any,
    signature: str,
    device: Any,
    compile_: Callable[[], Any],
) -> Any:
    """What `compile_` returns. Any trouble with the cache only costs a compilation."""
    place = folder()
    name = place and _name(function, static, f"{signature} {device} {device.device_kind}")
    if not (place and name):
        return compile_()
    path = place / name
    with suppress(Exception):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            with suppress(OSError):
                path.touch()
            program, inputs, outputs = pickle.loads(stored[32:])
            return serialize_executable.deserialize_and_load(
                program, inputs, outputs, device.client, [device]
            )
    compiled = compile_()
    with suppress(OSError, ValueError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        content = pickle.dumps(serialize_executable.serialize(compiled))
        with tempfile.NamedTemporaryFile(dir=place, delete=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        Path(file.name).replace(path)
        _trim(place)
    return compiled


def _trim(place: Path) -> None:
    total = 0
    files = [(path.stat(), path) for path in place.iterdir()]
    for found, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += found.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
