"""`Model.details` as reports take them."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from automl.models.packing import to_json

_LINEAR_IN_THE_TARGET = ("coef", "coef_path", "intercept")


def details_in_user_units(
    details: Mapping[str, Any], offset: float, scale: float
) -> dict[str, Any]:
    """JSON values, with coefficients as they would be had the target not been standardised."""
    scaled = {n: np.multiply(details[n], scale) for n in _LINEAR_IN_THE_TARGET if n in details}
    if "intercept" in scaled:
        scaled["intercept"] = scaled["intercept"] + offset
    return json.loads(to_json({**details, **scaled}))
