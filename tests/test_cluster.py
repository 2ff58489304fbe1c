"""A real Ray cluster of two nodes, on loopback."""

import os
import sys
import threading
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_learning

import outrider
from outrider.study.pools.cluster import ClusterPool

# Read as Ray is imported: with this at 0, nodes take the loopback address.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Outrider sets this too, but only before its own import of Ray.
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
ray = pytest.importorskip("ray")
pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def cluster(monkeypatch):
    from ray.cluster_utils import Cluster

    # Even with the dashboard and usage statistics off, the dashboard's process asks cloud
    # metadata addresses where it runs, and reports that statistics are off. So it never starts.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    local = {
        "node_ip_address": "127.0.0.1",
        "num_cpus": 1,
        "resources": {"TPU": 0},
        "include_dashboard": False,
    }
    quick_to_notice = {"health_check_period_ms": 500, "health_check_failure_threshold": 6}
    started = Cluster(
        True, head_node_args={**local, "_system_config": quick_to_notice}, enable_token_auth=False
    )
    second = started.add_node(**local)
    yield started, second
    ray.shutdown()
    started.shutdown()


@pytest.mark.slow
def test_a_study_survives_a_node_dying_and_equals_the_local_one(cluster):
    (started, second), out = cluster, Path("cluster").resolve()
    deep = {"learner": "dqn", "bonus": "dance", "mode": "integrated", "steps": 12_000}
    study = {"envs": ["outrider/DeepSea-v0"], "agents": [deep, {"learner": "dyna"}], "seeds": 2}
    killed = []

    def kill_in_mid_run():
        while len(list(out.glob("runs/*dqn*/seed-*/events*"))) < 2:
            time.sleep(0.02)
        killed.append(not list(out.glob("runs/*dqn*/seed-*/checkpoint.pt")))
        started.remove_node(second, allow_graceful=False)

    threading.Thread(target=kill_in_mid_run, daemon=True).start()
    remote = outrider.run_study(study, ray=started.address, out=out, quiet=True).summary
    assert killed == [True]
    assert len(list(out.glob("runs/*dqn*/seed-*/events*"))) == 3  # one run started twice
    local = outrider.run_study(study, out="local", quiet=True).summary
    pd.testing.assert_frame_equal(
        *(summary.drop(columns="train_seconds") for summary in (remote, local))
    )
    weights = [
        outrider.load(folder, 1, which={"learner": "dqn"}).network.state_dict()
        for folder in (out, "local")
    ]
    np.testing.assert_equal(*({name: w.numpy() for name, w in each.items()} for each in weights))


def test_checkpoints_travel_both_ways_and_faults_come_back(cluster):
    address = cluster[0].address
    study = {
        "envs": ["outrider/DeepSea-v0"],
        "agents": [{"learner": "ppo"}],
        "set": {"rollout": 8, "eval_every": 500},
    }
    outrider.run_study(study, steps=1000, ray=address, out="cluster", quiet=True)
    outrider.run_study(study, steps=2000, ray=address, out="cluster", quiet=True)
    assert_same_learning("cluster", outrider.run_study(study, steps=2000, out="local", quiet=True))

    (checkpoint,) = Path("cluster").rglob("checkpoint.pt")
    checkpoint.write_bytes(b"damaged")
    with pytest.raises(outrider.RunError, match=r"cluster.runs.*checkpoint\.pt is damaged"):
        outrider.run_study(study, steps=3000, ray=address, out="cluster", quiet=True)
    for impossible in ({"device": "cuda"}, {"cpus_per_run": 2}):
        with pytest.raises(outrider.UsageError, match="No node"):
            outrider.run_study(study, ray=address, **impossible)


def test_a_worker_with_a_gpu_serves_one_call(cluster):
    started, second = cluster
    started.remove_node(second)
    started.add_node(num_cpus=1, num_gpus=1, node_ip_address="127.0.0.1", resources={"TPU": 0})
    pool = ClusterPool(started.address, None, "cuda", None, 0.5)
    task = pool._remote(lambda: os.getpid(), 1, 0.5)
    assert len({ray.get(task.remote()) for _ in range(3)}) == 3


@pytest.mark.slow
def test_unlike_nodes_run_what_fits_and_say_what_does_not(cluster, monkeypatch):
    started, second = cluster
    started.remove_node(second)
    local = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}
    large = started.add_node(num_cpus=4, **local)
    started.add_node(num_cpus=1, num_gpus=1, **local)

    class Screen(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, (44, 44), np.uint8)
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros((44, 44), np.uint8), {}

        def step(self, action):
            warnings.warn("The screen is dark.", stacklevel=1)
            sys.exit(0)

    study = {"envs": [Screen], "agents": ["none"], "steps": 64, "set": {"precision": "float32"}}
    shared = {"ray": started.address, "quiet": True}
    with pytest.raises(outrider.UsageError, match=r"No node .* the 4 CPUs and a GPU"):
        outrider.run_study(study, cpus_per_run=4, **shared)
    # By default the job is sized for the node with the GPU, which is only declared.
    with pytest.raises(outrider.RunError, match=r"PyTorch sees no such GPU|SystemExit"):
        outrider.run_study(study, **shared)
    with (
        pytest.warns(UserWarning, match="The screen is dark"),
        pytest.raises(outrider.RunError, match=r"exit\(0\) was called \(in step"),
    ):
        outrider.run_study(study, device="cpu", **shared)

    schedule = ClusterPool.schedule

    def lose_the_node_and_run(*arguments):
        started.remove_node(large, allow_graceful=False)
        return schedule(*arguments)

    monkeypatch.setattr(ClusterPool, "schedule", lose_the_node_and_run)
    monkeypatch.setattr("outrider.study.pools.cluster.NODE_SECONDS", 2)
    with pytest.raises(outrider.RunError, match="No node of the cluster has the 4 CPUs"):
        outrider.run_study(study, device="cpu", **shared)
