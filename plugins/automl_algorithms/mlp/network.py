"""The memory of a network, as its kernels see it.

Rows pass through in blocks. Each unit holds its value for all `BLOCK` rows side by side, so a
vector's lanes are rows and no row's result depends on another's.
"""

from automl_algorithms._numba.structs import Floats, Int32s, Int64s, Struct

BLOCK = 64


class Parameters(Struct):
    """The learnt arrays of `model.MLPModel`, or the loss's gradient in each."""

    weights: Floats
    leaks: Floats
    scales: Floats
    frequencies: Floats
    projections: Floats
    embeddings: Floats


class Network(Struct):
    """A network's parameters and shape, with the activations of one block."""

    parameters: Parameters
    n_layers: int
    #: The units of the input layer and of each later one. The later ones fill whole tiles.
    sizes: Int64s
    n_members: int
    n_outputs: int
    #: A scaled row has `n_values`. The first `n_direct` are inputs as they are.
    n_values: int
    n_direct: int
    #: The block's values, and where among them the numbers to embed and the codes begin.
    values: Floats
    numbers: Floats
    codes: Floats
    #: The embeddings of numbers, and scratch memory for one number's sines and ramps.
    n_embedded: int
    embedded_numbers: Int32s
    n_frequencies: int
    n_ramps: int
    ramps: Floats
    number_size: int
    basis: Floats
    #: The embeddings of categories. A column's codes count from its start in `level_rows`.
    n_coded: int
    level_starts: Int64s
    level_rows: Int32s
    category_size: int
    #: The input layer before the members scale it.
    inputs: Floats
    #: Each layer's (units, BLOCK) in turn.
    units: Floats
    #: While training, each unit's derivative in its sum and in its leak, laid out as `units`.
    is_training: bool
    derivatives: Floats
    leak_derivatives: Floats
