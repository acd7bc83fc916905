"""One-dimensional histograms as ROOT itself stores them."""

import numpy as np
import uproot
from uproot.writing import identify


def th1(counts, labels=None, *, dtype="f8", entries=None, squares=None, titles=("", "")):
    """`labels` maps bin numbers, from 1, to text, in the order in which they were set."""
    listed = None
    if labels:
        listed = identify.to_THashList([identify.to_TObjString(text) for text in labels.values()])
        for item, number in zip(listed, labels, strict=True):
            item._bases[0]._members["@fUniqueID"] = number
    axis = identify.to_TAxis("xaxis", titles[1], len(counts), 0, len(counts), fLabels=listed)
    total, squares = float(np.sum(counts)), None if squares is None else np.pad(np.array(squares, float), 1)
    contents = np.pad(counts, 1).astype(dtype)
    return identify.to_TH1x("h", titles[0], contents, entries or total, total, 0, 0, 0, squares, axis)


def stored(path, **histograms):
    """The histograms, written to a file and read again."""
    with uproot.recreate(path) as file:
        file.update(histograms)
    with uproot.open(path) as file:
        return [file[name] for name in histograms]
