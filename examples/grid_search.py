"""scikit-learn's `GridSearchCV`, made durable by one line: the choice of joblib's backend.

uv run --group examples mpirun -np 4 python -m smpdc_mpi run examples/grid_search.py -- --steps 8

It needs scikit-learn, which that group brings, or else `pip install scikit-learn`. It tunes a
support vector machine on the digits that come with that library.
"""

import joblib
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.svm import SVC


def main(*, steps: int = 5) -> None:
    images, digits = load_digits(return_X_y=True)
    powers = np.arange(steps)
    search = GridSearchCV(SVC(), {"C": 0.25 * 2.0**powers, "gamma": 1e-4 * 2.0**powers}, n_jobs=-1)
    with joblib.parallel_config(backend="smpdc"):
        search.fit(images, digits)

    found = search.cv_results_
    for parameters, score in zip(found["params"], found["mean_test_score"], strict=True):
        print(f"C {parameters['C']:<5g} gamma {parameters['gamma']:<7g} {score:.6f}")
    serial_score = cross_val_score(search.best_estimator_, images, digits).mean()
    if not np.isclose(search.best_score_, serial_score):
        raise SystemExit("WRONG: the best score differs from a serial cross-validation's.")
    print(f"Verified: the best score, {search.best_score_:.6f}, is a serial cross-validation's.")
