"""The thread pool: equal bits, idleness, fork, concurrent callers and Ctrl-C."""

import hashlib
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primir as pr
from primir.runtime.pool import thread_count
from tests.semantics.processes import in_new_process

RNG = np.random.default_rng(0)
X, W = (RNG.normal(size=shape).astype(np.float32) for shape in [(5003, 24), (24, 24)])


def loss(w, x, index):
    hidden = pr.tanh(x @ w)
    pooled = pr.segment_sum(hidden, index, 11)
    scores = pr.nn.softmax(hidden[:300] @ hidden[300:700].T)
    return pr.sum(pooled[index] * pr.nn.layer_norm(hidden, (24,))) + pr.sum(scores**2) + pr.mean(pr.var(x, 0))


def gradient_digest():
    step = pr.jit(pr.value_and_grad(loss, (0, 1)), shapes={"x": "n, 24", "index": "n"})
    digests = set()
    for _ in range(5):
        value, gradients = step(W, X, np.arange(len(X)) % 11)
        digests.add(hashlib.sha256(b"".join(y.tobytes() for y in (value, *gradients))).hexdigest())
    return sorted(digests)


def test_a_gradient_has_the_same_bits_on_any_number_of_threads():
    first, *others = (in_new_process(gradient_digest, PRIMIR_NUM_THREADS=count) for count in (1, 2, 5))
    assert len(first) == 1 and others == [first, first]


def threads_now():
    return len(os.listdir("/proc/self/task"))


def life_of_the_pool():
    step = pr.jit(lambda x: pr.tanh(x @ W))
    before, affinity = threads_now(), os.sched_getaffinity(0)
    expected = step(X)
    workers = threads_now() - before
    pinned = any(os.sched_getaffinity(int(task)) != affinity for task in os.listdir("/proc/self/task"))
    busy = time.process_time()
    time.sleep(0.5)
    busy = time.process_time() - busy

    def in_child():
        assert np.array_equal(step(X), expected) and threads_now() == 1 + workers
        assert np.array_equal(pr.jit(lambda x: x + 1)(X), X + 1)

    # The fork comes while another thread is using the pool.
    stop = threading.Event()
    caller = threading.Thread(target=lambda: [step(X) is None for _ in iter(stop.is_set, True)])
    caller.start()
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    stop.set()
    child.join()
    return {"workers": workers, "pinned": pinned, "busy": busy, "child": child.exitcode}


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="it counts threads in /proc")
def test_workers_sleep_when_idle_and_come_back_after_a_fork():
    seen = in_new_process(life_of_the_pool, PRIMIR_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1)
    assert (seen["workers"], seen["pinned"], seen["child"]) == (2, False, 0)
    assert seen["busy"] < 0.05


def test_many_threads_call_and_compile_at_once():
    shared = pr.jit(lambda x: pr.sum(pr.tanh(x @ W), 0), shapes={"x": "n, 24"})

    def work(number):
        own = pr.jit(lambda x: x * number + 1, shapes={"x": "n, 24"})
        for rows in range(1 + number, len(X), 701):
            x = X[:rows]
            np.testing.assert_allclose(shared(x), np.tanh(x @ W).sum(0, np.float64), atol=1e-3)
            np.testing.assert_array_equal(own(x), x * number + 1)

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(work, range(12)))
    assert shared.compilations == 1


def interrupted_loops():
    def count_up(limit):
        return pr.while_loop(lambda x: x < limit, lambda x: x + 1, 0)

    def heavy(limit):
        return pr.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, pr.tanh(s[1] @ W)), (0, X))[0]

    def scanned(limit):
        return pr.scan(lambda x, _: (x + 1, None), 0, length=limit.shape[1])[0]

    signal.signal(signal.SIGINT, signal.default_int_handler)
    results = []
    for function, argument in [(count_up, int), (heavy, int), (scanned, lambda n: np.zeros((0, n)))]:
        loop = pr.jit(function, shapes={"limit": "0, n"} if function is scanned else None)
        loop(argument(2))
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            loop(argument(2**45))
        results.append(int(loop(argument(3))))
    return results


def test_ctrl_c_ends_a_native_loop_and_leaves_it_usable():
    assert in_new_process(interrupted_loops) == [3, 3, 3]


@pytest.mark.parametrize(("own", "openmp", "expected"), [("3", "5", 3), ("", "5,2", 5), ("9999", "", 256)])
def test_the_environment_sets_the_thread_count(monkeypatch, own, openmp, expected):
    monkeypatch.setenv("PRIMIR_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert thread_count() == expected


@pytest.mark.parametrize("text", ["0", "-1", "two"])
def test_a_bad_thread_count_is_named(monkeypatch, text):
    monkeypatch.setenv("PRIMIR_NUM_THREADS", text)
    with pytest.raises(pr.ArgumentError, match="PRIMIR_NUM_THREADS must be a positive integer"):
        thread_count()
