"""Runs the KServe checks side by side. Its argument is a scratch folder."""

import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import services
import submissions
from cluster import Namespace, run

work = Path(sys.argv[1])
namespaces = fleet, lab = Namespace("kserve-fleet"), Namespace("kserve-lab")
with ThreadPoolExecutor(8) as pool:
    list(pool.map(Namespace.set_up, namespaces))
    storage = fleet.read("deploy/kserve/storage.yaml")
    storage["spec"]["container"]["resources"]["requests"] = {
        "cpu": "10m",
        "memory": "64Mi",
    }
    fleet.apply(storage)
    submitter = submissions.Submitter(lab, work)
    checks = [
        pool.submit(services.check_a_standard_service, fleet, work),
        pool.submit(services.check_the_shipped_files, Namespace("kserve-shipped")),
        pool.submit(submissions.check_a_whole_life, submitter, fleet),
        pool.submit(submissions.check_early_refusals, submitter),
        pool.submit(submissions.check_a_secret_that_only_the_pod_misses, submitter),
        pool.submit(submissions.check_a_failed_load, submitter),
    ]

failures = [failure for check in checks if (failure := check.exception())]
for failure in failures:
    traceback.print_exception(failure)
if failures:
    sys.exit(run("kubectl", "get", "--all-namespaces", "inferenceservices,pods"))
run("kubectl", "delete", "--all-namespaces", "--all", "inferenceservices")
