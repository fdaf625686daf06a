"""Other solvers of the same objective, at their default tolerances."""

import glum
import skglm
from scipy import sparse
from skglm.datafits import Logistic, Quadratic
from skglm.penalties import L1_plus_L2
from skglm.solvers import AndersonCD, ProxNewton
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge


def peers(features, loss, reg_lambda, l1_ratio):
    """Unfitted estimators by name. Those that form a columns-squared matrix sit out wide tables."""
    rows, columns = features.shape
    is_narrow = columns < 2_000
    found = {}
    if loss == "squared" and l1_ratio:
        for gram in {False, is_narrow}:
            name = "scikit-learn gram" if gram else "scikit-learn cd"
            found[name] = ElasticNet(reg_lambda, l1_ratio=l1_ratio, precompute=gram, copy_X=False)
    elif loss == "squared":
        for solver in ["sparse_cg" if sparse.issparse(features) else "cholesky", "lsqr"]:
            found[f"scikit-learn {solver}"] = Ridge(reg_lambda * rows, solver=solver, copy_X=False)
    else:
        solvers = ["lbfgs", "newton-cholesky" if is_narrow else "newton-cg"]
        if l1_ratio:
            solvers = ["liblinear"] if l1_ratio == 1 else ["saga"] * (rows * columns < 10**6)
        for solver in solvers:
            found[f"scikit-learn {solver}"] = LogisticRegression(
                C=1 / (reg_lambda * rows), l1_ratio=l1_ratio, solver=solver, random_state=0
            )
    if l1_ratio:
        datafit, solver = (Quadratic, AndersonCD) if loss == "squared" else (Logistic, ProxNewton)
        found["skglm"] = skglm.GeneralizedLinearEstimator(
            datafit(), L1_plus_L2(reg_lambda, l1_ratio), solver(fit_intercept=True)
        )
    if is_narrow:
        family = "normal" if loss == "squared" else "binomial"
        found["glum"] = glum.GeneralizedLinearRegressor(
            family=family, alpha=reg_lambda, l1_ratio=l1_ratio
        )
    return found
