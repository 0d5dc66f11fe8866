"""Which form a family's likelihood takes in the solver."""

from heckjax.models import Family
from heckjax.models.gaussian import is_gaussian
from heckjax.models.likelihood import Data
from heckjax.runtime import Plan
from heckjax.solvers.generic import generic_problem
from heckjax.solvers.olsen_basis import olsen_problem
from heckjax.solvers.problem import Problem


def make_problem(family: Family, data: Data, plan: Plan) -> Problem:
    if is_gaussian(family):
        return olsen_problem(family, data, plan)
    return generic_problem(family, data, plan)
