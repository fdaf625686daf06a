"""Learners of smooth functions, which make other mistakes than trees do."""

import automl
from automl_algorithms.assembly import built_in, lazy
from automl_algorithms.smooth import catalogue


@automl.hookimpl
def automl_algorithms() -> list[automl.Algorithm]:
    return [
        built_in(
            "neural_net",
            lazy("smooth.network.fitting", "fit"),
            catalogue.NETWORK_DEFAULTS,
            catalogue.RULES,
            space=catalogue.network_space,
            description="A small fully connected network, trained by AdamW",
            restore=lazy("smooth.network.model", "restore"),
            warm_up=lazy("smooth.warming", "warm_up_network"),
            promise=6,
            refine=catalogue.train_longer,
        ),
        built_in(
            "gaussian_process",
            lazy("smooth.process.fitting", "fit"),
            catalogue.PROCESS_DEFAULTS,
            catalogue.RULES,
            space=catalogue.process_space,
            description="Weighs the nearby rows, and learns which directions count as near",
            restore=lazy("smooth.process.model", "restore"),
            warm_up=lazy("smooth.warming", "warm_up_process"),
            promise=4,
            refine=catalogue.solve_larger_cells,
        ),
    ]
