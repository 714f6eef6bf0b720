"""What a target may use, and how many cores a process has."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import baton
from baton import relay
from baton.base import system, target

X86 = "llvm -mtriple=x86_64-linux-gnu"
AVX = {"sse3", "ssse3", "sse4.1", "sse4.2", "avx"}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-mcpu=ivybridge -mattr=+f16c", {*AVX, "popcnt", "f16c"}),
        ("-mattr=+fma", {*AVX, "fma"}),
        ("-mattr=+avx2", {*AVX, "avx2"}),
        ("-mattr=+lzcnt,+bmi2,+popcnt", {"lzcnt", "bmi2", "popcnt"}),
        ("-mattr=+avx512vl", {*AVX, "avx2", "fma", "f16c", "avx512f", "avx512vl"}),
        ("-mcpu=cascadelake -mattr=-fma", {*AVX, "popcnt", "avx2", "f16c", "bmi", "bmi2", "lzcnt"}),
        ("-mcpu=haswell -mattr=-sse4.1", {"sse3", "ssse3", "popcnt", "bmi", "bmi2", "lzcnt"}),
    ],
)
def test_a_feature_brings_and_takes_only_what_it_implies(flags, expected):
    assert set(target.parse(f"{X86} {flags}").features) == expected


@pytest.mark.parametrize(
    ("flags", "absent"),
    [
        ("-mcpu=ivybridge -mattr=+f16c", r"vfmadd|vpbroadcast|vp(add|madd|mul)\w+\s.*ymm"),
        ("-mattr=+avx2", "vfmadd|vcvtph2ps"),
        ("-mattr=+avxvnni", "vfmadd|zmm"),
        ("-mattr=+avx512f", r"vpmadd\w+\s.*zmm|vpdp"),
    ],
)
def test_code_keeps_to_an_unusual_set_of_features(flags, absent):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-100, 100, (5, 32), "int8"), rng.integers(-100, 100, (24, 32), "int8")
    v = rng.standard_normal((19, 24)).astype("float16")
    sums = relay.nn.dense(relay.var("x", shape=x.shape, dtype="int8"), relay.const(w), out_dtype="int32")
    half = relay.var("v", shape=v.shape, dtype="float16")
    module = baton.IRModule.from_expr(relay.nn.dense(sums.astype("float32"), half.astype("float32")))
    assert not re.search(absent, relay.build(module, f"{X86} {flags}").lib.get_source("asm"))
    if not target.incompatibility(target.parse(f"{X86} {flags}")):
        [y] = baton.compile(module, f"{X86} {flags}").run({"x": x, "v": v}).values()
        np.testing.assert_allclose(y, x.astype(float) @ w.T @ v.astype(float).T, atol=1)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100}


CORES = 8
LAYOUTS = [  # /proc/self/cgroup, the files under /sys/fs/cgroup, and the cores that they leave.
    (None, {}, CORES),
    (None, {"cpu.max": "300 100"}, 3),
    ("0::/", {"cpu.max": "max 100"}, CORES),
    ("0::/", {"cpu.max": "5000 100"}, CORES),
    ("0::/a/b:c", {"a/b:c/cpu.max": "150 100", "a/cpu.max": "400 100", "other/cpu.max": "10 100"}, 2),
    ("0::/a/b/c", {"a/b/c/cpu.max": "max 100", "a/b/cpu.max": "500 100", "a/cpu.max": "300 100"}, 3),
    ("3:cpu,cpuacct:/a/b", version_1("cpu", -1) | version_1("cpu/a", 200) | version_1("cpu/a/b", 600), 2),
    ("4:memory:/m\n3:cpu,cpuacct:/a\n0::/", version_1("cpu,cpuacct/a", 20), 1),
    ("3:cpuacct,cpu:/docker/unseen", version_1("cpu", 400), 4),
    ("5:cpuset:/a\n3:cpu:/b", version_1("cpu/a", 100) | version_1("cpu/b", -1), CORES),
]
# Its own `fopen` and `sched_getaffinity` show the library a made-up machine.
COUNTING = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
static int started;
FILE *fopen(const char *path, const char *mode) {
    char *inside;
    FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    return asprintf(&inside, ".%s", path) < 0 ? NULL : real(inside, mode);
}
int sched_getaffinity(pid_t process, size_t bytes, cpu_set_t *set) {
    CPU_ZERO(set);
    for (int core = 0; core < CORES; core++) CPU_SET(core, set);
    return 0;
}
int pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*work)(void *), void *team) {
    return started++, 0;
}
int main(void) {
    float x = 1, y;
    return model_run(&x, &y) ? 0 : 1 + started;
}
"""


@pytest.fixture(params=LAYOUTS)
def cores(request, tmp_path):
    """Lays the files out under `tmp_path`."""
    groups, limits, expected = request.param
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in limits.items()}}.items():
        if text is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
    return expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")
def test_python_keeps_to_the_tightest_quota(cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES), raising=False)
    monkeypatch.setattr(system, "Path", lambda name: tmp_path / name[1:] if name.startswith("/") else Path(name))
    assert target.available_cores() == cores


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("linking needs a C compiler")
    folder = tmp_path_factory.mktemp("counting")
    baton.export_shared_library(baton.IRModule.from_expr(-relay.var("x", shape=(1,))), folder / "model.so")
    (folder / "main.c").write_text(COUNTING)
    command = ["cc", f"-DCORES={CORES}", "main.c", "model.so", "-Wl,-rpath,$ORIGIN", "-ldl", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "main"


def test_a_shared_library_keeps_to_the_tightest_quota(cores, tmp_path, counting):
    assert subprocess.run([counting], cwd=tmp_path, check=False).returncode == cores
