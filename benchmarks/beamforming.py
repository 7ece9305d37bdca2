"""Downlink beamforming through `fo.solve`, beside the field's own algorithms in plain NumPy.

The sum rate is set beside WMMSE from matched filters, and the least SINR beside the fixed point of
uplink-downlink duality. Times are warm processor seconds. Ours include reading the cvxpy model.
"""

import argparse
from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np

import fracopt as fo
from benchmarks.common import cpu_timed, print_machine, print_table
from tests.beamforming import balanced_sinr, channels, wmmse

#: Users, antennas, and the total power at unit noise.
CASES = (2, 2, 10), (4, 8, 10), (4, 8, 1000), (6, 4, 10), (8, 16, 10)


def downlink(H: np.ndarray, power: float, utility: Callable[..., cp.Expression]) -> cp.Problem:
    W = cp.Variable(H.shape[::-1], complex=True)
    heard = cp.abs(H @ W) ** 2
    sinr = cp.diag(heard) / (cp.sum(heard, axis=1) - cp.diag(heard) + 1)
    return cp.Problem(cp.Maximize(utility(sinr)), [cp.sum_squares(W) <= power])


def sum_rate(sinr: cp.Expression) -> cp.Expression:
    return cp.sum(cp.log1p(sinr))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=3, help="of the channels, for each case")
    draws = parser.parse_args().draws
    print_machine()
    for utility, peer in (sum_rate, wmmse), (cp.min, balanced_sinr):
        fo.solve(downlink(channels(2, 2, 0), 1, utility))  # loads the solvers
        rows = []
        for users, antennas, power in CASES:
            runs = []
            for H in (channels(users, antennas, seed) for seed in range(draws)):
                result, ours = cpu_timed(partial(fo.solve, downlink(H, power, utility)))
                value, theirs = cpu_timed(partial(peer, H, power))
                runs.append(
                    [result.value / value, result.status is fo.Status.OPTIMAL, ours, theirs]
                )
            ratios, proven, *seconds = np.transpose(runs)
            values = f"{ratios.min():.6f} to {ratios.max():.6f}"
            rows.append([users, antennas, power, values, int(sum(proven)), *np.median(seconds, 1)])
        header = ["users", "antennas", "power", "our value over the peer's", f"proven of {draws}"]
        print_table([*header, "fracopt, median s", f"{peer.__name__}, median s"], rows)


if __name__ == "__main__":
    main()
