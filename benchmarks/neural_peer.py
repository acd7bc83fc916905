"""Print the wall-clock and CPU seconds of one epoch of the NPLM package, on a toy from benchmarks/neural.py.

It is a script of its own, since the package's TensorFlow may live in another environment than hepgof.
"""

import sys
import time

import numpy as np
import tensorflow as tf
from NPLM import NNutils

EPOCHS = 10


def main():
    toy = np.load(sys.argv[1])
    events, size = toy["events"].astype(np.float32), int(toy["size"])
    is_data = np.arange(len(events)) >= size
    target = np.column_stack([is_data, np.where(is_data, 1, toy["expected"] / size)]).astype(np.float32)
    widths = [events.shape[1], *toy["layers"].tolist(), 1]
    model = NNutils.imperfect_model(
        (None, widths[0]),
        [],
        [],
        [],
        [],
        0.0,
        0.0,
        0.0,
        1.0,
        widths,
        float(toy["clip"]),
        "NORM",
        train_nu=False,
    )
    model.nu_s = model.nu_n  # its training loop logs this, even where there is no shape nuisance
    optimiser = tf.keras.optimizers.legacy.Adam()

    def seconds(epochs):
        start, busy = time.perf_counter(), time.process_time()
        NNutils.train_model(model, events, target, NNutils.imperfect_loss, optimiser, epochs, 10_000)
        return np.array([time.perf_counter() - start, time.process_time() - busy])

    seconds(2)
    print(*(seconds(1 + EPOCHS) - seconds(1)) / EPOCHS)


if __name__ == "__main__":
    main()
