"""Data and independent scores for the classification tests."""

import numpy as np
from sklearn.metrics import confusion_matrix, f1_score

import fracopt as fo

PRIORS = [70, 20, 7, 3]


def sample(n_samples=3000, seed=0, priors=PRIORS, **options):
    return fo.datasets.make_probabilities(n_samples, priors=priors, random_state=seed, **options)


def class_weighted(y, proba):
    """What the model would say had it been trained with balanced class weights."""
    weighted = proba / np.bincount(y)
    return weighted / weighted.sum(axis=1, keepdims=True)


def macro_f(y, predicted, **options):
    return f1_score(y, predicted, average="macro", zero_division=0, **options)


def expected_confusion(mixture, y, proba):
    """The confusion matrix of a randomized classifier, from its rules' own predictions."""
    decisions = getattr(mixture, "decisions", None) or mixture.witnesses
    each = [confusion_matrix(y, d.predict(proba), normalize="all") for d in decisions]
    return np.tensordot(mixture.weights, each, axes=1)


def macro_f_of(confusion):
    return np.mean(2 * confusion.diagonal() / (confusion.sum(axis=0) + confusion.sum(axis=1)))
