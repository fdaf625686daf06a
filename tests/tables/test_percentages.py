import json

import numpy as np
import pandas as pd
import pytest

from automl import InputError
from automl.tables.schema import Schema
from automl.tables.streaming import read_batches


def learnt(*cells):
    schema = Schema.infer_all(pd.DataFrame({"off": cells, "x": 1.5}))
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


@pytest.mark.parametrize(
    ("cells", "fractions"),
    [
        ([5.0, 25.0, 0.0, 40.0, np.nan], [0.05, 0.25, 0, 0.4, np.nan]),
        ([0.05, 0.25, 0.4], [0.05, 0.25, 0.4]),
        (["0.01%", "900%", "10", "0.1"], [0.0001, 9, 0.1, 0.1]),
    ],
)
def test_the_learnt_sizes_settle_a_bare_number_alone_or_in_a_batch(cells, fractions, save):
    schema, frame = learnt("0%", "5%", "25%"), pd.DataFrame({"off": cells, "x": 1.5})
    for rows in (slice(None), *(slice(row, row + 1) for row in range(len(cells)))):
        (from_file,) = read_batches(save(frame[rows].to_csv(index=False)), schema)
        for batch in (frame[rows], from_file):
            np.testing.assert_allclose(schema.apply(batch).column(0), fractions[rows])


@pytest.mark.parametrize(("cells", "bare"), [(("0.2%", "80%"), 0.5), (("5%", "0.25"), 5)])
def test_a_bare_number_that_may_be_either_stops(cells, bare, save):
    with pytest.raises(InputError, match=rf"Line 3, column 'off'.* {bare}% or .*% sign"):
        list(read_batches(save(f"off,x\n0,1\n{bare},1\n"), learnt(*cells)))
