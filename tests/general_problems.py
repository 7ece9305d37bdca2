"""Nonconvex problems from the test collections and textbooks, each with its known optimum."""

import math

import cvxpy as cp
import numpy as np

PROBLEMS = {}


def known(optimum):
    def register(build):
        PROBLEMS[build.__name__] = build, optimum
        return build

    return register


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def box(lower, upper, **attributes):
    bounds = [np.array(lower, float), np.array(upper, float)]
    return cp.Variable(len(lower), bounds=bounds, **attributes)


@known(-math.sqrt(3))
def hs7():
    a, b = cp.Variable(2)
    return least(cp.log(1 + a**2) - b, (1 + a**2) ** 2 + b**2 == 4)


@known(-3456)
def hs37():
    x = box([0] * 3, [42] * 3)
    return least(-cp.prod(x), np.array([1, 2, 2]) @ x <= 72)


@known(-26272.51448)
def hs62():
    a, b, c = x = box([0] * 3, [1] * 3)
    first = 255 * cp.log((a + b + c + 0.03) / (0.09 * a + b + c + 0.03))
    second = 280 * cp.log((b + c + 0.03) / (0.07 * b + c + 0.03))
    third = 290 * cp.log((c + 0.03) / (0.13 * c + 0.03))
    return least(-32.174 * (first + second + third), cp.sum(x) == 1)


@known(17.0140173)
def hs71():
    x = box([1] * 4, [5] * 4)
    return least(x[0] * x[3] * cp.sum(x[:3]) + x[2], cp.prod(x) >= 25, cp.sum_squares(x) == 40)


@known(3.9511634396)
def hs104():
    a, b, c, d, e, f, g, h = box([0.1] * 8, [10] * 8)
    return least(
        0.4 * (a / g) ** 0.67 + 0.4 * (b / h) ** 0.67 + 10 - a - b,
        0.0588 * e * g + 0.1 * a <= 1,
        0.0588 * f * h + 0.1 * a + 0.1 * b <= 1,
        4 * c / e + 2 / (c**0.71 * e) + 0.0588 * g / c**1.3 <= 1,
        4 * d / f + 2 / (d**0.71 * f) + 0.0588 * h / d**1.3 <= 1,
    )


@known(7049.248021)
def heat_exchanger():
    a, b, c, d, e, f, g, h = box([100, 1e3, 1e3] + [10] * 5, [1e4] * 3 + [1e3] * 5)
    return least(
        a + b + c,
        0.0025 * (d + f) <= 1,
        0.0025 * (e + g - d) <= 1,
        0.01 * (h - e) <= 1,
        833.33252 * d / (a * f) + 100 / f - 83333.333 / (a * f) <= 1,
        1250 * (e - d) / (b * g) + d / g <= 1,
        (1250000 - 2500 * e) / (c * h) + e / h <= 1,
    )


@known(-47.76109086)
def chemical_equilibrium():
    energies = [
        -6.089,
        -17.164,
        -34.054,
        -5.914,
        -24.721,
        -14.986,
        -24.1,
        -10.708,
        -26.662,
        -22.179,
    ]
    atoms = np.array([list(map(int, row)) for row in ("1220010001", "0001211000", "0010001121")])
    x = cp.Variable(10)
    return least(
        x @ (np.array(energies) + cp.log(x / cp.sum(x))), atoms @ x == [2, 1, 1], x >= 1e-6
    )


@known(1.7248523)
def welded_beam():
    weld, length, height, width = box([0.125, 0.1, 0.1, 0.1], [2, 10, 10, 2])
    direct, arm = 6000 / (math.sqrt(2) * weld * length), (weld + height) ** 2 / 4
    radius = cp.sqrt(length**2 / 4 + arm)
    polar = 2 * math.sqrt(2) * weld * length * (length**2 / 12 + arm)
    twist = 6000 * (14 + length / 2) * radius / polar
    buckling = 4.013 * 30e6 * height * width**3 / 6 / 196 * (1 - height / 28 * math.sqrt(30 / 48))
    return least(
        1.10471 * weld**2 * length + 0.04811 * height * width * (14 + length),
        cp.sqrt(direct**2 + direct * twist * length / radius + twist**2) / 13600 <= 1,
        504000 / (width * height**2) / 30000 <= 1,
        2.1952 / (height**3 * width) <= 0.25,
        buckling / 6000 >= 1,
        weld <= width,
    )


@known(6059.714335)
def pressure_vessel():
    shell, head = box([1, 1], [99, 99], integer=True) / 16
    radius, length = box([10, 10], [200, 200])
    walls = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    return least(
        walls + 3.1661 * shell**2 * length + 19.84 * shell**2 * radius,
        shell >= 0.0193 * radius,
        head >= 0.00954 * radius,
        math.pi * radius**2 * (length + 4 / 3 * radius) / 1296000 >= 1,
    )


@known(-400)
def haverly_pooling():
    (a, b), pooled, direct = (cp.Variable(2, nonneg=True) for _ in range(3))
    sulfur, sold = (3 * a + b) / (a + b), pooled + direct
    return least(
        6 * a + 16 * b + 10 * cp.sum(direct) - np.array([9, 15]) @ sold,
        a + b == cp.sum(pooled),
        sulfur * pooled + 2 * direct <= cp.multiply([2.5, 1.5], sold),
        sold <= [100, 200],
    )


@known(7.667180069)
def process_synthesis():
    (a, b), y = cp.Variable(2, nonneg=True), cp.Variable(3, boolean=True)
    return least(
        2 * a + 3 * b + np.array([1.5, 2, -0.5]) @ y,
        a**2 + y[0] == 1.25,
        b**1.5 + 1.5 * y[1] == 3,
        a + y[0] <= 1.6,
        1.333 * b + y[1] <= 3,
        y[2] <= y[0] + y[1],
    )


@known(3.0748599e-4)
def kowalik_osborne():
    rates = np.array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
    u = 1 / np.array([0.25, 0.5, 1, 2, 4, 6, 8, 10, 12, 14, 16])
    a, b, c, d = box([0] * 4, [0.42] * 4)
    return least(cp.sum_squares(rates - a * (u**2 + b * u) / (u**2 + c * u + d)))
