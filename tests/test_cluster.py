"""A real Ray cluster of two nodes, on loopback."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_learning

import outrider

# Read as Ray is imported: with this at 0, nodes take the loopback address.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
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
    with pytest.raises(outrider.RunError, match="is damaged"):
        outrider.run_study(study, steps=3000, ray=address, out="cluster", quiet=True)
    for impossible in ({"device": "cuda"}, {"cpus_per_run": 2}):
        with pytest.raises(outrider.UsageError, match="No node"):
            outrider.run_study(study, ray=address, **impossible)
