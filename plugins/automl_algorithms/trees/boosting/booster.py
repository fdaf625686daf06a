"""The boosting loop. It stays compiled, and returns to Python only between batches of rounds.

With G and H the sums of gradients and hessians in a node, each round computes:

    g, h       = derivatives of the loss at the scores            objective.derivatives
    similarity = G^2 / (H + reg_lambda)
    gain       = left + right - parent similarity, above gamma    splitting.split_scores
    leaf       = -G / (H + reg_lambda)                            gradient_tree._set_values
    scores    += learning_rate * leaf                             _update_scores

Under absolute error and the pinball loss, a leaf is a quantile of its residuals instead.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

import automl
from automl_algorithms._numba.intrinsics import acquire
from automl_algorithms._numba.maths import splitmix
from automl_algorithms._numba.routines import entry, routine
from automl_algorithms._numba.simd import LANES
from automl_algorithms._numba.structs import Doubles, Struct, aligned
from automl_algorithms._numba.threads import ThreadTeam, parallel_for
from automl_algorithms.trees.binning.dataset import Dataset
from automl_algorithms.trees.binning.layout import CELLS_PER_VECTOR, BinnedData, zeros
from automl_algorithms.trees.binning.mapper import BLOCK, n_blocks
from automl_algorithms.trees.boosting.defaults import MULTI_OUTPUT, automatic_settings
from automl_algorithms.trees.boosting.early_stopping import max_rounds
from automl_algorithms.trees.boosting.gradient_tree import (
    NEWTON,
    PROJECTION,
    RESIDUALS,
    TreeJob,
    TreeParams,
    fit_tree,
)
from automl_algorithms.trees.forest import Forest, Trees, empty_forest
from automl_algorithms.trees.grower import (
    DEPTH_WISE,
    SYMMETRIC,
    TreeGrower,
    make_grower,
    make_workers,
)
from automl_algorithms.trees.model import TreeModel
from automl_algorithms.trees.monotone import Subtree, cell_signs
from automl_algorithms.trees.objective import (
    IDENTITY,
    LOG,
    LOGISTIC,
    MULTINOMIAL,
    PINBALL,
    SQUARED_ERROR,
    TWEEDIE,
    Loss,
    LossState,
    column_sum,
    deviance_offsets,
    evaluate_block,
    resolve_loss,
)
from automl_algorithms.trees.pacing import BatchTimer
from automl_algorithms.trees.predictor import add_leaves, add_tree
from automl_algorithms.trees.splitting import SplitParams

_MIN_WORK_FOR_THREADS = 30_000
_SHARED_TREE_COST = 10
_MIN_SHARD_ROWS = 1024
_MAX_ROWS_FOR_TREE_PER_THREAD = 1 << 19
_MAX_ROWS_WITHOUT_DITHER = 1 << 16
_LEAVES_PER_BATCH = 1 << 18
_MAX_ROUNDS = 5000
#: Under the log link, Newton's step grows as exp(distance) on one side, and would overshoot.
_MAX_LOG_STEP = 2.0
#: A vector leaf has no `min_child_weight` for each class, so a rare one's step needs a limit.
_MAX_VECTOR_STEP = 4.0
#: A pinball gradient fades within this many times the last round's mean loss, over the mean slope.
#: Otherwise splits go on sorting the signs of residuals that are already tiny.
_PINBALL_SMOOTHING, _SHARP = 0.5, 1e30


class BoostingState(Struct):
    """Everything that `boost` reads and writes."""

    bins: BinnedData
    team: ThreadTeam
    objective: LossState
    forest: Forest
    #: One job for each tree that grows at the same time.
    jobs: TreeJob
    n_jobs: int
    trees_per_round: int
    max_leaves: int
    seed: int
    round: int
    last_round: int
    #: The trees that the scores do not hold yet.
    first_new_tree: int
    #: Whether the objective's predictions and sums are up to date.
    evaluated: bool
    #: Summed losses before the first round, and after each.
    train_losses: Doubles
    valid_losses: Doubles
    #: The fields of `automl.EarlyStopping`. With a patience of 0, boosting never stops early.
    patience: int
    tolerance: float
    first_loss_share: float
    progress_round: int
    stopped: bool


@routine
def _update_scores(boosting: BoostingState, part: int, worker: int) -> None:
    """Add the new trees to one part of the training rows and one of the validation rows."""
    bins, objective, forest, job = boosting.bins, boosting.objective, boosting.forest, boosting.jobs
    for start, stop in ((0, bins.n_rows), (bins.valid_start, bins.valid_stop)):
        n_blocks, n_parts = (stop - start + BLOCK - 1) // BLOCK, boosting.team.size
        for block in range(n_blocks * part // n_parts, n_blocks * (part + 1) // n_parts):
            first = start + block * BLOCK
            columns, scores = bins.columns + first, objective.scores + first
            count = min(BLOCK, stop - first)
            for tree in range(boosting.first_new_tree, forest.n_trees):
                if job.keeps_leaves and first < bins.n_rows:
                    leaves = job.row_leaves + first
                    add_leaves(forest, job.tree, leaves, count, scores, objective.stride)
                else:
                    add_tree(forest, tree, columns, bins.stride, count, scores, objective.stride)
            evaluate_block(objective, first, first + count)


@routine
def _evaluate(boosting: BoostingState) -> None:
    bins, objective, round = boosting.bins, boosting.objective, boosting.round
    if objective.loss == PINBALL and round:
        objective.sharpness = min(
            1 / (objective.smoothing * boosting.train_losses[round - 1]), _SHARP
        )
    parallel_for(boosting.team, _update_scores, boosting, boosting.team.size, 0)
    boosting.first_new_tree, boosting.evaluated = boosting.forest.n_trees, True
    losses = boosting.valid_losses
    boosting.train_losses[round] = column_sum(objective, 0, 0, bins.n_rows)
    losses[round] = column_sum(objective, 0, bins.valid_start, bins.valid_stop)
    margin = boosting.tolerance * (losses[round] + boosting.first_loss_share * losses[0])
    if losses[round] + margin < losses[boosting.progress_round]:
        boosting.progress_round = round
    boosting.stopped = 0 < boosting.patience <= round - boosting.progress_round


@routine
def _fit_output(boosting: BoostingState, output: int, worker: int) -> None:
    if not acquire(boosting.team, "cancelled"):
        key = splitmix(boosting.seed, boosting.round)
        fit_tree(boosting.jobs[worker], boosting.forest.n_trees + output, output, key)


@entry
def boost(boosting: BoostingState, index: int, worker: int) -> None:
    """Add rounds until `last_round`, an early stop or a full forest."""
    forest, n_trees = boosting.forest, boosting.trees_per_round
    if not boosting.evaluated:
        _evaluate(boosting)
    while boosting.round < boosting.last_round and not boosting.stopped:
        if forest.n_splits + n_trees * boosting.max_leaves > forest.capacity:
            return
        # A tree for each output, with leaf = -G / (H + reg_lambda).
        if boosting.n_jobs > 1:
            parallel_for(boosting.team, _fit_output, boosting, n_trees, 0)
        else:
            for output in range(n_trees):
                _fit_output(boosting, output, 0)
        if acquire(boosting.team, "cancelled"):
            return
        forest.n_trees += n_trees
        boosting.round += 1
        # scores += learning_rate * leaf, and then the losses and derivatives at the new scores.
        _evaluate(boosting)


@dataclass(frozen=True)
class BoosterParams:
    """How each tree is grown. Penalties are in the user's units, and 0 lifts a limit.

    The fields without a comment are the learners' parameters of the same names, in docs/trees.md.
    """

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
    gradient_subsample: float = 1.0
    colsample_bytree: float = 1.0
    min_level_rows: float = 0.0
    #: The scale of the noise in the gains of a symmetric tree's splits.
    random_strength: float = 0.0
    #: Whether a node tries one random cut of each ordered feature, and not all.
    random_cuts: bool = False
    #: The most that a leaf may move log odds, before the learning rate.
    max_delta_step: float = 100.0
    #: Multiplies the hessian of the softmax loss.
    softmax_hessian_factor: float = 1.0

    @classmethod
    def symmetric(cls, n_classes: int, **fields: Any) -> Self:
        """With more than two classes, one tree serves them all and its leaves hold a vector."""
        return cls(policy=SYMMETRIC, criterion=PROJECTION if n_classes > 2 else NEWTON, **fields)


def _loss_state(data: Dataset, booster_params: BoosterParams, loss: Loss) -> LossState:
    stride, n_outputs = data.bins.stride, loss.n_outputs
    on_disk = data.on_disk and n_outputs > 1
    scores = zeros((n_outputs, stride), np.float32, on_disk)
    predictions = scores
    if loss.code != SQUARED_ERROR:
        predictions = zeros((2 if loss.code == TWEEDIE else n_outputs, stride), np.float32, on_disk)
    objective = LossState(
        loss=loss.code,
        n_outputs=n_outputs,
        hessian_factor=booster_params.softmax_hessian_factor if loss.code == MULTINOMIAL else 1.0,
        targets=data.targets,
        dither=0.99 * (data.bins.n_rows > _MAX_ROWS_WITHOUT_DITHER),
        scores=scores,
        predictions=predictions,
        stride=stride,
        block_sums=np.empty((n_blocks(stride), 1 + 2 * n_outputs), np.float32),
    )
    if loss.code == PINBALL:
        slopes = data.objective.row_losses(np.zeros(2), np.array([-1.0, 1.0]))
        objective.slope_below, objective.slope_above = -slopes[0], slopes[1]
        mean_slope = 2 * slopes.prod() / slopes.sum()
        objective.smoothing = _PINBALL_SMOOTHING / mean_slope / data.weight_of(data.train_rows)
        objective.sharpness = _SHARP
    if loss.code == TWEEDIE:
        objective.power = data.objective.variance_power
        objective.deviance_offsets = deviance_offsets(data.targets, data.objective)
    if data.weights is not None:
        objective.weighted, objective.weights = True, data.weights
        is_small = data.weight_of(data.train_rows) <= _MAX_ROWS_WITHOUT_DITHER
        are_whole = is_small and not (data.weights[data.train_rows] % 1).any()
        objective.repeats = are_whole and booster_params.gradient_subsample == 1
    return objective


def _tree_params(data: Dataset, booster_params: BoosterParams, loss: Loss) -> TreeParams:
    per_weight = 1 / data.weight_scale
    gradient_unit, hessian_unit = (data.scale**power for power in loss.scale_powers[1:])
    max_step = {IDENTITY: math.inf, LOG: _MAX_LOG_STEP}.get(
        loss.link, booster_params.max_delta_step
    )
    tree_params = TreeParams(
        criterion=booster_params.criterion,
        learning_rate=booster_params.learning_rate,
        max_delta_step=max_step,
        l1=booster_params.reg_alpha * per_weight / gradient_unit,
        l2=booster_params.reg_lambda * per_weight / hessian_unit,
        gamma=booster_params.gamma * per_weight / gradient_unit / gradient_unit * hessian_unit,
        min_child_weight=booster_params.min_child_weight * per_weight,
        subsample=booster_params.subsample,
        gradient_subsample=booster_params.gradient_subsample,
        sums_leaves=loss.code != PINBALL
        and (booster_params.criterion != NEWTON or booster_params.gradient_subsample < 1),
        n_sampled_features=max(1, int(booster_params.colsample_bytree * data.bins.n_features)),
        total_weight=data.weight_of(data.train_rows),
        quantile=data.objective.estimated_quantile or 0.0,
    )
    if not booster_params.criterion & RESIDUALS:  # there, splits see weights in place of hessians
        tree_params.min_child_weight /= hessian_unit
    if data.monotone is not None:
        tree_params.signs = data.monotone.astype(np.float32)
    return tree_params


def _tree_jobs(
    tree_params: TreeParams, objective: LossState, forest: Forest, growers: list[TreeGrower]
) -> TreeJob:
    workers, width = make_workers(growers, growers[0].team.capacity), forest.width
    sums_per_leaf = width if width == 1 else width + -width % CELLS_PER_VECTOR
    jobs = [
        TreeJob(
            tree_params=tree_params,
            objective=objective,
            forest=forest,
            worker=workers[number],
            projection=np.empty(width),
            scales=np.empty(2 * width),
            leaf_sums=aligned(grower.n_shards * grower.max_leaves * sums_per_leaf, np.int64),
            sums_per_leaf=sums_per_leaf,
        )
        for number, grower in enumerate(growers)
    ]
    for job, grower in zip(jobs, growers, strict=True):
        if objective.loss == PINBALL:
            job.buffer_size = grower.bins.n_rows + LANES
            job.residuals = np.empty((grower.team.capacity, job.buffer_size), np.float32)
            job.residual_weights = np.empty(job.residuals.shape, np.int32)
        if tree_params.sums_leaves and width == objective.n_outputs:  # a round is one tree
            job.keeps_leaves, job.row_leaves = True, aligned(grower.bins.valid_start, np.int32)
        if grower.split_params.is_constrained:
            job.subtrees = np.empty(2 * grower.max_leaves, Subtree.dtype)
    return TreeJob.side_by_side(jobs)


def _make_growers(
    data: Dataset, params: BoosterParams, trees_per_round: int, team: ThreadTeam
) -> list[TreeGrower]:
    """A grower for each thread if a round has enough trees, or else one that all threads share."""
    bins, constraints = data.bins, {}
    if data.monotone is not None:
        constraints = {"is_constrained": True, "cell_signs": cell_signs(bins, data.monotone)}
    if trees_per_round >= team.capacity and bins.n_rows <= _MAX_ROWS_FOR_TREE_PER_THREAD:
        n_growers, n_shards = team.capacity, 1
    else:
        n_growers, n_shards = 1, max(1, min(team.capacity, bins.n_rows // _MIN_SHARD_ROWS))
    return [
        make_grower(
            bins,
            SplitParams(
                allowed=np.empty(bins.n_features, np.uint8),
                min_level_rows=params.min_level_rows,
                noise=params.random_strength,
                random_cuts=params.random_cuts,
                **constraints,
            ),
            params.policy,
            params.max_depth,
            params.max_leaves,
            team,
            n_shards,
        )
        for _ in range(n_growers)
    ]


class Booster:
    """Allocates the state of the compiled loop, and runs it in batches of rounds.

    Parameters
    ----------
    data : Dataset
    booster_params : BoosterParams
    loss : Loss
    max_rounds : int
    context : automl.FitContext

    Attributes
    ----------
    state : BoostingState
        Its scores start at 0.
    """

    def __init__(
        self,
        data: Dataset,
        booster_params: BoosterParams,
        loss: Loss,
        max_rounds: int,
        context: automl.FitContext,
    ) -> None:
        bins, objective, self._context = (
            data.bins,
            _loss_state(data, booster_params, loss),
            context,
        )
        width = objective.n_outputs if booster_params.criterion & PROJECTION else 1
        n_trees = objective.n_outputs // width
        #: About how many values a round visits.
        self.work = n_trees * (bins.n_rows * (bins.n_features + 8 * width) + 16 * bins.n_cells)
        # Threads that share a tree exchange its histograms, so they need more work than others.
        threshold = _MIN_WORK_FOR_THREADS * (1 if n_trees > 1 else _SHARED_TREE_COST)
        team = ThreadTeam(capacity=context.threads if self.work >= threshold else 1)
        growers = _make_growers(data, booster_params, n_trees, team)
        max_leaves = growers[0].max_leaves
        #: The rounds that the forest always has room for.
        self.batch = min(max_rounds, 1 + _LEAVES_PER_BATCH // (objective.n_outputs * max_leaves))
        capacity = self.batch * n_trees * max_leaves
        forest = empty_forest(min(max_rounds * n_trees, capacity), capacity, width)
        self.state = BoostingState(
            bins=bins,
            team=team,
            objective=objective,
            forest=forest,
            jobs=_tree_jobs(_tree_params(data, booster_params, loss), objective, forest, growers),
            n_jobs=len(growers),
            trees_per_round=n_trees,
            max_leaves=max_leaves,
            seed=context.seed % 2**63,
            train_losses=np.empty(max_rounds + 1),
            valid_losses=np.empty(max_rounds + 1),
        )

    def drain(self) -> Trees:
        """Take the finished trees out of the forest, to make room for more."""
        self.state.first_new_tree = 0
        return Trees.drain(self.state.forest)

    def run(self, rounds: int) -> Trees:
        """Add rounds until there are this many, or an early stop, or the deadline."""
        state, timer, parts = self.state, BatchTimer(self.work, self._context), []
        while True:
            done = state.round
            state.last_round = min(rounds, done + timer.next_batch())
            state.team.run(boost, state, slow=timer.is_slow)
            timer.finished(state.round - done)
            is_over = state.round == rounds or state.stopped or timer.is_out_of_time
            if is_over or state.round < state.last_round:
                parts.append(self.drain())
            if is_over:
                return Trees.join(parts)


def _with_settings(
    booster_params: BoosterParams, data: Dataset, params: automl.Params
) -> BoosterParams:
    if share := params.get("gradient_subsample"):
        booster_params = replace(booster_params, gradient_subsample=share)
    if params.get("multi_strategy") == MULTI_OUTPUT and data.n_classes > 2:
        criterion = booster_params.criterion | PROJECTION
        return replace(booster_params, criterion=criterion, max_delta_step=_MAX_VECTOR_STEP)
    return booster_params


def fit_booster(
    data: Dataset, booster_params: BoosterParams, params: automl.Params, context: automl.FitContext
) -> TreeModel:
    """Fit gradient-boosted trees to the dataset's objective.

    Parameters
    ----------
    data : Dataset
    booster_params : BoosterParams
    params : mapping
        `n_estimators`, and optionally `base_score`, `gradient_subsample` and `multi_strategy`. If
        `n_estimators` is None and there are validation rows, the fit stops early, after
        `early_stopping_rounds`.
    context : automl.FitContext

    Returns
    -------
    TreeModel
    """
    rounds = max_rounds(data, params, _MAX_ROUNDS)
    stops_early = data.has_valid and params["n_estimators"] is None
    chosen: automl.Params = {}
    if stops_early:
        shape = data.bins.n_rows, data.n_columns
        chosen = automatic_settings(params, *shape, data.n_classes, data.is_held_out)
    booster_params = _with_settings(booster_params, data, {**params, **chosen})
    loss = resolve_loss(data.objective, data.n_classes)
    booster = Booster(data, booster_params, loss, rounds, context)
    initial_scores = loss.initial_scores(data, params.get("base_score")).astype(np.float32)
    booster.state.objective.scores[:] = initial_scores[:, None]
    if stops_early:
        rule = automl.EarlyStopping.for_boosting(booster_params.learning_rate, data.is_held_out)
        booster.state.patience = params["early_stopping_rounds"] or rule.patience
        booster.state.tolerance = rule.tolerance
        booster.state.first_loss_share = rule.first_loss_share
    trees, state = booster.run(rounds), booster.state

    # Unlike `**`, a product of floats overflows to infinity without an error.
    rounds, unit = state.round, math.prod([data.scale ** (loss.scale_powers[0] / 2)] * 2)
    history = {"train_loss": state.train_losses[1 : rounds + 1] / data.weight_of(data.train_rows)}
    if data.has_valid:
        valid_weight = data.weight_of(data.valid_rows) or 1.0
        history["valid_loss"] = state.valid_losses[1 : rounds + 1] / valid_weight
    if stops_early:
        rounds = int(np.argmin(np.nan_to_num(history["valid_loss"], nan=np.inf))) + 1
        trees = trees.first(rounds * state.trees_per_round)
    if not np.isfinite(history["train_loss"][rounds - 1]):
        raise automl.BadSettingError(
            f"The loss grew without bound at learning_rate={booster_params.learning_rate:g}. "
            "Lower it."
        )
    if loss.code == LOGISTIC:
        # The softmax of 0 and the log odds gives both probabilities.
        trees, initial_scores = trees.into_outputs(1), np.insert(initial_scores, 0, 0)
    offset, scale = (math.log(data.scale), 1.0) if loss.link == LOG else (data.offset, data.scale)
    return TreeModel(
        data.mapper,
        trees,
        initial_scores,
        loss.link,
        data.n_columns,
        offset,
        scale,
        history={name: losses * unit for name, losses in history.items()},
        settled={"n_estimators": rounds, **chosen},
    ).with_derived(data.derived)
