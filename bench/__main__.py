"""`python -m bench [PART...]` prints the figures as the rows of bench/README.md."""

import sys

from bench import (
    clouds,
    daily,
    engine_runs,
    fleet,
    history,
    inputs,
    making,
    nodes,
    own_hosts,
    page,
    runs,
    spending,
    terminating,
    transfers,
    waits,
    warm,
    written,
)

PARTS = {
    "floor": engine_runs.against_the_floor,
    "first-step": waits.first_step,
    "dry-gcp": waits.dry_gcp,
    "list": fleet.listing,
    "list-s3": daily.on_s3,
    "start": daily.starting,
    "ssh": daily.reaching,
    "reap": fleet.reaping,
    "memory": engine_runs.peak_memory,
    "offers": spending.offers,
    "choosing": spending.choosing,
    "cost": spending.cost,
    "clouds-offers": clouds.offers,
    "dry-aws": clouds.dry_aws,
    "lanes-off": clouds.lanes_off,
    "aws-limits": clouds.aws_limits,
    "vast-limits": clouds.vast_limits,
    "hosts": own_hosts.asking,
    "claim": own_hosts.provisioning,
    "warm": warm.running_again,
    "status": warm.status_among_many,
    "queue": warm.long_queue,
    "run": runs.nothing_to_nothing,
    "release": runs.release,
    "written": written.against_git_status,
    "terminate": terminating.against_the_release,
    "log-delay": runs.log_delay,
    "sweep": runs.sweep,
    "up-to-date": making.nothing_to_do,
    "parallel": making.against_gnu_parallel,
    "billed": making.billed_time,
    "next-job": making.from_job_to_job,
    "planning": making.planning,
    "history": history.against_the_trackers,
    "history-s3": history.with_nothing_new,
    "events": history.a_million_points,
    "page-table": page.table,
    "page-log": page.log,
    "page-metric": page.metric_delay,
    "rclone": transfers.against_rclone,
    "checkpoint": transfers.checkpoint,
    "large-log": transfers.large_log,
    "ten-times": transfers.ten_times,
    "push": inputs.against_rsync,
    "push-again": inputs.unchanged_and_tenfold,
    "push-bucket": inputs.from_a_bucket,
    "push-hub": inputs.from_the_hub,
    "overlap": inputs.beside_an_install,
    "nodes-start": nodes.starting,
    "nodes-steps": nodes.training,
    "nodes-loss": nodes.losses,
    "nodes-input": nodes.an_input,
    "nodes-many": nodes.many,
}
GROUPS = {
    "clouds": ("clouds-offers", "dry-aws", "lanes-off", "aws-limits", "vast-limits"),
    "nodes": tuple(part for part in PARTS if part.startswith("nodes-")),
}

asked = [part for word in sys.argv[1:] for part in GROUPS.get(word, [word])]
if set(asked) - PARTS.keys():
    sys.exit(f"Choose from: {' '.join([*PARTS, *GROUPS])}")
print("| Measure | Figure | Target | Met | Detail |\n|---|---|---|---|---|")
for part in asked or PARTS:
    for figure in PARTS[part]():
        met = "yes" if round(figure.value, 2) <= figure.target else "no"
        print(f"| {figure.measure} | {figure.value:.2f} | {figure.target:.3g} | {met} | {figure.detail} |", flush=True)
