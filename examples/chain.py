"""An emcee chain that fits a parabola, made durable by one line: the choice of its pool.

uv run --group examples mpirun -np 4 python -m smpdc_mpi run examples/chain.py -- --steps 1000

It needs emcee, which that group brings, or else `pip install emcee`. A resumed job draws the same
proposals, and finds their densities in the run.
"""

import emcee
import numpy as np
from numpy.typing import NDArray

import smpdc_mpi as smp

type Vector = NDArray[np.float64]

WALKERS, TRUTH = 16, np.array([1.0, -2.0, 0.5])


def log_density(coefficients: Vector, x: Vector, y: Vector) -> float:
    return -0.5 * float(np.sum((y - np.polyval(coefficients, x)) ** 2))


def main(*, steps: int = 600, points: int = 10_000) -> None:
    np.random.seed(0)  # emcee takes its generator's state from there.
    x = np.linspace(-1, 1, points)
    y = np.random.normal(np.polyval(TRUTH, x))
    with smp.Pool() as pool:
        sampler = emcee.EnsembleSampler(WALKERS, len(TRUTH), log_density, args=(x, y), pool=pool)
        sampler.run_mcmc(np.random.randn(WALKERS, len(TRUTH)), steps)

    means = sampler.get_chain(discard=steps // 2, flat=True).mean(axis=0)
    print(f"After {steps:,} steps the coefficients are", *(f"{mean:.12f}" for mean in means))
    fit, covariance = np.polyfit(x, y, len(TRUTH) - 1, cov="unscaled")
    if (abs(means - fit) > np.sqrt(covariance.diagonal())).any():
        raise SystemExit(f"NOT CONVERGED: least squares gives {fit}. Take more steps.")
    print("Verified: they are within a standard error of a least-squares fit.")
