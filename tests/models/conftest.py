import numpy as np
import pandas as pd
import pytest

import automl


@pytest.fixture
def customers():
    """Features, and a target that follows from `age` and `city`."""
    generator = np.random.default_rng(0)
    age, city = generator.integers(18, 80, 120), generator.choice(["Oslo", "Rome", "Lima"], 120)
    features = pd.DataFrame({"age": age, "city": city, "spend": generator.normal(size=120)})
    return features, pd.Series(np.where(age + 20 * (city == "Rome") > 55, "left", "stayed"))


@pytest.fixture
def saved(customers, tmp_path):
    """The folder of a saved classifier."""
    automl.Classifier("ridge").fit(*customers).save(tmp_path / "run")
    return tmp_path / "run"
