"""Gaussian-process regression in cells of nearby rows."""
