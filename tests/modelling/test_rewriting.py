"""Each rewriting in several spellings, and near misses at which it must not prove a wrong value."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import linalg, optimize

import fracopt as fo
from tests.beamforming import balanced_sinr, channels, wmmse

H = channels(3, 3, seed=1)
rng = np.random.default_rng(0)


def most(objective, *constraints):
    return cp.Problem(cp.Maximize(objective), list(constraints))


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def assert_proven(problem, expected, rel=2e-6, **options):
    result = fo.solve(problem, **options)
    assert result.status is fo.Status.OPTIMAL
    assert "SCIP" not in result.message
    assert result.value == pytest.approx(expected, rel=rel, abs=1e-6)
    sign = 1 if result.sense == "max" else -1
    assert sign * (result.bound - expected) >= -1e-8 * abs(expected)
    return result


def assert_local(problem, expected):
    result = fo.solve(problem, n_starts=6)
    assert result.solver == "nonlinear_programming"
    assert result.value == pytest.approx(expected, rel=1e-5)


def looped(H, W, noise=1.0, power=lambda z: cp.abs(z) ** 2):
    heard = [[power(h @ W[:, j]) for j in range(len(H))] for h in H]
    return cp.hstack([r[k] / (sum(r[:k] + r[k + 1 :]) + noise) for k, r in enumerate(heard)])


def vectorized(H, W, noise=1.0):
    heard = cp.square(cp.abs(H @ W))
    return cp.diag(heard) / (cp.sum(heard, axis=1) - cp.diag(heard) + noise)


def by_forms(H, W):
    def heard(k, j):
        return cp.quad_form(W[:, j], np.outer(H[k].conj(), H[k]))

    users = range(len(H))
    return cp.hstack([heard(k, k) / (1 + sum(heard(k, j) for j in users if j != k)) for k in users])


SINRS = {
    "looped": looped,
    "vectorized": vectorized,
    "forms": by_forms,
    "parts": lambda H, W: looped(H, W, power=lambda z: cp.real(z) ** 2 + cp.imag(z) ** 2),
    "conjugate": lambda H, W: looped(H, W, power=lambda z: cp.real(z * cp.conj(z))),
    "path loss": lambda H, W: vectorized(1e-7 * H, W, noise=1e-14),
}


def beams(H):
    return cp.Variable(H.shape[::-1], complex=True)


class TestSinr:
    @pytest.mark.parametrize("name", SINRS)
    def test_the_least_is_proven(self, name):
        W = beams(H)
        problem = most(cp.min(SINRS[name](H, W)), cp.norm(W, "fro") <= 3)
        assert_proven(problem, balanced_sinr(H, 9))

    def test_a_start_may_have_any_phase(self):
        W = beams(H)
        problem = most(cp.min(cp.log1p(vectorized(H, W))), cp.sum_squares(W) <= 9)
        assert_proven(problem, np.log1p(balanced_sinr(H, 9)), x0=0.1j * H.T)

    def test_real_beams_need_no_cases(self):
        W = cp.Variable((3, 3))
        problem = most(cp.min(vectorized(H.real, W)), cp.sum_squares(W) <= 9)
        assert assert_proven(problem, balanced_sinr(H.real, 9)).solver == "generalized_dinkelbach"

    @pytest.mark.parametrize("spelling", ["ratio", "multiplied out", "amplitudes"])
    def test_the_least_power_for_floors(self, spelling):
        W, floor = beams(H), balanced_sinr(H, 9)
        signal, rest = cp.abs(cp.diag(H @ W)), cp.multiply(1 - np.eye(3), H @ W)
        floors = {
            "ratio": vectorized(H, W) >= floor,
            "multiplied out": signal**2 >= floor * (cp.sum_squares(rest, axis=1) + 1),
            "amplitudes": signal
            >= floor**0.5 * cp.norm(cp.hstack([rest, np.ones((3, 1))]), axis=1),
        }[spelling]
        assert_proven(least(cp.sum_squares(W), floors), 9)
        if spelling == "ratio":
            slope = 2e-3 / (balanced_sinr(H, 9 + 1e-3) - balanced_sinr(H, 9 - 1e-3))
            assert floors.dual_value.sum() == pytest.approx(slope, rel=1e-3)
        else:
            assert floors.dual_value is None

    @pytest.mark.parametrize(
        ("miss", "expected"),
        [
            (lambda w: cp.imag(w) == 1e-3 * cp.real(w) + 0.5, 1 / 2),
            (lambda w: 1e-9 * cp.real(w) == 0, 1 / 2),
            (lambda w: cp.abs(w - 0.5j) <= 0.5, 1 / 2),
            (lambda w: cp.real(w) ** 2 + 0.1 * cp.imag(w) ** 2 <= 0.1, 1 / 2),
            (lambda w: cp.real(w) <= -0.5, 1 / 2),
        ],
    )
    def test_a_phase_that_matters_is_left_free(self, miss, expected):
        w, v = cp.Variable(complex=True), cp.Variable(complex=True)
        sinrs = cp.hstack([cp.abs(each) ** 2 / (1 + cp.abs(each) ** 2) for each in (w, v)])
        assert_local(most(cp.min(sinrs), cp.abs(w) <= 1, cp.abs(v) <= 1, miss(w)), expected)

    def test_two_listeners_of_one_beam_are_not_both_made_real(self):
        w = cp.Variable(2, complex=True)
        gains = cp.abs(np.array([[1, 0], [1j, 0.1]]) @ w) ** 2 / (1 + cp.sum_squares(w))
        assert_local(most(cp.min(gains), cp.norm(w) <= 1), 1 / 2)


class TestSumRate:
    @pytest.mark.parametrize("name", ["looped", "vectorized", "path loss"])
    def test_it_reaches_the_value_of_wmmse(self, name):
        W, weights = beams(H), np.array([1.0, 2.0, 0.5])
        rate = weights @ cp.log(1 + SINRS[name](H, W)) / np.log(2)
        budget = cp.norm(W, "fro") <= 3
        result = fo.solve(most(rate, budget), n_starts=1)
        assert (result.solver, result.status) == ("quadratic_transform", fo.Status.STATIONARY)
        assert result.value == pytest.approx(wmmse(H, 9, weights) / np.log(2), rel=1e-6)
        slope = (wmmse(H, 3.01**2, weights) - wmmse(H, 2.99**2, weights)) / 0.02 / np.log(2)
        assert budget.dual_value == pytest.approx(slope, rel=1e-3)

    def test_two_users_are_proven(self):
        """By duality, the best sum rate is that of an uplink with linear receivers."""
        G, W = H[:2, :2], beams(H[:2, :2])

        def uplink(p):
            powers = p, 10 - p
            rest = [np.eye(2) + powers[1 - k] * np.outer(G[1 - k].conj(), G[1 - k]) for k in (0, 1)]
            gains = [(G[k] @ np.linalg.solve(rest[k], G[k].conj())).real for k in (0, 1)]
            return np.log1p(np.multiply(powers, gains)).sum()

        problem = most(cp.sum(cp.log1p(looped(G, W))), cp.sum_squares(W) <= 10)
        expected = max(map(uplink, np.linspace(0, 10, 501)))
        assert_proven(problem, expected, rel=1e-4, certify=True, rtol=1e-3)

    def test_other_budgets_go_to_the_general_method(self):
        W = beams(H[:1])
        problem = most(cp.log1p(cp.sum(looped(H[:1], W, noise=1 + 0.5 * cp.abs(W[0, 0]) ** 2))))
        shifted = most(problem.objective.expr, cp.sum_squares(W - 1) <= 1)
        assert fo.solve(shifted, n_starts=1).solver == "nonlinear_programming"


class TestQuadratics:
    A, b = rng.standard_normal((8, 3)), rng.standard_normal(8)
    top, bottom = np.array([[1.0, 2, 0], [2, -1, 1], [0, 1, 3]]), A.T @ A

    def test_a_rayleigh_quotient_at_any_scale(self):
        x, (lowest, _, highest) = cp.Variable(3), linalg.eigvalsh(self.top, self.bottom)
        ratio = cp.quad_form(x, self.top) / cp.sum_squares(self.A @ x)
        assert assert_proven(least(ratio), lowest).solver == "eigenvalue"
        assert_proven(most(cp.log(ratio), cp.sum_squares(x) == 4), np.log(highest))
        assert_proven(most(x @ self.top @ x / (x @ self.bottom @ x), cp.sum(x) == 1), highest)

    def test_a_complex_quotient_with_a_null(self):
        w, basis = cp.Variable(3, complex=True), linalg.null_space(H[:1])
        problem = most(cp.norm(H[1:] @ w) / cp.norm(w), H[0] @ w == 0, cp.norm(w) <= 0.1)
        assert_proven(problem, linalg.norm(H[1:] @ basis, 2))

    def test_total_least_squares(self):
        x = cp.Variable(3)
        problem = least(cp.sum_squares(self.A @ x - self.b) / (1 + cp.sum_squares(x)))
        assert_proven(problem, linalg.svdvals(np.c_[self.A, self.b])[-1] ** 2)

    def test_an_eigenvector_outside_the_set_proves_nothing(self):
        x = cp.Variable(2, nonneg=True)
        ratio = cp.quad_form(x, np.array([[2.0, -1], [-1, 1]])) / cp.sum_squares(x)
        assert_local(most(ratio, cp.sum(x) == 1), 2)

    @pytest.mark.parametrize("mean", [[1, -3, 0.5], [3, -1, 0.5], [1, 2, 3], [-1, -2, -3]])
    def test_a_squared_term_takes_its_better_sign(self, mean):
        x, variances = cp.Variable(3, nonneg=True), np.array([1.0, 2.0, 4.0])
        ratio = cp.square(np.array(mean) @ x) / cp.quad_form(x, np.diag(variances))
        expected = max(np.sum(np.maximum(s * np.array(mean), 0) ** 2 / variances) for s in (1, -1))
        assert_proven(most(ratio, cp.sum(x) == 1), expected)

    def test_a_ratio_of_distances(self):
        x, near = cp.Variable(5), np.ones(5)
        assert_proven(least(cp.dist_ratio(x, near, 0 * near), x <= 0.8), 0.25)
        assert_proven(least(cp.norm(x - near) / (2 * cp.norm(x)), x <= 0.8), 0.125)

    def test_a_ratio_of_distances_above_one(self):
        x = cp.Variable(2, bounds=[-2, -1])
        result = fo.solve(least(cp.dist_ratio(x, np.ones(2), np.zeros(2))))
        assert result.value == pytest.approx(1.5)
        assert result.bound <= 1.5 + 1e-9


class TestQuotients:
    returns = 0.03 + 0.1 * rng.standard_normal((30, 4))

    @pytest.mark.parametrize("spelling", ["sums", "weights", "loop"])
    def test_omega(self, spelling):
        w, R, p = cp.Variable(4, nonneg=True), self.returns, np.full(30, 1 / 30)
        omega = {
            "sums": cp.sum(cp.pos(R @ w - 0.01)) / cp.sum(cp.neg(R @ w - 0.01)),
            "weights": p @ cp.maximum(R @ w - 0.01, 0) / cp.mean(cp.maximum(0, 0.01 - R @ w)),
            "loop": sum(cp.pos(r @ w - 0.01) for r in R)
            / sum(cp.pos(0.01 - r @ w) for r in R[::-1]),
        }[spelling]
        scaled = most(cp.sum((R - 0.01) @ w), cp.sum(cp.neg((R - 0.01) @ w)) <= 1)
        assert_proven(most(omega, cp.sum(w) == 1), 1 + scaled.solve())

    def test_two_thresholds_are_not_omega(self):
        a, R = cp.Variable(bounds=[0, 1]), self.returns
        gain = R[:, 0] * a + R[:, 1] * (1 - a)
        grid = np.outer(R[:, 0] - R[:, 1], np.linspace(0, 1, 100_001)) + R[:, [1]]
        expected = ((grid - 0.02).clip(0).sum(0) / (0.01 - grid).clip(0).sum(0)).max()
        assert_local(most(cp.sum(cp.pos(gain - 0.02)) / cp.sum(cp.neg(gain - 0.01))), expected)

    @pytest.mark.parametrize(
        "norm", [cp.norm_inf, lambda e: cp.max(cp.abs(e)), lambda e: cp.max(cp.maximum(e, -e))]
    )
    def test_a_minimax_fit(self, norm):
        """Three coefficients on four points leave errors of one size and alternating sign."""
        t, a, b = np.linspace(0, 1, 4), cp.Variable(2), cp.Variable(bounds=[-0.9, 1])

        def alternation(v):
            return (v[0] + v[1] * t) / (1 + v[2] * t) - np.exp(t) - v[3] * (-1) ** np.arange(4)

        expected = abs(optimize.fsolve(alternation, [1, 1, 0, 0], xtol=1e-12)[3])
        assert_proven(least(norm((a[0] + a[1] * t) / (1 + b * t) - np.exp(t))), expected)

    @pytest.mark.parametrize("effort", [lambda x: 2 * x, cp.sqrt])
    def test_saturating_returns_are_one_convex_program(self, effort):
        x, half, worth = cp.Variable(20, nonneg=True), 1 + rng.random(20), 1 + rng.random(20)
        u, budget = effort(x), cp.sum(x) <= 5
        expected = most(worth @ (1 - cp.multiply(half, cp.inv_pos(half + u))), budget).solve()
        dual = budget.dual_value
        result = assert_proven(most(worth @ (u / (half + u)), budget), expected - 1e-7)
        assert result.solver == "conic"
        assert budget.dual_value == pytest.approx(dual, rel=1e-3)


class TestSurrogates:
    p = cp.Variable(2, bounds=[0, 1])
    grid = np.array(np.meshgrid(*[np.linspace(0, 1, 801)] * 2)).reshape(2, -1)

    @staticmethod
    def sinrs(p):
        return 9 * p[0] / (0.1 + 0.5 * p[1]), 6 * p[1] / (0.1 + 0.1 * p[0])

    @pytest.mark.parametrize("inverted", [False, True])
    def test_a_sum_of_rates_over_power(self, inverted):
        def efficiency(p, log1p):
            return sum(map(log1p, self.sinrs(p))), p[0] + p[1] + 2

        rate, power = efficiency(self.p, cp.log1p)
        best = np.divide(*efficiency(self.grid, np.log1p)).max()
        problem = least(3 * (power / rate)) if inverted else most(rate / power / 2 - 1)
        expected = 3 / best if inverted else best / 2 - 1
        assert_proven(problem, expected, rel=1e-4, certify=True, rtol=1e-3)

    def test_a_product_of_ratios(self):
        first, second = self.sinrs(self.p)
        values = self.sinrs(self.grid)
        assert_proven(
            most(cp.prod(cp.hstack([1 + first, second]))),
            ((1 + values[0]) * values[1]).max(),
            rel=1e-4,
            certify=True,
            rtol=1e-3,
        )
        assert_proven(
            most(2 * first**2 * second),
            (2 * values[0] ** 2 * values[1]).max(),
            rel=1e-4,
            certify=True,
            rtol=1e-3,
        )

    def test_two_negative_factors_are_not_lost(self):
        x = cp.Variable(bounds=[-3, 1])
        result = fo.solve(most(x / (x + 4) * (x / (x + 5))), certify=True)
        assert result.value == pytest.approx(4.5)
        assert result.bound >= 4.5 - 1e-6
