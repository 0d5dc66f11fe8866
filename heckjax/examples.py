"""The example configs and data, for a copy that was installed without its repository."""

from os import PathLike
from pathlib import Path

from heckjax.datasets import mroz
from heckjax.errors import DataError

_PACKAGE = Path(__file__).parent


def write_examples(folder: str | PathLike[str] = "examples") -> list[Path]:
    """Write the study configs and mroz.csv into a folder. A file that differs is never replaced."""
    # A wheel has the configs inside the package, and a checkout has them beside it.
    configs = next(p for p in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if p.is_dir())
    sources = [*sorted(configs.glob("*.toml")), *sorted(configs.glob("*.py"))]
    contents = {Path(folder) / source.name: source.read_bytes() for source in sources}
    contents[Path(folder) / "mroz.csv"] = mroz().to_csv(index=False).encode()
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise DataError(
                f"{path} exists and differs. Nothing was written; choose another folder."
            )
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    return list(contents)
