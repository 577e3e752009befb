"""Recovers the four rates of the Lotka-Volterra equations from noisy counts, by differentiating the solver.

A fit to many oscillations has false minima, so the horizon grows during training. The scan's length is
symbolic, so that costs no compilation.
The relative error of the worst rate ends below 1e-2, or 2e-2 with --quick.
"""

import numpy as np
from common import cosine_decay, finish, loss_figure, parser, progress

import primir as pr

TRUE_RATES, START, TIME_STEP = np.array([1.5, 1.0, 3.0, 1.0]), np.array([1.0, 1.0]), 0.1


def slope(rates, populations):
    (birth, predation, death, growth), (prey, predators) = rates, populations
    return pr.stack([prey * (birth - predation * predators), predators * (growth * prey - death)])


def solve(rates, length):
    def runge_kutta(y, _):
        k1 = slope(rates, y)
        k2 = slope(rates, y + TIME_STEP / 2 * k1)
        k3 = slope(rates, y + TIME_STEP / 2 * k2)
        k4 = slope(rates, y + TIME_STEP * k3)
        y = y + TIME_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return pr.scan(runge_kutta, START, length=length)[1]


def loss(log_rates, counts):
    return pr.nn.mse_loss(np.log(solve(np.exp(log_rates), counts.shape[0])), np.log(counts))


def main(argv=None):
    args = parser(__file__, __doc__).parse_args(argv)
    steps, length = (300, 60) if args.quick else (2000, 150)
    noise = pr.random.normal(pr.random.key(0), (length, 2), np.float64)
    counts = solve(TRUE_RATES, length) * np.exp(0.05 * noise)
    optimizer = pr.optim.adam(cosine_decay(0.05, steps), betas=(0.8, 0.99))

    @pr.jit(shapes={"counts": "length, 2"})
    def step(log_rates, state, counts):
        value, grads = pr.value_and_grad(loss)(log_rates, counts)
        return value, *optimizer.update(log_rates, grads, state)

    log_rates, losses = np.zeros(4), []
    state = optimizer.init(log_rates)
    for index in progress(range(steps), losses):
        value, log_rates, state = step(log_rates, state, counts[: 10 + 2 * length * index // steps])
        losses.append(value)

    rates, times = np.exp(log_rates), TIME_STEP * np.arange(1, length + 1)
    print(f"fitted rates: {rates.round(3)}, true: {TRUE_RATES}")
    figure, axes = loss_figure(losses)
    axes.plot(times, counts, ".", color="grey")
    axes.plot(times, solve(rates, length), label=["prey", "predators"])
    axes.set(xlabel="time", ylabel="population")
    axes.legend()
    return finish(
        figure, args.plot, "relative error of the worst rate", max(abs(rates / TRUE_RATES - 1)), step
    )


if __name__ == "__main__":
    main()
