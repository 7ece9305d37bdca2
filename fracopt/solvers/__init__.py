"""Solvers: functions of an objective and an oracle."""
