"""Tune and rank machine-learning algorithms on tables, then ship the best model."""

from typing import TYPE_CHECKING

import lazy_loader

# The names are listed in __init__.pyi and load on first use, so `automl --help` imports no NumPy.
if not TYPE_CHECKING:
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
