"""Splits, metrics, and one trial of one study."""
