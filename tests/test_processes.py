"""Runs that are killed, and runs shared among processes."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from fslib.records import Record

TOY = str(Path(__file__).with_name("train_toy.py"))
EXACT = ("freeze_bn=True", "precision='float32'")


def launch(cache, *words, processes=1):
    command = [sys.executable]
    if processes > 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    env = os.environ | loopback | {"FSLIB_CACHE": str(cache), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [*command, *map(str, words)], env=env, capture_output=True, text=True, timeout=300
    )


def train(folder, *changes, processes=1):
    done = launch(folder, TOY, folder / "out.pt", *changes, processes=processes)
    assert done.returncode == 0, done.stderr
    return torch.load(folder / "out.pt")


def test_a_run_killed_with_sigkill_resumes_to_the_same_weights(tmp_path):
    whole = train(tmp_path / "whole")
    # Killed in pre-training's second epoch, and then in meta-training's second.
    for step in (7, 8 + 4):
        killed = launch(tmp_path / "cut", TOY, tmp_path / "never.pt", f"kill_at={step}")
        assert killed.returncode == -signal.SIGKILL
    resumed = train(tmp_path / "cut")
    assert (whole["steps"], resumed["steps"]) == (18, 4)
    assert_close(resumed["weights"], whole["weights"], atol=0, rtol=0)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return train(tmp_path_factory.mktemp("alone"), *EXACT)


def test_two_processes_resume_and_reach_the_weights_of_one(alone, tmp_path):
    # Batches of 15 images and of 3 tasks: the two processes' shares are unequal.
    killed = launch(tmp_path, TOY, tmp_path / "never.pt", *EXACT, "kill_at=10", processes=2)
    assert killed.returncode != 0
    together = train(tmp_path, *EXACT, processes=2)
    assert together["steps"] == 10
    assert together["trained"] == [("DistributedDataParallel", 1), ("DistributedDataParallel", 7)]
    assert_close(together["weights"], alone["weights"], atol=1e-5, rtol=0)


def test_two_processes_accumulate_gradients_too(alone, tmp_path):
    together = train(tmp_path, *EXACT, "chunk=1", processes=2)
    assert_close(together["weights"], alone["weights"], atol=1e-5, rtol=0)


def test_under_torchrun_one_process_writes_the_record(tmp_path):
    ids = ["meta-table-1", "attention-table-1"]
    words = ["-m", "fslib", "reproduce", *ids, "--profile", "smoke", "--out", tmp_path]
    # One task a step leaves the second process nothing of its own to do.
    done = launch(tmp_path, *words, "--set", "meta.batch=1", processes=2)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Record: ") == 2
    record = Record.load(tmp_path / "smoke", "meta-table-1")
    assert len(record.table) == 4 and record.about["processes"] == 2
