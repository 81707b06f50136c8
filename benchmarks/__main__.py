"""python -m benchmarks [WORD ...] [--alone]: run the jobs named by a word; `--alone` skips the peers."""

import os
import sys

from benchmarks.timing import ONE_THREAD, Skipped, seconds


def shown(duration):
    return f"{duration * 1e3:.3g} ms" if duration < 0.9995 else f"{duration:.3g} s"


def main(arguments):
    os.environ.update(ONE_THREAD)
    from benchmarks import (
        class_jobs,
        glmm_jobs,
        history_jobs,
        joint_jobs,
        later_jobs,
        level_jobs,
        link_jobs,
        residual_jobs,
        response_jobs,
    )

    words, skipped = [word for word in arguments if word != "--alone"], []
    print("| Job | jointmix | Peer: its time, and that over ours |\n|---|---|---|")
    for job in (
        *joint_jobs.JOBS,
        *glmm_jobs.JOBS,
        *response_jobs.JOBS,
        *residual_jobs.JOBS,
        *history_jobs.JOBS,
        *link_jobs.JOBS,
        *level_jobs.JOBS,
        *class_jobs.JOBS,
        *later_jobs.JOBS,
    ):
        if words and not any(word in job.name for word in words):
            continue
        try:
            data = job.data()
        except Skipped as reason:
            skipped.append(f"{job.name}: its data come with an R package: {reason}")
            continue
        ours, cells = seconds(job.ours(data)), []
        for name, peer in ({} if "--alone" in arguments else job.peers).items():
            try:
                theirs = peer(data)
                cells.append(f"{name} {shown(theirs)}, **{float(f'{theirs / ours:.3g}'):g}×**")
            except Exception as reason:
                skipped.append(f"{job.name}: {name}: {reason}")
        name = job.name.replace("|", "\\|")
        print(f"| {name} | {shown(ours)} | {'; '.join(cells)} |", flush=True)
    for line in skipped:
        print(f"Skipped {line}")


main(sys.argv[1:])
