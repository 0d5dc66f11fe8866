"""Example data. README.md beside this file gives the credits."""

from importlib.resources import files

import pandas as pd


def mroz() -> pd.DataFrame:
    """Mroz's (1987) 753 married women, from the 1976 Panel Study of Income Dynamics.

    `lfp` is 1 for the 428 who worked in 1975. The others' `wage` is 0.
    """
    with files(__name__).joinpath("mroz.csv").open() as file:
        data = pd.read_csv(file)
    # The textbooks' files hold wage and nwifeinc in single precision, and their results follow.
    earnings = data.wage.astype("float32").astype(float) * data.hours
    return data.assign(
        nwifeinc=((data.faminc - earnings) / 1000).astype("float32").astype(float).round(8),
        kids=(data.kids5 + data.kids618 > 0).astype(int),
        highwage=(data.wage >= 5).astype(float).where(data.lfp == 1),
    )[[*data.columns[:19], "nwifeinc", "wifecoll", "huscoll", "kids", "highwage"]]
