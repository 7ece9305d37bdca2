"""Seeded random cvxpy models, and a judge of answers that uses NumPy alone.

A model is source text (`model`), written by `forms` from the pieces in `terms`. cvxpy runs that
text to build a problem, and `arithmetic` runs the same text on arrays of points. `grid` searches
those points, and `judge` compares what it finds with what `fracopt.solve` claims.
"""
