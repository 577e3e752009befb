"""Fine-tunes MiniLM, as an ONNX file from Hugging Face, to tell praise from complaint, negations included.

Needs `huggingface_hub` and `tokenizers`. Each batch is padded only to its own longest sentence. On reviews of
things that it has not seen, the share that it gets wrong ends below 5e-2, or 1e-1 with --quick.
"""

from itertools import product

import numpy as np
from common import cosine_decay, finish, init_mlp, loss_figure, mlp, parser, progress
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import primir as pr

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SEEN = ["film", "soup", "hotel room", "book", "concert", "train journey", "coffee", "lecture"]
UNSEEN = ["museum", "pizza", "football match"]
PRAISE = {"good": True, "wonderful": True, "pleasant": True, "bad": False, "awful": False, "dull": False}
AFFIRMS = {"was": True, "was really rather": True, "was not": False, "was not at all": False}


def reviews(things):
    """Sentences, and 1 for those that praise."""
    parts = list(product(things, AFFIRMS, PRAISE))
    labels = [AFFIRMS[verb] == PRAISE[word] for _, verb, word in parts]
    return np.array(["the {} {} {}".format(*words) for words in parts]), np.array(labels, np.int64)


def encode(tokenizer, sentences):
    encodings = tokenizer.encode_batch(list(sentences))
    return np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])


def main(argv=None):
    args = parser(__file__, __doc__).parse_args(argv)
    steps, rng = 40 if args.quick else 150, np.random.default_rng(0)
    model = pr.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    optimizer = pr.optim.adam(cosine_decay(1e-3, steps))

    def logits(params, ids, mask):
        # `apply` runs the model with these weights in place of its own. The others stay frozen.
        states = model.apply(params["encoder"], ids, mask, pr.zeros_like(ids))
        return mlp(params["head"], states[:, 0])

    @pr.jit(shapes={"ids": "batch, length", "mask": "batch, length", "labels": "batch"})
    def step(params, state, ids, mask, labels):
        value, grads = pr.value_and_grad(lambda p: pr.nn.cross_entropy(logits(p, ids, mask), labels))(params)
        return value, *optimizer.update(params, grads, state)

    # The file ends with the matrices, six for each layer.
    last_layers = dict(list(model.weights.items())[-12:])
    params, losses = {"encoder": last_layers, "head": init_mlp(pr.random.key(0), 384, 2)}, []
    state, (sentences, labels) = optimizer.init(params), reviews(SEEN)
    for _ in progress(range(steps), losses):
        batch = rng.choice(len(labels), 16, replace=False)
        value, params, state = step(params, state, *encode(tokenizer, sentences[batch]), labels[batch])
        losses.append(value)

    sentences, labels = reviews(UNSEEN)
    margins = np.diff(pr.jit(logits)(params, *encode(tokenizer, sentences)))[:, 0]
    figure, axes = loss_figure(losses)
    axes.hist([margins[labels == 0], margins[labels == 1]], 20, label=["complaint", "praise"])
    axes.set(title="unseen reviews", xlabel="log-odds of praise")
    axes.legend()
    return finish(figure, args.plot, "share of wrong reviews", np.mean((margins > 0) != labels), step)


if __name__ == "__main__":
    main()
