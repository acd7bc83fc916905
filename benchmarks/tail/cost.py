"""The CPU time of following the default search to 5σ at the papers' sizes, on synthetic events."""

import resource
import time
from itertools import islice

import numpy as np
from scipy import stats

import hepgof
from hepgof.inference.ascent import ascent, chain_count
from hepgof.inference.calibration import prepare
from hepgof.inference.splitting import TOYS_PER_LEVEL, Climb, chance_after
from hepgof.inference.toys import Job

PLAIN = 19  # toys, so that the time is the tail's


def events(rng, count, features, center=0.0, width=1.0):
    """Correlated features, every other one with a long tail."""
    z = rng.normal(size=(count, features))
    z = center + width * (z + 0.4 * np.roll(z, 1, axis=1)) / np.hypot(1, 0.4)
    return np.where(np.arange(features) % 2, z, np.exp(0.5 * z))


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def peak_memory():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB at most"


def five_features():
    """20,000 events against 120,000, with a broad excess that the joint kernels see at about 5σ."""
    rng = np.random.default_rng(0)
    reference = hepgof.Reference(events(rng, 120_000, 5), expected=20_000)
    background, excess = events(rng, 20_000, 5), events(rng, 1024, 5, [0.6, -0.6, 0.6, -0.6, 0], 0.6)
    kernels, low, high = hepgof.calibrate(reference, hepgof.KernelNPLM(), toys=300, rng=0), 0, len(excess)
    while high - low > 8:  # their χ² serves to choose the size of the signal
        middle = (low + high) // 2
        data = np.vstack([excess[:middle], background[middle:]])
        channels = kernels.evaluate(data, max_significance=None).by_channel.values()
        weak = min(channel.asymptotic_pvalue or 1 for channel in channels) * 12 > stats.norm.sf(5)
        low, high = (middle, high) if weak else (low, middle)
    calibration = prepare(reference, None, PLAIN, 1)
    plain = calibration.evaluate(data, max_significance=None)
    result, seconds = timed(lambda: calibration.follow(plain, data))
    print(f"{middle} signal events:", *result.summary[:3], sep="\n  ")
    print(f"Following took {seconds:.0f} s of CPU, and {peak_memory()}.")


def twenty_one_features(levels=2, pilot=400):
    """100,000 events against 600,000. Two chains climb two levels of the narrowest joint kernel."""
    rng = np.random.default_rng(0)
    reference, data = hepgof.Reference(events(rng, 600_000, 21), expected=100_000), events(rng, 100_000, 21)
    calibration = prepare(reference, None, PLAIN, 1)

    def freeze():
        observation = calibration.model.observe_pooled(data, same_choices=True)
        job = Job(
            observation.model, [m.freeze(observation.model) for m in calibration.methods], observation.at
        )
        job.measure(observation.batch)
        return job

    job, setting_up = timed(freeze)
    ranking = timed(lambda: job(range(job.batch_size)))[1] * pilot / job.batch_size
    trials, name = len(job.statistics) * len(job.statistics[0].channels), job.statistics[0].channels[0]
    climb = Climb(job.model, *job.statistics[0].only(0, np.inf), job.at, np.inf, 1e-300)
    steps = ascent(climb, levels, None, scouting=True)
    times = [time.process_time(), *(time.process_time() for _ in islice(steps, levels))]
    each = (times[-1] - times[1]) / (levels - 1) / 2
    needed = next(k for k in range(1, 100) if trials * chance_after(k) < stats.norm.sf(5))
    print(
        f"Measured: {setting_up:.0f} s to set up, and {1000 * each / TOYS_PER_LEVEL:.0f} ms a toy of {name}."
    )
    climbing = chain_count(climb.statistic) * needed * each
    print(
        f"Extrapolated: {ranking:.0f} s to rank the channels, and {climbing:.0f} s for {needed} levels; "
        f"{(setting_up + ranking + climbing) / 60:.0f} minutes of CPU in all, and {peak_memory()}."
    )
