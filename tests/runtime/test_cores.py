"""The default number of threads, in containers with a quota of CPU time."""

import math
import os

import pytest

from relaylite.runtime import cores

V1 = "5:memory:/a\n4:cpu,cpuacct:/docker/a\n3:cpuset:/a\n"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("0::/a\n", {"other/cpu.max": "100000 100000"}, math.inf),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 3),
        (V1, {"cpu/docker/a/cpu.cfs_quota_us": "50", "cpu/docker/a/cpu.cfs_period_us": "100"}, 0.5),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_tightest_quota_is_found(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership} if membership else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "threads"), [(0.5, 1), (2.5, 2), (64, 8), (math.inf, 8)])
def test_threads_stay_within_the_cores_and_the_quota(monkeypatch, quota, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    assert cores.available_cores() == threads
