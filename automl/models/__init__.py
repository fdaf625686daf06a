"""Fitted models: saving, loading and predicting."""
