"""Teaches a small causal transformer to sort: after "7 2 5 |" it should write "2 5 7".

Each batch has its own length, and nothing is padded. Given the right tokens so far, the share
of next tokens that it gets wrong ends below 1e-3, or 1e-2 with --quick.
"""

import numpy as np
from common import cosine_decay, finish, init_mlp, loss_figure, mlp, parser, progress

import primir as pr
from primir import nn

NUMBERS, LENGTHS = 12, range(2, 9)
SEPARATOR = NUMBERS
WIDTH, HEADS, DEPTH = 32, 4, 2


def random_batch(rng, count, length):
    """What the model reads, and what it should write at the last `length` positions."""
    numbers = rng.random((count, NUMBERS)).argsort()[:, :length]
    answers = np.sort(numbers)
    return np.hstack([numbers, np.full((count, 1), SEPARATOR), answers[:, :-1]]), answers


def init(key):
    keys = iter(pr.random.split(key, 3 + 3 * DEPTH))
    return {
        "tokens": pr.random.normal(next(keys), (NUMBERS + 1, WIDTH)),
        "positions": 0.1 * pr.random.normal(next(keys), (2 * max(LENGTHS), WIDTH)),
        "blocks": [
            {
                "qkv": init_mlp(next(keys), WIDTH, 3 * WIDTH),
                "merge": init_mlp(next(keys), WIDTH, WIDTH),
                "mlp": init_mlp(next(keys), WIDTH, 2 * WIDTH, WIDTH),
            }
            for _ in range(DEPTH)
        ],
        "head": init_mlp(next(keys), WIDTH, NUMBERS),
    }


def attention(block, x):
    batch, length, _ = x.shape
    qkv = mlp(block["qkv"], x).reshape(batch, length, 3, HEADS, WIDTH // HEADS).transpose(2, 0, 3, 1, 4)
    heads = nn.scaled_dot_product_attention(*qkv, is_causal=True)
    return mlp(block["merge"], heads.swapaxes(1, 2).reshape(x.shape))


def logits(params, tokens):
    """Scores for each token of the answer."""
    length = tokens.shape[1]
    x = nn.embedding(tokens, params["tokens"]) + nn.embedding(pr.arange(length), params["positions"])
    for block in params["blocks"]:
        x = x + attention(block, nn.rms_norm(x, WIDTH))
        x = x + mlp(block["mlp"], nn.rms_norm(x, WIDTH), nn.gelu)
    return mlp(params["head"], nn.rms_norm(x[:, length // 2 :], WIDTH))


def loss(params, tokens, answers):
    return nn.cross_entropy(logits(params, tokens).reshape(-1, NUMBERS), answers.reshape(-1))


def main(argv=None):
    args = parser(__file__, __doc__).parse_args(argv)
    steps, rng = 300 if args.quick else 2000, np.random.default_rng(0)
    optimizer = pr.optim.adamw(cosine_decay(1e-2, steps), betas=(0.9, 0.98))

    @pr.jit(shapes={"tokens": "batch, read", "answers": "batch, written"})
    def step(params, state, tokens, answers):
        value, grads = pr.value_and_grad(loss)(params, tokens, answers)
        return value, *optimizer.update(params, pr.optim.clip_by_global_norm(grads, 1.0), state)

    params, losses = init(pr.random.key(0)), []
    state = optimizer.init(params)
    for _ in progress(range(steps), losses):
        value, params, state = step(params, state, *random_batch(rng, 32, rng.choice(LENGTHS)))
        losses.append(value)

    predict = pr.jit(logits, shapes={"tokens": "batch, read"})
    batches = (random_batch(rng, 200, length) for length in LENGTHS)
    errors = [np.mean(predict(params, tokens).argmax(-1) != answers) for tokens, answers in batches]
    figure, axes = loss_figure(losses)
    tokens, _ = random_batch(rng, 1, max(LENGTHS))
    figure.colorbar(axes.imshow(nn.softmax(predict(params, tokens))[0].T, origin="lower", aspect="auto"))
    axes.set(title=f"probabilities after {tokens[0, : max(LENGTHS)]}", xlabel="position", ylabel="number")
    return finish(figure, args.plot, "share of wrong tokens", np.mean(errors), step)


if __name__ == "__main__":
    main()
