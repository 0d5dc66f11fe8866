"""Files as people save them, and the commands that read them."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import heckjax as hj
from heckjax.cli import main

CLEAN = pd.DataFrame(
    {"d": [1.0, 0, 1], "wage": [1234.5, np.nan, -0.25], "town": ["Köln", "Nîmes", "Köln"]}
)
TEXT = "d,wage,town\n1,1234.5,Köln\n0,,Nîmes\n1,-0.25,Köln\n"
SEMICOLONS = TEXT.replace(",", ";").replace(".", ",")
FORMS = {
    "plain": TEXT.encode(),
    "tabs": TEXT.replace(",", "\t").encode(),
    "decimal commas": SEMICOLONS.encode(),
    "thousands": SEMICOLONS.replace("1234", "1.234").encode(),
    "quoted thousands": TEXT.replace("1234.5", '"1,234.5"').encode(),
    "bom and crlf": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "windows-1252": TEXT.encode("cp1252"),
    "utf-16": TEXT.replace(",", "\t").encode("utf-16"),
    "a title": f"sep=;\nWages, by town\n\n{SEMICOLONS}".encode(),
    "empty rows": TEXT.replace("\n0", "\n\n,,\n  \n0").encode() + b",,\n\n",
    "a decomposed accent": TEXT.replace("ö", "o\u0308", 1).encode(),
    "dots": TEXT.replace(",,", ",.,").encode(),
    "NA": TEXT.replace(",,", ",NA,").encode(),
    "case and spaces": TEXT.replace("d,wage,town", " D , Wage,TOWN ").replace(",K", ", K").encode(),
    "a repeated header": TEXT.replace("\n0", "\nd,wage,town\n0").encode(),
}


def assert_clean(path):
    found = hj.read_table(path, list(CLEAN)).reset_index(drop=True)
    pd.testing.assert_frame_equal(found, CLEAN, check_dtype=False)


@pytest.mark.parametrize("form", FORMS)
def test_text_files(form, tmp_path):
    (tmp_path / "a.csv").write_bytes(FORMS[form])
    assert_clean(tmp_path / "a.csv")


def test_utf8_is_not_mistaken_for_windows_1252(tmp_path):
    rows = [f"{i % 2},\u2212{i}.5,{('Köln', 'Bonn', 'Essen')[i % 3]}" for i in range(90)]
    (tmp_path / "a.csv").write_text("\n".join(["d,wage,town", *rows]), "utf-8")
    assert hj.read_table(tmp_path / "a.csv", ["wage"]).wage.min() == -89.5


def test_other_formats(tmp_path):
    CLEAN.rename(columns=str.upper).to_parquet(tmp_path / "a.parquet")
    labels = {"d": {0: "same", 1: "same"}}
    CLEAN.astype({"d": "int8"}).to_stata(tmp_path / "a.dta", value_labels=labels, version=118)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Notes"]}).to_excel(book, sheet_name="notes")
        CLEAN.to_excel(book, sheet_name="data", startrow=3, startcol=1, index=False, na_rep=".")
    for ending in ("parquet", "dta", "xlsx"):
        assert_clean(path := tmp_path / f"a.{ending}")
        path.write_bytes(path.read_bytes()[:200])
        with pytest.raises(hj.DataError, match="Cannot read"):
            assert_clean(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d;wage;town\n1;1.234;a\n", "'wage' has '1.234'.*--decimal"),
        ("d;wage;town\n1;1.5;a\n0;2,5;a\n", "'wage' mixes.*'1.5' and '2,5'"),
        (TEXT + "1,2,5,Bonn\n", "Line 5 has 4 fields"),
        (TEXT + "1,2,köln\n", "both 'Köln' and 'köln'"),
        (TEXT.replace("wage", "wages"), "no column 'wage'. Did you mean 'wages'"),
        (TEXT.replace("town", "town,town").replace("n\n", "n,x\n"), "2 columns named 'town'"),
        ("", "empty"),
    ],
)
def test_what_is_ambiguous_is_named(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    with pytest.raises(hj.DataError, match=message):
        hj.read_table(tmp_path / "a.csv", list(CLEAN))


@pytest.fixture
def file(frame, tmp_path):
    frame.assign(all=frame.y.fillna(0)).to_csv(
        tmp_path / "data.csv", sep=";", decimal=",", na_rep="."
    )
    return str(tmp_path / "data.csv")


MODEL = ["--selection", "d ~ x1 + z1", "--outcome", "y ~ x1 + x2^2"]


def test_each_command_gives_what_python_does(frame, file, tmp_path, capsys):
    out, formulas = str(tmp_path / "out.csv"), MODEL[1::2]
    runs = {
        (
            "fit",
            *MODEL,
            "--method",
            "twostep",
            "--margins",
            "unconditional",
            "--diagnostics",
        ): hj.fit(*formulas, frame, method="twostep"),
        ("sample", *MODEL, "--prior", "rho=Normal(0, 0.5)"): hj.sample(
            *formulas, frame, priors={"rho": "Normal(0, 0.5)"}
        ),
        (
            "match",
            "--treatment",
            formulas[0],
            "--outcome",
            "all",
            "--neighbors",
            "2",
            "--trim",
            "0.05",
        ): hj.match(formulas[0], "y.fillna(0)", frame, neighbors=2, trim=0.05),
    }
    for (command, *options), expected in runs.items():
        assert main([command, file, *options, "--output", out, "--output", out[:-3] + "tex"]) == 0
        assert_allclose(pd.read_csv(out).estimate, expected.tidy().estimate)
        assert expected.tidy().term.iloc[-1] in capsys.readouterr().out
        assert r"\toprule" in (tmp_path / "out.tex").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--outcome", "y ~ I(np.load('x'))"], "not np.load"),
        (["--outcome", "y ~ I(x1.__class__)"], "__class__"),
        (["--outcome", "y ~ I([c for c in x1])"], "only the transforms"),
        (["--outcome", "y ~ open('x')"], "no function open"),
        (["--outcome", "y ~ x1", "--output", "table.docx"], "must end in"),
        (["--outcome", "y ~ x1", "--method", "magic"], "method must be"),
    ],
)
def test_an_error_is_one_line(file, options, message, capsys):
    assert main(["fit", file, *MODEL[:2], *options]) == 1
    assert re.fullmatch(f"heckjax: error: .*{message}.*\n", capsys.readouterr().err)


@pytest.mark.parametrize("word", ["refused", "$1,200"])
def test_a_stray_word_does_not_make_a_factor(frame, tmp_path, capsys, word):
    frame.assign(x1=frame.x1.astype(object).mask(frame.index == 7, word)).to_csv(tmp_path / "a.csv")
    assert main(["fit", str(tmp_path / "a.csv"), *MODEL]) == 1
    assert f"'x1' is mostly numbers, but also holds '{word}'" in capsys.readouterr().err


def test_help_does_not_import_jax():
    program = (
        "import sys, heckjax.cli as c; c._parser().format_help(); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
