"""Objectives, oracles, mixtures and results: the vocabulary that every other layer shares."""
