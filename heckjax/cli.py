"""The command line. It imports JAX only once a command runs."""

import argparse
import gc
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import heckjax as hj

_SURVEY = ("weights", "freq_weights", "strata", "subpop")
_OWN = ("run", "file", "decimal", "output", "level", "selection", "outcome", "treatment")


def _options(arguments: argparse.Namespace, *others: str) -> dict[str, Any]:
    """The options given, for the function behind a command. It holds the defaults."""
    return {k: v for k, v in vars(arguments).items() if k not in (*_OWN, *others) and v is not None}


def _read(
    arguments: argparse.Namespace, formulas: Sequence[str], columns: Sequence[Any] = ()
) -> Any:
    from heckjax.frames.files import read_table
    from heckjax.frames.formula import safe_variables
    from heckjax.results.compare import FORMATS

    for path in map(Path, arguments.output or ()):
        if path.suffix.lower() not in FORMATS:
            raise hj.DataError(f"--output must end in one of {', '.join(FORMATS)}; got {path}.")
        if not path.parent.is_dir():
            raise hj.DataError(f"The folder for --output, {path.parent}, does not exist.")
        if path.exists() and path.samefile(arguments.file):
            raise hj.DataError("--output would overwrite the data.")
    names = [name for text in formulas for name in safe_variables(text)]
    return read_table(arguments.file, [*names, *filter(None, columns)], arguments.decimal)


def _finish(arguments: argparse.Namespace, result: Any, *extras: Any) -> None:
    from heckjax.results.export import csv_text

    for path in map(Path, arguments.output or ()):
        if path.suffix.lower() == ".csv":
            path.write_text(csv_text(result.tidy(arguments.level)), "utf-8")
        else:
            hj.compare(result).save(path)
    print(result.summary(arguments.level), *extras, sep="\n\n")


def _pairs(texts: Sequence[str] | None) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise hj.DataError(f"Write {text!r} as NAME=VALUE.")
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts or ())}


def _model(arguments: argparse.Namespace, options: dict[str, Any]) -> tuple[Any, ...]:
    """The formulas and the data for `fit` and `sample`."""
    options["varying"] = _pairs(arguments.varying)
    columns = [options.get(name) for name in _SURVEY] + options.get("cluster", [])
    formulas = [arguments.selection, *arguments.outcome, *options["varying"].values()]
    outcome = arguments.outcome if len(arguments.outcome) > 1 else arguments.outcome[0]
    return arguments.selection, outcome, _read(arguments, formulas, columns)


def _fit(arguments: argparse.Namespace) -> None:
    options = _options(arguments, "margins", "diagnostics")
    fit = hj.fit(*_model(arguments, options), **options)
    extras: list[Any] = [fit.diagnostics()] if arguments.diagnostics else []
    for kind in arguments.margins or ():
        effects = fit.marginal_effects(kind, level=arguments.level)
        table = effects.to_string(index=False, float_format="{:.5g}".format)
        extras.append(f"Average marginal effects on {kind}\n{table}")
    _finish(arguments, fit, *extras)


def _sample(arguments: argparse.Namespace) -> None:
    options = _options(arguments, "prior", "quiet")
    model, priors = _model(arguments, options), _pairs(arguments.prior)
    _finish(arguments, hj.sample(*model, priors=priors, progress=not arguments.quiet, **options))


def _match(arguments: argparse.Namespace) -> None:
    from heckjax.results.balance import balance_text

    options = _options(arguments)
    with suppress(KeyError, ValueError):
        options["trim"] = float(options["trim"])
    given = (arguments.outcome, arguments.baseline, arguments.score, arguments.bias_adjust)
    data = _read(arguments, [arguments.treatment, *filter(None, given)])
    found = hj.match(arguments.treatment, arguments.outcome, data, **options)
    _finish(arguments, found, balance_text(found.balance()))


def _study(arguments: argparse.Namespace) -> None:
    study = hj.run_study(progress=not arguments.quiet, **_options(arguments, "quiet"))
    print(f"Wrote summary.csv, summary.tex and report.html in {arguments.out}\n")
    print(study.table(arguments.over))


def _benchmark(arguments: argparse.Namespace) -> None:
    from heckjax.study.benchmark import benchmark

    found = benchmark(**_options(arguments))
    print(found)
    if not found.agrees:
        raise ValueError("This device's results differ from the CPU's. Please report the above.")


def _examples(arguments: argparse.Namespace) -> None:
    print(*hj.write_examples(arguments.folder), sep="\n")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"heckjax: error: {message}. See {self.prog} --help.\n")


Add = Callable[..., Any]


def _file_options(add: Add) -> None:
    add("file", metavar="FILE", help="CSV, TSV, xlsx, Parquet or Stata .dta")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if a file is unclear")
    add("--output", action="append", metavar="FILE", help="write .csv, .tex, .md, .html or .txt")
    add("--level", type=float, default=0.95, help="of the intervals (0.95)")
    add("--seed", type=int, help="for random draws (0)")


def _model_options(add: Add) -> None:
    _file_options(add)
    add("--selection", required=True, metavar="FORMULA", help="such as 'works ~ age + kids'")
    add("--outcome", required=True, action="append", metavar="FORMULA", help="one for each regime")
    add("--model", help="heckman (the default), heckprobit, switching, treatment, student_t, ...")
    add("--varying", action="append", metavar="NAME=FORMULA", help="such as 'sigma=~ age'")
    add("--freq-weights", metavar="COLUMN", help="how many times each row occurs")


def _fit_options(add: Add) -> None:
    _model_options(add)
    add("--method", help="ml (the default), twostep, semiparametric, ols or probit")
    add("--search", help="global (the default) or local")
    add("--vcov", help="oim, opg, robust, cluster, heckman or bootstrap")
    add("--weights", metavar="COLUMN", help="sampling weights")
    add("--cluster", action="append", metavar="COLUMN", help="twice for two-way clusters")
    add("--strata", metavar="COLUMN")
    add("--subpop", metavar="COLUMN", help="0/1: the rows to fit")
    add("--population-share", type=float, metavar="P", help="selected, for a choice-based sample")
    add("--control", help="for semiparametric: series (the default) or pairwise")
    add("--margins", action="append", metavar="KIND", help="print effects on this prediction")
    add("--diagnostics", action="store_true", help="print tests of exclusion and normality")


def _sample_options(add: Add) -> None:
    _model_options(add)
    add("--prior", action="append", metavar="NAME=PRIOR", help="such as 'rho=Normal(0, 0.25)'")
    add("--chains", type=int, metavar="N", help="(4)")
    add("--draws", type=int, metavar="N", help="of each chain (1000)")
    add("--quiet", action="store_true", help="show no progress bar")


def _match_options(add: Add) -> None:
    _file_options(add)
    add("--treatment", "--selection", required=True, metavar="FORMULA", help="such as 'd ~ age'")
    add("--outcome", required=True, metavar="COLUMN")
    add("--estimand", help="att (the default), atc or ate")
    add("--method", help="nearest (the default), radius, kernel or local_linear")
    add("--no-replace", dest="replace", action="store_false", help="match greedily")
    add("--bias-adjust", metavar="TERMS", help="such as 'age + educ'")
    add("--baseline", metavar="COLUMN", help="the earlier outcome, for difference-in-differences")
    add("--score", metavar="COLUMN", help="match on this, in place of the logit")
    add("--trim", help="'common', or the least probability to keep")
    add("--scale", help="log_odds (the default) or probability")
    add("--sampling", help="random (the default) or choice_based")
    for name in ("--caliper", "--bandwidth"):
        add(name, type=float, metavar="SD", help="in standard deviations of the score")
    add("--population-share", type=float, metavar="P", help="treated, for a choice-based sample")
    for name in ("--neighbors", "--variance-neighbors", "--bootstrap"):
        add(name, type=int, metavar="N")
    for name in ("--score-known", "--sample-variance"):
        add(name, action="store_true")


def _study_options(add: Add) -> None:
    add("config", metavar="CONFIG", help="a TOML file; `heckjax examples` writes some")
    add("--out", required=True, metavar="DIR", help="the study's folder")
    add("--replications", type=int, metavar="N", help="override the config's count")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
    add("--over", choices=["all", "converged"], default="all", help="which fits to summarise")
    add("--quiet", action="store_true", help="show no progress bar")


def _benchmark_options(add: Add) -> None:
    add("--replications", type=int, metavar="N", help="(a million; on a CPU, 20,000)")
    add("--dtype", choices=["float64", "float32"], help="(float64; on a TPU, float32)")


def _examples_options(add: Add) -> None:
    add("folder", nargs="?", default="examples", metavar="DIR", help="(examples)")


_COMMANDS = {
    "fit": (_fit, _fit_options, "fit a selection model"),
    "sample": (_sample, _sample_options, "draw from a selection model's posterior"),
    "match": (_match, _match_options, "estimate a treatment effect by matching"),
    "study": (_study, _study_options, "run or resume a Monte Carlo study"),
    "benchmark": (_benchmark, _benchmark_options, "time a study on this machine's devices"),
    "examples": (_examples, _examples_options, "write out the example configs and data"),
}


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="heckjax", description=hj.__doc__)
    parser.add_argument("--version", action="version", version=hj.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (run, add_options, description) in _COMMANDS.items():
        command = commands.add_parser(name, help=description, description=description)
        command.set_defaults(run=run)
        add_options(command.add_argument)
    return parser


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"heckjax: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            arguments.run(arguments)
        except (ValueError, OSError, ModuleNotFoundError, MemoryError) as error:
            message = " ".join(str(error).split()) or "out of memory"
            print(f"heckjax: error: {message}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            kept = " Finished chunks are kept; run it again to resume." * (arguments.run is _study)
            print(f"heckjax: interrupted.{kept}", file=sys.stderr)
            return 130
    return 0


def program() -> NoReturn:
    """`main` as a process of its own."""
    # Importing and tracing make millions of objects that live to the end. Searching them for
    # garbage, as they pile up and again at exit, would take a fifth of a small fit's process.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)
