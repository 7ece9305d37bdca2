"""Metrics and matrices that several of these tests use."""

import numpy as np

import fracopt as fo


def costs(n):
    """A cost matrix that is neither symmetric nor a row term plus a column term."""
    return np.random.default_rng(n).integers(1, 9, (n, n)) * (1.0 - np.eye(n))


def named(name, n, **options):
    """A catalogue metric for n classes, with a value for each parameter that it requires."""
    if "fbeta" in name:
        options = {"beta": 2.0} | options
    if "tversky" in name:
        options = {"alpha": 0.3, "beta": 0.8} | options
    if name == "cost":
        options = {"costs": costs(n)} | options
    return fo.Metric(name, **options)


def random_confusion(n, seed=0):
    """Shares with no empty cell and a heavier diagonal."""
    counts = np.random.default_rng(seed).uniform(0.2, 1, (n, n)) + np.diag(np.linspace(1, n, n))
    return counts / counts.sum()


def fbeta_matrices(n, beta=1.0):
    """The paper's A^i and B^i."""
    A, B = np.zeros((n, n, n)), np.zeros((n, n, n))
    for i in range(n):
        A[i, i, i] = 1 + beta**2
        B[i, i, :] += beta**2
        B[i, :, i] += 1
    return A, B


def divide(a, b):
    """Divide, with 0 where the denominator is 0."""
    a, b = np.broadcast_arrays(np.asarray(a, dtype=float), b)
    return np.divide(a, b, out=np.zeros(a.shape), where=b != 0)


def counts(C):
    """Each class's tp, fp, fn and tn, each summed from its own cells so that a 0 is exact."""
    off, n = C * (1 - np.eye(len(C))), len(C)
    tn = [np.delete(np.delete(C, i, axis=0), i, axis=1).sum() for i in range(n)]
    return C.diagonal(), off.sum(axis=0), off.sum(axis=1), np.array(tn)
