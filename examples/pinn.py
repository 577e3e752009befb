"""Solves -Δu = f on the unit square, with u = 0 on its edge, by a physics-informed network.

Adam trains on fresh points at each step, and SciPy's L-BFGS-B then polishes on a fixed set.
The relative error against the known solution ends below 2e-4, or 3e-3 with --quick.
"""

from pathlib import Path

import numpy as np
from common import cosine_decay, finish, init_mlp, loss_figure, mlp, parser, progress, relative_error

import primir as pr

GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 101, dtype=np.float32)] * 2), axis=-1)


def exact(point):
    return np.sin(np.pi * point[..., 0]) * np.sin(2 * np.pi * point[..., 1])


def source(point):
    return 5 * np.pi**2 * exact(point)


def solution(params, point):
    """The factor in front is 0 on the edge, so the boundary condition needs no term in the loss."""
    x, y = point[..., 0], point[..., 1]
    return 16 * x * (1 - x) * y * (1 - y) * mlp(params, 2 * point - 1)[..., 0]


def loss(params, points):
    laplacians = pr.vmap(pr.laplacian(solution, argnums=1), in_axes=(None, 0))(params, points)
    return np.mean((laplacians + source(points)) ** 2)


def adam_training(steps):
    """The compiled step, and the state that it starts from: a nest of arrays, random key included."""
    optimizer = pr.optim.adam(cosine_decay(1e-2, steps))

    @pr.jit
    def step(params, state, key):
        key, sampling = pr.random.split(key)
        value, grads = pr.value_and_grad(loss)(params, pr.random.uniform(sampling, (256, 2)))
        return value, (*optimizer.update(params, grads, state), key)

    initial, key = pr.random.split(pr.random.key(0))
    params = init_mlp(initial, 2, 32, 32, 1)
    return step, (params, optimizer.init(params), key)


def polish(params, iterations, losses):
    from scipy.optimize import minimize

    # The line search needs float64 to see the last small gains.
    start, unravel = pr.tree.ravel(params)
    points = pr.random.uniform(pr.random.key(1), (1024, 2), np.float64)
    objective = pr.jit(pr.value_and_grad(lambda vector, points: loss(unravel(vector), points)))
    result = minimize(
        objective,
        start.astype(np.float64),
        args=(points,),
        method="L-BFGS-B",
        jac=True,
        options={"maxiter": iterations, "maxcor": 30, "ftol": 0},
        callback=lambda intermediate_result: losses.append(intermediate_result.fun),
    )
    return unravel(result.x)


def main(argv=None):
    options = parser(__file__, __doc__)
    options.add_argument(
        "--checkpoint", type=Path, help="save Adam's run here, and resume from it if it exists"
    )
    args = options.parse_args(argv)
    steps, iterations = (800, 100) if args.quick else (4000, 1000)

    step, run = adam_training(steps)
    if args.checkpoint and args.checkpoint.exists():
        run = pr.tree.load(args.checkpoint, like=run)
    losses = []
    for index in progress(range(run[1]["step"], steps), losses):
        value, run = step(*run)
        losses.append(value)
        if args.checkpoint and (index + 1) % (steps // 4) == 0:
            pr.tree.save(args.checkpoint, run)
    found = solution(polish(run[0], iterations, losses), GRID)

    figure, *panels = loss_figure(losses, panels=2)
    for axes, title, values in zip(panels, ["solution", "error"], [found, found - exact(GRID)]):
        peak = abs(values).max()
        figure.colorbar(axes.pcolormesh(*GRID.T, values.T, cmap="RdBu_r", vmin=-peak, vmax=peak))
        axes.set_title(title)
    return finish(figure, args.plot, "relative error", relative_error(found, exact(GRID)), step)


if __name__ == "__main__":
    main()
