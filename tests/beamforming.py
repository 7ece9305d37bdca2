"""The field's own algorithms for downlink beamforming, in plain NumPy, as references."""

import numpy as np


def channels(users: int, antennas: int, seed: int) -> np.ndarray:
    """Draw Rayleigh fading, with a row for each user."""
    real, imaginary = np.random.default_rng(seed).standard_normal((2, users, antennas))
    return (real + 1j * imaginary) / np.sqrt(2)


def wmmse(H: np.ndarray, power: float, weights: np.ndarray | float = 1.0) -> float:
    """Return the weighted sum rate, in nats, at which WMMSE stops gaining."""
    W, before = H.conj().T * np.sqrt(power) / np.linalg.norm(H), -np.inf
    while True:
        heard = H @ W
        signal, total = np.diag(heard), np.sum(np.abs(heard) ** 2, axis=1) + 1
        precision = total / (total - np.abs(signal) ** 2)
        rate = float(np.sum(weights * np.log(precision)))
        if rate - before <= 1e-10 * rate:
            return rate
        before, receiver, price = rate, signal / total, weights * precision
        sizes, axes = np.linalg.eigh(H.conj().T * (price * np.abs(receiver) ** 2) @ H)
        pulls = axes.conj().T @ (H.conj().T * (price * receiver))
        masses = np.sum(np.abs(pulls) ** 2, axis=1)
        # The power falls convexly in the multiplier, so Newton's steps from below do not overshoot.
        multiplier = max(np.max(np.sqrt(masses / power) - sizes), 1e-12 * sizes[-1])
        while (excess := masses @ (sizes + multiplier) ** -2.0 - power) > 1e-13 * power:
            multiplier += excess / (2 * masses @ (sizes + multiplier) ** -3.0)
        W = axes @ (pulls / (sizes + multiplier)[:, None])


def balanced_sinr(H: np.ndarray, power: float) -> float:
    """Return the greatest least SINR, which is that of an uplink with the same total power."""
    powers = np.full(len(H), power / len(H))
    while True:
        covariance = np.eye(H.shape[1]) + H.conj().T * powers @ H
        shares = powers * np.diag(H @ np.linalg.solve(covariance, H.conj().T)).real
        sinrs = shares / (1 - shares)
        if np.ptp(sinrs) <= 1e-10 * sinrs.min():
            return float(sinrs.min())
        powers = powers / np.sqrt(sinrs)
        powers *= power / powers.sum()
