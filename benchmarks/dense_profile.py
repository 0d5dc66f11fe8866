"""The judge of Heckman's model, as tests/test_many.py calls it."""

from judges import judge


def dense_profile(X, Z, D, y):
    """For each data set: the highest interior maximum (-inf if none), and the boundary's value."""
    return judge("heckman", X, Z, D, y)[:2]
