"""python -m benchmarks.random_models [COUNT [FIRST [FEATURE...]]]: random models, held to every invariant.

Every case has each FEATURE. One written as `a|b|c` gives the seeds each of those in turn.
"""

import sys
import time
from collections import Counter

import numpy as np
from scipy import stats

from tests.random_models.cases import draw
from tests.random_models.running import judge

#: CPU seconds for one case, with its refits.
TOO_SLOW = 120.0


def main(count=2000, first=0, wanted=()):
    alternatives = [one.split("|") for one in wanted]
    endings = Counter()
    seconds = {}
    errors = []
    failures = 0
    for seed in range(first, first + count):
        case = draw(seed, *(choices[seed % len(choices)] for choices in alternatives))
        began = time.process_time()
        verdict = judge(case)
        seconds[seed] = time.process_time() - began
        endings[verdict.ending] += 1
        errors += verdict.errors
        if verdict.broken:
            failures += 1
            print(f"seed {seed} ({', '.join(case.names)})", *verdict.broken, sep="\n    ", flush=True)
    print("| How it ended | Cases |\n|---|---|")
    for ending, times in endings.most_common():
        print(f"| {ending} | {times:,} |")
    print(f"{failures:,} of {count:,} cases broke an invariant.")
    if errors:
        covered = np.mean(np.abs(errors) < stats.norm.ppf(0.975))
        print(
            f"Of {len(errors):,} coefficients, {covered:.1%} were within 1.96 standard errors of the truth."
        )
    slowest = max(seconds, key=seconds.get)
    print(f"They took {sum(seconds.values()):.0f} CPU seconds; seed {slowest} took {seconds[slowest]:.1f}.")
    return failures > 0 or seconds[slowest] > TOO_SLOW


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3]), wanted=sys.argv[3:]))
