"""The command line. It imports JAX only once a command runs."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import heckjax as hj


def _study(arguments: argparse.Namespace) -> None:
    study = hj.run_study(
        arguments.config,
        arguments.out,
        replications=arguments.replications,
        scheduler=arguments.scheduler,
        over=arguments.over,
        progress=not arguments.quiet,
    )
    print(f"Wrote summary.csv, summary.tex and report.html in {arguments.out}\n")
    print(study.table(arguments.over))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="heckjax", description=hj.__doc__)
    parser.add_argument("--version", action="version", version=hj.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    study = commands.add_parser("study", help="run or resume a Monte Carlo study")
    study.add_argument("config", metavar="CONFIG", help="a TOML file")
    study.add_argument("--out", required=True, metavar="DIR", help="the study's folder")
    study.add_argument("--replications", type=int, metavar="N", help="override the config's count")
    study.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
    study.add_argument(
        "--over", choices=["all", "converged"], default="all",
        help="summarise all fits that gave an estimate (the default), or the converged ones",
    )  # fmt: skip
    study.add_argument("--quiet", action="store_true", help="show no progress bar")
    study.set_defaults(run=_study, interrupted="Finished chunks are kept; run it again to resume.")
    return parser


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"heckjax: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            arguments.run(arguments)
        except (ValueError, OSError, ModuleNotFoundError) as error:
            print(f"heckjax: error: {' '.join(str(error).split())}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print(f"heckjax: interrupted. {getattr(arguments, 'interrupted', '')}", file=sys.stderr)
            return 130
    return 0
