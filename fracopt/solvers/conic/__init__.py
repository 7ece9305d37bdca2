"""Ratios of concave and convex functions, as ratios of affine maps on a cone program.

- `problem` states such a `RatioProgram`. `terms` and `assembly` build one, for the cvxpy reader or
  from `matrices`. `homogeneous` makes an unbounded one compact.
- `single` solves a convex program or one ratio at once. If that proves too little, and for the
  least of several ratios, `levels` takes Dinkelbach's steps.
- `sums` runs the ascents of `benson`, or the tree with `relaxation` and `envelopes`. Both add rows
  to the program of `joint`.
- `driver` runs around each of these methods. It uses `unbounded` to find an objective with no
  limit, and `attainment` to tell an optimum from a supremum.
"""
