"""Single toys fitted the plain way, in float64, to check the batched engine against."""

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist


def functions(basis, x):
    return np.exp(-cdist(x, basis.centers, "sqeuclidean") / (2 * basis.sigma**2)) @ basis.transform


def one_toy(model, number, at=None):
    """A toy's data, its reference's weights and mass on the pool, and its batch."""
    batch = model.draw(range(number, number + 1), model.auxiliary.values if at is None else at)
    return (
        batch.events.values,
        batch.reference()[0].astype(float),
        batch.reference(of="yields")[0].astype(float),
        batch,
    )


def published(phi_data, phi_pool, weights, events, penalty):
    matrix = phi_data.T @ phi_data + phi_pool.T @ (weights[:, None] * phi_pool)
    excess = phi_data.sum(0) - weights @ phi_pool
    alpha = 2 * np.linalg.solve(matrix + 4 * events * penalty * np.eye(len(matrix)), excess)
    return 2 * ((phi_data @ alpha).sum() - weights @ np.expm1(phi_pool @ alpha))


def converged(phi_data, phi_pool, penalty, model, data, weights, mass, batch):
    """-2 times the minimum of the loss, by scipy."""
    rank, response = phi_pool.shape[1], model.response
    on_data = np.hstack([phi_data, response.columns(data)]).sum(0)
    on_pool = np.hstack([phi_pool, model.columns])
    center, precision = batch.constraint.center[0], batch.constraint.precision[0]

    def loss(x):
        alpha, nu = x[:rank], x[rank:]
        coefficients = np.concatenate([alpha, response.powers(nu)])
        h = on_pool @ coefficients
        value = weights @ h + mass @ (np.expm1(h) - h) - on_data @ coefficients + penalty * alpha @ alpha / 2
        value += ((nu - center) @ precision @ (nu - center) - center @ precision @ center) / 2
        slopes = (weights + mass * np.expm1(h)) @ on_pool - on_data
        gradient = slopes[: len(x)] + np.concatenate([penalty * alpha, precision @ (nu - center)])
        gradient[rank + response.curved] += slopes[len(x) :] * nu[response.curved]
        return value, gradient

    def hessian(x):
        columns = on_pool[:, : len(x)]
        curvature = mass * np.exp(on_pool @ np.concatenate([x[:rank], response.powers(x[rank:])]))
        matrix = columns.T @ (curvature[:, None] * columns)
        matrix[:rank, :rank] += penalty * np.eye(rank)
        matrix[rank:, rank:] += precision
        return matrix

    start = np.zeros(rank + response.size)
    if not len(start):
        return 0.0
    return -2 * optimize.minimize(loss, start, jac=True, hess=hessian, method="trust-exact", tol=1e-4).fun
