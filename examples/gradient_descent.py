"""Gradient descent converging and diverging, and a polynomial from overfit to underfit.

python examples/gradient_descent.py [PICTURE.png]
"""

import sys

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import automl

rng = np.random.default_rng(1)
x = np.sort(rng.uniform(0, 10, (14, 1)), axis=0)
new_x = np.linspace(x.min(), x.max(), 300)[:, None]


def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(x[:, 0] * 0.6) + x[:, 0] / 4


y = truth(x) + rng.normal(0, 0.3, len(x))


def draw_convergence(axes: Axes) -> None:
    for rate in (0.03, 0.1, 0.5):
        model = automl.Regressor("gd_linear", learning_rate=rate, epochs=60, tol=0).fit(x, y)
        axes.plot(model.cost_history_, label=f"learning_rate={rate}")
    axes.set(title="A larger rate converges sooner", xlabel="epoch", ylabel="cost")


def draw_divergence(axes: Axes, rate: float = 2.1) -> None:
    try:
        automl.Regressor("gd_linear", learning_rate=rate).fit(x, y)
    except automl.BadSettingError as error:
        print(error)
    # The library stops at the first rise. These are the steps that it refuses to take.
    columns = np.column_stack([(x - x.mean()) / x.std(), np.ones(len(x))])
    weights, costs = np.zeros(2), []
    for _ in range(15):
        errors = columns @ weights - y
        costs.append(np.mean(errors**2) / 2)
        weights -= rate * errors @ columns / len(x)
    axes.plot(costs, color="tab:red", label=f"learning_rate={rate}")
    axes.set(title="Too large a rate diverges", xlabel="epoch", ylabel="cost")


def draw_polynomial(axes: Axes, title: str, reg_lambda: float) -> None:
    model = automl.Regressor("gd_poly", degree=6, reg_lambda=reg_lambda, epochs=10**6, tol=1e-3)
    curve = model.fit(x, y).predict(new_x)
    training_error = np.sqrt(np.mean((model.predict(x) - y) ** 2))
    true_error = np.sqrt(np.mean((curve - truth(new_x)) ** 2))
    print(f"{title}: RMSE {training_error:.3f} on its own rows, {true_error:.3f} from the truth")
    axes.scatter(x, y, color="black", s=14, label="training rows")
    axes.plot(new_x, truth(new_x), "--", color="grey", label="truth")
    axes.plot(new_x, curve, label="degree 6")
    axes.set(title=f"{title}: reg_lambda={reg_lambda:g}", xlabel="x", ylabel="y")


figure = Figure(figsize=(11, 6.5), layout="constrained")
panels = figure.subplot_mosaic("aaabbb;ccddee")
draw_convergence(panels["a"])
draw_divergence(panels["b"])
draw_polynomial(panels["c"], "Overfit", 0)
draw_polynomial(panels["d"], "About right", 0.003)
draw_polynomial(panels["e"], "Underfit", 10)
for name in "abc":
    panels[name].legend()
picture = sys.argv[1] if len(sys.argv) > 1 else "gradient_descent.png"
figure.savefig(picture, dpi=90)
print(f"Wrote {picture}")
