"""Time `solve` in a loop, beside the same ratio transformed by hand and solved again.

Times are processor times. The peer has its own Parameters, so cvxpy compiles it only once.
"""

import argparse

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog

import fracopt as fo
from benchmarks.common import cpu_timed, print_machine, print_table
from fracopt.core.arrays import Array

Row = tuple[str, float, float, float, str, str]

FACTORS = 10
#: The most weight of one asset, and the most by which all weights may change in a month.
CAP, TURNOVER = 0.1, 0.2
#: The least weight of an input or an output in the efficiency study.
FLOOR = 1e-6


class Portfolio:
    """The best Sharpe ratio under a factor model: as a ratio, and in Schaible's transform."""

    def __init__(self, assets: int, rng: np.random.Generator, *, turnover: bool) -> None:
        loadings = rng.normal(0, 0.03, (FACTORS, assets))
        own_risk = rng.uniform(0.03, 0.1, assets)
        self.returns, self.held = cp.Parameter(assets), cp.Parameter(assets)
        self.weights, y, scale = cp.Variable(assets), cp.Variable(assets), cp.Variable(nonneg=True)

        def risk(x: cp.Variable) -> cp.Expression:
            return cp.norm(cp.hstack([loadings @ x, cp.multiply(own_risk, x)]))

        def rules(x: cp.Variable, total: cp.Variable | float) -> list[cp.Constraint]:
            trades = [cp.norm1(x - total * self.held) <= TURNOVER * total] if turnover else []
            return [x >= 0, x <= CAP * total, cp.sum(x) == total, *trades]

        sharpe = self.returns @ self.weights / risk(self.weights)
        self.ratio = cp.Problem(cp.Maximize(sharpe), rules(self.weights, 1.0))
        self.by_hand = cp.Problem(cp.Maximize(self.returns @ y), [risk(y) <= 1, *rules(y, scale)])
        self.held.value = np.full(assets, 1 / assets)

    def solve(self, returns: Array) -> tuple[float, float, float, bool]:
        """Return both times, the relative difference of the values, and whether ours is proven."""
        self.returns.value = returns
        result, ours = cpu_timed(lambda: fo.solve(self.ratio))
        value, theirs = cpu_timed(lambda: self.by_hand.solve(solver=cp.CLARABEL))
        self.held.value = self.weights.value
        return ours, theirs, abs(result.value / value - 1), result.status is fo.Status.OPTIMAL


def summary(name: str, runs: list[tuple[float, float, float, bool]]) -> Row:
    ours, theirs, differences, proven = np.array(runs).T
    counts = f"{proven.sum():.0f} of {len(runs)}"
    milliseconds = 1e3 * ours.mean(), 1e3 * theirs.mean()
    return name, *milliseconds, ours.sum() / theirs.sum(), counts, f"{differences.max():.0e}"


def sharpe_ratios(assets: int, repeats: int, rng: np.random.Generator) -> list[Row]:
    portfolios = [Portfolio(assets, rng, turnover=False) for _ in range(3)]
    first = [each.solve(rng.normal(0.005, 0.01, assets)) for each in portfolios]
    again = [portfolios[0].solve(rng.normal(0.005, 0.01, assets)) for _ in range(repeats)]
    name = f"Sharpe ratio, {assets} assets"
    return [summary(f"{name}, first solve", first), summary(f"{name}, again", again)]


def backtest(assets: int, months: int, rng: np.random.Generator) -> Row:
    portfolio, returns = Portfolio(assets, rng, turnover=True), rng.normal(0.005, 0.01, assets)
    runs = []
    for _ in range(months):
        returns = 0.9 * returns + 0.1 * rng.normal(0.005, 0.04, assets)
        runs.append(portfolio.solve(returns))
    return summary(f"backtest, {assets} assets", runs)


def efficiency_study(units: int, rng: np.random.Generator) -> Row:
    """Score every unit by data envelopment analysis. The peer is a loop over `linprog`."""
    inputs = rng.uniform(10, 100, (units, 3))
    outputs = inputs @ rng.uniform(0.2, 1, (3, 2)) * rng.uniform(0.4, 1, (units, 2))
    u, v, made, used = cp.Variable(2), cp.Variable(3), cp.Parameter(2), cp.Parameter(3)
    rules = [(outputs @ u) / (inputs @ v) <= 1, u >= FLOOR, v >= FLOOR]
    problem = cp.Problem(cp.Maximize((made @ u) / (used @ v)), rules)
    rows = np.hstack([outputs, -inputs]), np.zeros(units)

    def by_linprog() -> float:
        costs, normal = np.append(-made.value, np.zeros(3)), np.append(np.zeros(2), used.value)
        return -float(linprog(costs, *rows, normal[None], [1], bounds=(0, None)).fun)

    runs = []
    for made.value, used.value in zip(outputs, inputs, strict=True):
        result, ours = cpu_timed(lambda: fo.solve(problem))
        value, theirs = cpu_timed(by_linprog)
        proven = result.status is fo.Status.OPTIMAL
        runs.append((ours, theirs, abs(result.value / value - 1), proven))
    return summary(f"efficiency study, {units} units", runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assets", type=int, nargs="+", default=[200, 500])
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--months", type=int, default=120)
    parser.add_argument("--units", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print_machine()
    sharpe_ratios(20, 1, rng)  # loads both solvers' code
    rows = [row for n in arguments.assets for row in sharpe_ratios(n, arguments.repeats, rng)]
    rows += [backtest(assets, arguments.months, rng) for assets in arguments.assets]
    rows.append(efficiency_study(arguments.units, rng))
    print_table(["each solve of", "ms", "ms by hand", "ratio", "proven", "values differ by"], rows)


if __name__ == "__main__":
    main()
