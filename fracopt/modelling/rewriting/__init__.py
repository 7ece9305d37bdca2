"""Exact rewritings of a cvxpy problem, which bring it into a class that has a proof.

`real` splits complex numbers, for every method. `forms` tries the others on a problem that the
reader of ratios refuses. They recognize structure by the coefficients that `coefficients` finds,
so they do not depend on how it is spelled.
"""
