"""Fits a message-passing force field to the forces in metal clusters of 4 to 12 atoms.

Forces are the energy's gradient, so training takes a second derivative. Each batch has its own number of
atoms and of edges, and nothing is padded.
The relative error on unseen forces ends below 1e-2, or 5e-2 with --quick.
"""

import numpy as np
from common import cosine_decay, finish, init_mlp, loss_figure, mlp, parser, progress, relative_error

import primir as pr

CUTOFF, WIDTH, ROUNDS = 2.2, 16, 2
CENTRES = np.linspace(0.6, CUTOFF, 12, dtype=np.float32)
LATTICE = np.indices((2, 2, 3)).reshape(3, -1).T
SHAPES = {"graph": {"positions": "atoms, 3", "senders": "edges", "receivers": "edges"}}


def random_clusters(rng, count):
    """Several clusters as one graph, with an edge for each two atoms of a cluster within the cutoff."""
    positions, edges = [], []
    for size in rng.integers(4, 13, count):
        atoms = 1.1 * rng.permutation(LATTICE)[:size] + rng.uniform(-0.15, 0.15, (size, 3))
        distances = np.linalg.norm(atoms[:, None] - atoms, axis=-1)
        edges.append(np.argwhere((distances > 0) & (distances < CUTOFF)) + len(positions))
        positions.extend(atoms)
    senders, receivers = np.concatenate(edges).T.copy()
    return {"positions": np.float32(positions), "senders": senders, "receivers": receivers}


def forces(energy, graph):
    """`energy` takes the edges' lengths, and a weight for each that fades to 0 at the cutoff."""

    def total(positions):
        offsets = positions[graph["senders"]] - positions[graph["receivers"]]
        lengths = np.sqrt(np.sum(offsets**2, axis=-1, keepdims=True))
        return energy(graph, lengths, 0.5 + 0.5 * np.cos(np.pi / CUTOFF * lengths))

    return -pr.grad(total)(graph["positions"])


def sum_at_atoms(graph, messages):
    return pr.segment_sum(messages, graph["receivers"], graph["positions"].shape[0])


@pr.jit(shapes=SHAPES)
def true_forces(graph):
    """Of an embedded-atom potential. Its square root is a many-body term, which no sum over pairs can fit."""

    def energy(graph, lengths, fade):
        density = sum_at_atoms(graph, fade * np.exp(2 * (1 - lengths)))
        return 0.2 * np.sum(fade * np.exp(6 * (1 - lengths))) - 2 * np.sum(np.sqrt(density + 0.1))

    return forces(energy, graph)


def predicted_forces(params, graph):
    def energy(graph, lengths, fade):
        basis = fade * np.exp(-20 * (lengths - CENTRES) ** 2)
        features = pr.ones((graph["positions"].shape[0], WIDTH), dtype=np.float32)
        for layer in params["rounds"]:
            messages = features[graph["senders"]] * (basis @ layer["filter"])
            features = features + mlp(layer["update"], sum_at_atoms(graph, messages), pr.nn.silu)
        return np.sum(mlp(params["readout"], features, pr.nn.silu))

    return forces(energy, graph)


def init(key):
    def one_round(filter_key, update_key):
        weights = 0.3 * pr.random.normal(filter_key, (len(CENTRES), WIDTH))
        return {"filter": weights, "update": init_mlp(update_key, WIDTH, WIDTH, WIDTH)}

    first, *others = pr.random.split(key, 1 + ROUNDS)
    rounds = [one_round(*pr.random.split(key)) for key in others]
    return {"rounds": rounds, "readout": init_mlp(first, WIDTH, WIDTH, 1)}


def main(argv=None):
    args = parser(__file__, __doc__).parse_args(argv)
    steps, rng = 300 if args.quick else 4000, np.random.default_rng(0)
    optimizer = pr.optim.adam(cosine_decay(1e-2, steps))

    @pr.jit(shapes={**SHAPES, "target": "atoms, 3"})
    def step(params, state, graph, target):
        value, grads = pr.value_and_grad(lambda p: pr.nn.mse_loss(predicted_forces(p, graph), target))(params)
        return value, *optimizer.update(params, pr.optim.clip_by_global_norm(grads, 1.0), state)

    params, losses = init(pr.random.key(0)), []
    state = optimizer.init(params)
    for _ in progress(range(steps), losses):
        graph = random_clusters(rng, 8)
        value, params, state = step(params, state, graph, true_forces(graph))
        losses.append(value)

    unseen = random_clusters(rng, 100)
    found, exact = predicted_forces(params, unseen), true_forces(unseen)
    figure, axes = loss_figure(losses)
    axes.scatter(exact, found, s=2)
    axes.set(xlabel="true force component", ylabel="predicted")
    return finish(figure, args.plot, "relative error of unseen forces", relative_error(found, exact), step)


if __name__ == "__main__":
    main()
