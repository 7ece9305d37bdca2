"""From a cvxpy problem, as its author wrote it, to the solvers.

`model` holds the user's problem. `evaluation` judges points on it, by the `conditions` of its
constraints, with values from a `tape` and allowances from `intervals`.

`reading` turns it into a `RatioProgram`. `domains` keeps the atoms' domains, `spellings` brings the
ways to write a ratio to one form, and `split` separates an expression into its ratios and an
`outer` function of them. `levels` turns a bound on that function into bounds on each ratio, by
which `constraints` multiplies ratios out. `terms` compiles the numerators and denominators,
after `stacking` those that a loop wrote.
"""
