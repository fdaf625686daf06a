"""Setting up the compiled boosting loop, and running it in batches of rounds."""

import math
import time
from dataclasses import dataclass

import numpy as np

import automl
from automl_algorithms.trees.dataset import Dataset
from automl_algorithms.trees.engine import objective as losses
from automl_algorithms.trees.engine.boosting import Boosting, boost
from automl_algorithms.trees.engine.forest import SET_BYTES
from automl_algorithms.trees.engine.gradient_tree import MIXTURE, NEWTON, Settings, TreeJob
from automl_algorithms.trees.engine.growing import MOST_WAITING, SHARED_SPLITS
from automl_algorithms.trees.engine.histogram import LOOK_AHEAD
from automl_algorithms.trees.engine.nodes import DEPTH_WISE, SYMMETRIC, Range, Sapling, Worker
from automl_algorithms.trees.engine.objective import Objective
from automl_algorithms.trees.engine.splitting import Node, Rules
from automl_algorithms.trees.native.structs import aligned
from automl_algorithms.trees.native.team import Team
from automl_algorithms.trees.sources import n_blocks
from automl_algorithms.trees.storage import zeros
from automl_algorithms.trees.trees import Trees, empty_forest

_SECONDS_A_BATCH = 0.1
#: A cautious guess, for the size of the first batch.
_SECONDS_A_CELL = 2e-9
_CELLS_WORTH_THREADS = 30_000
_COST_OF_SHARING = 10
_ROWS_WORTH_A_SHARD = 1024
_MOST_ROWS_FOR_A_TREE_EACH = 1 << 19
_MOST_ROWS_WITHOUT_DITHER = 1 << 16
_SPLITS_A_BATCH = 1 << 18


@dataclass(frozen=True)
class Recipe:
    """How each tree is made. Penalties are in the user's units, and 0 lifts a limit."""

    learning_rate: float
    max_depth: int = 0
    max_leaves: int = 0
    policy: int = DEPTH_WISE
    criterion: int = NEWTON
    reg_lambda: float = 0.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 0.0
    subsample: float = 1.0
    colsample_bytree: float = 1.0
    min_level_rows: float = 0.0
    #: How far chance moves the gains of a symmetric tree's splits.
    random_strength: float = 0.0
    #: The most that a leaf may move log odds, before the learning rate.
    largest_step: float = 100.0
    #: Multiplies the hessian of the softmax loss.
    softmax_curvature: float = 1.0


def _objective(data: Dataset, recipe: Recipe, n_classes: int) -> Objective:
    stride, n_outputs = data.bins.stride, n_classes if n_classes > 2 else 1
    loss = losses.SOFTMAX if n_classes > 2 else losses.LOGISTIC if n_classes else losses.SQUARED
    on_disk = data.on_disk and n_outputs > 1
    scores = zeros((n_outputs, stride), np.float32, on_disk)
    objective = Objective(
        loss=loss,
        n_outputs=n_outputs,
        curvature=recipe.softmax_curvature if n_classes > 2 else 1.0,
        targets=data.targets,
        dither=0.99 * (data.bins.n_rows > _MOST_ROWS_WITHOUT_DITHER),
        scores=scores,
        means=zeros(scores.shape, np.float32, on_disk) if n_classes else scores,
        stride=stride,
        block_sums=np.empty((n_blocks(stride), 1 + 2 * n_outputs), np.float32),
    )
    if data.weights is not None:
        objective.weighted, objective.weights = True, data.weights
        is_small = data.weight_of(data.train_rows) <= _MOST_ROWS_WITHOUT_DITHER
        objective.repeats = is_small and not (data.weights[data.train_rows] % 1).any()
    return objective


def _settings(data: Dataset, recipe: Recipe, n_classes: int) -> Settings:
    per_weight = 1 / data.weight_scale
    return Settings(
        criterion=recipe.criterion,
        learning_rate=recipe.learning_rate,
        largest_step=recipe.largest_step if n_classes else math.inf,
        l1=recipe.reg_alpha * per_weight / data.scale,
        l2=recipe.reg_lambda * per_weight,
        gamma=recipe.gamma * per_weight / data.scale / data.scale,
        min_child_weight=recipe.min_child_weight * per_weight,
        subsample=recipe.subsample,
        n_sampled_features=max(1, int(recipe.colsample_bytree * data.bins.n_features)),
        total_weight=data.weight_of(data.train_rows),
    )


def _sapling(data: Dataset, recipe: Recipe, team: Team, n_shards: int) -> Sapling:
    bins, n_rows = data.bins, data.bins.n_rows
    max_depth = min(recipe.max_depth or n_rows, n_rows - 1)
    most_leaves = min(2 ** min(max_depth, 31), n_rows)
    max_leaves, policy = min(recipe.max_leaves or n_rows, most_leaves), recipe.policy
    if max_leaves == most_leaves and policy != SYMMETRIC:
        policy = DEPTH_WISE  # with no leaf to compete for, the order of splits does not matter
    n_histograms = SHARED_SPLITS * team.capacity + 2 if policy == DEPTH_WISE else max_leaves
    padded_rows = bins.valid_start + LOOK_AHEAD
    return Sapling(
        bins=bins,
        team=team,
        rules=Rules(
            allowed=np.empty(bins.n_features, np.uint8),
            least_level_rows=recipe.min_level_rows,
            noise=recipe.random_strength,
        ),
        policy=policy,
        max_depth=max_depth,
        max_leaves=max_leaves,
        gradients=aligned(padded_rows, np.int64),
        rows=aligned(padded_rows, np.int32),
        spare=np.empty(padded_rows, np.int32),
        n_shards=n_shards,
        nodes=aligned(2 * max_leaves, Node.dtype),
        ranges=np.empty((2 * max_leaves, n_shards), Range.dtype),
        sets=np.empty((2 * max_leaves, SET_BYTES), np.uint8),
        frontier=np.empty(max_leaves + 1, np.int32),
        histograms=aligned(n_histograms * bins.n_cells, np.int64),
        offers=aligned(2 * bins.n_sections + 1, Node.dtype),
    )


def _workers(saplings: list[Sapling], count: int) -> Worker:
    n_cells, workers = saplings[0].bins.n_cells, []
    n_histograms = min(saplings[0].max_depth, MOST_WAITING)
    for number in range(count):
        counted = aligned(n_cells + saplings[0].bins.n_joint_cells, np.int64, np.zeros)
        histograms = aligned(n_histograms * n_cells, np.int64)
        sapling = saplings[number % len(saplings)]
        workers.append(
            Worker(number=number, sapling=sapling, counted=counted, histograms=histograms)
        )
    return Worker.side_by_side(workers)


class Booster:
    """Boosts squared error, or log loss if `n_classes` is not 0, for up to `most_rounds`."""

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        n_classes: int,
        most_rounds: int,
        context: automl.FitContext,
    ) -> None:
        bins, self._deadline = data.bins, context.deadline
        self.objective = objective = _objective(data, recipe, n_classes)
        self.settings = _settings(data, recipe, n_classes)
        width = objective.n_outputs if recipe.criterion == MIXTURE else 1
        self.trees_per_round = objective.n_outputs // width
        self._cells = objective.n_outputs * (
            bins.n_rows * (bins.n_features + 8) + 16 * bins.n_cells
        )
        # Threads that share a tree exchange its histograms, so they need more work than others.
        least = _CELLS_WORTH_THREADS * (1 if self.trees_per_round > 1 else _COST_OF_SHARING)
        threads = context.threads if self._cells >= least else 1
        self._team = team = Team(capacity=threads)

        a_tree_each = self.trees_per_round >= threads and bins.n_rows <= _MOST_ROWS_FOR_A_TREE_EACH
        n_jobs = threads if a_tree_each else 1
        n_shards = 1 if a_tree_each else max(1, min(threads, bins.n_rows // _ROWS_WORTH_A_SHARD))
        saplings = [_sapling(data, recipe, team, n_shards) for _ in range(n_jobs)]
        workers, max_leaves = _workers(saplings, threads), saplings[0].max_leaves
        most_trees, a_round = most_rounds * self.trees_per_round, self.trees_per_round * max_leaves
        capacity = min(most_trees * max_leaves, a_round + _SPLITS_A_BATCH // width)
        self._forest = forest = empty_forest(min(most_trees, capacity), capacity, width)
        jobs = [
            TreeJob(
                settings=self.settings,
                objective=objective,
                forest=forest,
                worker=workers[number],
                mixture=np.empty(width),
                scales=np.empty(2 * width),
                leaf_sums=np.empty(n_shards * max_leaves * width, np.int64),
            )
            for number in range(n_jobs)
        ]
        self.state = Boosting(
            bins=bins,
            team=team,
            objective=objective,
            forest=forest,
            jobs=TreeJob.side_by_side(jobs),
            n_jobs=n_jobs,
            trees_per_round=self.trees_per_round,
            max_leaves=max_leaves,
            seed=context.seed % 2**63,
            train_losses=np.empty(most_rounds + 1),
            valid_losses=np.empty(most_rounds + 1),
        )

    def start_from(self, scores: np.ndarray | float) -> None:
        self.objective.scores[:] = np.reshape(scores, (-1, 1))
        self.state.evaluated = False

    def run(self, rounds: int) -> Trees:
        """Add rounds until there are this many, or an early stop, or the deadline."""
        state, parts, seconds_a_round = self.state, [], self._cells * _SECONDS_A_CELL
        while True:
            began, done = time.monotonic(), state.round
            seconds = min(_SECONDS_A_BATCH, (self._deadline - began) / 2)
            state.last_round = min(rounds, done + max(1, int(seconds / seconds_a_round)))
            self._team.run(boost, state, slow=seconds_a_round > _SECONDS_A_BATCH)
            now = time.monotonic()
            seconds_a_round = max(now - began, 1e-6) / max(state.round - done, 1)
            is_over = (
                state.round == rounds or state.stopped or now + seconds_a_round > self._deadline
            )
            if is_over or state.round < state.last_round:
                parts.append(Trees.drain(self._forest, self._forest.n_trees))
                state.first_new_tree = 0
            if is_over:
                return Trees.join(parts)
