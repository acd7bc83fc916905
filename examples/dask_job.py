"""An analysis on a dask cluster, from Python.

python examples/dask_job.py hepgof-demo/analysis.yaml [SCHEDULER]
"""

import sys

from distributed import Client

import hepgof
from hepgof.analysis import Analysis


def main(config: str, client: Client) -> hepgof.Result:
    analysis = Analysis(config, executor=client)
    analysis.calibrate()  # blind: the search region's data are not read
    return analysis.evaluate()


if __name__ == "__main__":
    # At a facility, pass its address, or take the Client of your dask-jobqueue cluster.
    with Client(sys.argv[2]) if sys.argv[2:] else Client(n_workers=2, threads_per_worker=1) as client:
        print(main(sys.argv[1], client))
