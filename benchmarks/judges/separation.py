"""Perfect prediction, under which a probit's coefficients have no finite maximum."""

import numpy as np
from scipy.optimize import linprog


def separated(design, success):
    """Whether, in each sample, some index has the right sign in one row and the wrong in none."""
    flags = []
    for margins in np.where(success[..., None], design, -design):
        found = linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
        flags.append(-found.fun > 1e-6)
    return np.array(flags)
