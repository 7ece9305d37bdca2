"""Ratios of concave and convex functions, lifted to ratios of affine maps on a cone program.

`lift` states such a problem, and `homogeneous` makes a set with no end compact. `levels` solves one
ratio or the least of several. `sums` runs the ascents of `benson`, or the tree with `relaxation`,
`envelopes` and `incumbent`; both add rows to the program of `joint`. `attainment` tells an optimum
from a supremum.
"""
