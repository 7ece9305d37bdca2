"""Certificates that `fracopt.checker` verifies. docs/exact.md gives the method and format."""
