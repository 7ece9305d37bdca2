"""Ratios of concave and convex functions, as ratios of affine maps on a cone program.

`problem` states such a `RatioProgram`. `terms` and `assembly` build one, for the cvxpy reader or
from `matrices`, and `homogeneous` makes an unbounded one compact. `levels` solves one ratio or the
least of several. `sums` runs the ascents of `benson`, or the tree with `relaxation` and
`envelopes`; both add rows to the program of `joint`. `attainment` tells an optimum from a supremum.
"""
