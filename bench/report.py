import statistics
import time


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def median(samples):
    return statistics.median(samples)


def times(title, samples, *, against=None, at_most=None):
    """Print p50, p90 and p99. With a baseline, also the ratio of the medians and whether it meets the target."""
    ordered = sorted(samples)
    p90, p99 = (ordered[min(len(ordered) - 1, int(len(ordered) * part))] for part in (0.9, 0.99))
    figures = f"p50 {median(samples) * 1e3:7.1f}  p90 {p90 * 1e3:7.1f}  p99 {p99 * 1e3:7.1f} ms  n={len(samples)}"
    line(title, figures, against and median(samples) / median(against), at_most=at_most)


def line(title, figures, ratio=None, *, at_most=None, at_least=None):
    verdict = "" if ratio is None else f"  {ratio:.3f}x"
    if at_most or at_least:
        met = ratio <= at_most if at_most else ratio >= at_least
        verdict += f" (target {'<=' if at_most else '>='} {at_most or at_least:.3g}): {'met' if met else 'MISSED'}"
    print(f"  {title:<66} {figures}{verdict}", flush=True)
