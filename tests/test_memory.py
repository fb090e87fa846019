"""The memory check sees every limit in force, and leaves no fit to run out just under it."""

import subprocess
import sys

import pytest

from kernelthesis._core.memory import group_limits


@pytest.mark.parametrize(
    ("membership", "folder", "file"),
    [
        ("0::/slurm/job/step", "", "memory.max"),
        ("4:memory:/slurm/job/step", "memory", "memory.limit_in_bytes"),
    ],
)
def test_a_batch_jobs_limit_is_found(membership, folder, file, tmp_path):
    job = tmp_path / folder / "slurm" / "job"
    (job / "step").mkdir(parents=True)
    (job / file).write_text("6000000000\n")
    (job / "step" / file).write_text("max\n")
    assert group_limits(f"1:cpu:/other\n{membership}", tmp_path) == [6_000_000_000]


LARGEST_ACCEPTED = """
import resource
import numpy as np
from kernelthesis import OVKRegressor

X = np.random.default_rng(0).normal(size=(6000, 3))
OVKRegressor(loss="huber").fit(X[:500], X[:500])  # BLAS takes its buffers
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 150 * 2**20, resource.RLIM_INFINITY))
for loss in "squared", "huber":
    for n in range(6000, 0, -50):
        try:
            print(n, OVKRegressor(loss=loss).fit(X[:n], X[:n]).dual_gap_)
            break
        except ValueError as error:
            assert "landmarks" in str(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space, as only Linux does")
def test_the_largest_dense_fit_that_is_accepted_finishes():
    lines = subprocess.check_output(
        [sys.executable, "-c", LARGEST_ACCEPTED], text=True
    ).splitlines()
    assert len(lines) == 2
    for n, gap in map(str.split, lines):
        assert 1000 < int(n) < 6000 and float(gap) <= 1e-6
