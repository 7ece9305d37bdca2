"""The tolerances on which sets, solvers and the final judgement of a point must agree."""

#: A returned point misses no row by more than this share of the row's terms at that point.
FEASIBILITY = 1e-9
#: float64 cannot resolve a gap below this share of the value, whatever `tol` asks.
RESOLUTION = 1e-14
#: A known point may beat a bound by this share of the terms' size before the bound is called
#: wrong. It leaves room for the tolerances of conic and integer solvers.
CONTRADICTION = 1e-6
#: How far x0 may lie outside a set, relative to its size: a typical solver's tolerance.
START_VIOLATION = 1e-7
