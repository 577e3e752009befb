"""The runtimes of model files. Each loads a file, and gives a function from a feed to the outputs."""

import os
import sys

import numpy as np


def _threads():
    return int(os.environ["OMP_NUM_THREADS"])


def primir(path):
    from primir.onnx import InferenceSession

    session = InferenceSession(path)
    return lambda feed: session.run(None, feed)


def onnx_runtime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = _threads(), 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def paddle_inference(path):
    from paddle import inference

    config = inference.Config(path, path.removesuffix(".json") + ".pdiparams")
    config.enable_onednn()
    config.set_cpu_math_library_num_threads(_threads())
    config.disable_glog_info()
    predictor = inference.create_predictor(config)

    def run(feed):
        for name, array in feed.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run


RUNTIMES = {"primir": primir, "ONNX Runtime": onnx_runtime, "Paddle Inference": paddle_inference}

if __name__ == "__main__":
    # The start-up rows time this script, up to its first result and without the interpreter's shutdown.
    library, model, inputs, output = sys.argv[1:]
    np.save(output, RUNTIMES[library](model)(dict(np.load(inputs)))[0])
    os._exit(0)
