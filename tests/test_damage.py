"""A stored file that is damaged, missing or another run's is named, and nothing is overwritten."""

import shutil
import zipfile
from pathlib import Path

import pytest
import torch

import outrider

pytestmark = pytest.mark.usefixtures("no_report")
FIXTURES = Path(__file__).parent / "fixtures"
PPO = {"env": "outrider/Maze-v0", "learner": "ppo", "bonus": "none", "hidden": [4], "out": "run"}
PPO |= {"rollout": 4, "eval_every": 64, "horizon": 4}


def flip_a_bit(path, text):
    """In the middle of the largest member whose name has this text."""
    with zipfile.ZipFile(path) as archive:
        member = max(
            (m for m in archive.infolist() if text in m.filename), key=lambda m: m.file_size
        )
    data = bytearray(path.read_bytes())
    lengths = data[member.header_offset + 26 : member.header_offset + 30]
    header = 30 + int.from_bytes(lengths[:2], "little") + int.from_bytes(lengths[2:], "little")
    data[member.header_offset + header + member.compress_size // 2] ^= 1
    path.write_bytes(data)


def stored_work():
    kinds = ("*.npz", "*.pt")
    return {path: path.read_bytes() for kind in kinds for path in Path("run").rglob(kind)}


def one(pattern):
    (path,) = Path("run").rglob(pattern)
    return path


@pytest.mark.parametrize(
    ("pattern", "member"),
    [("checkpoint.pt", "/data/"), ("results-*", "policy/"), ("picture.npz", "")],
)
def test_one_changed_bit_is_refused_until_the_file_is_deleted(train, pattern, member):
    train(**PPO, steps=64)
    flip_a_bit(path := one(pattern), member)
    before = stored_work()
    with pytest.raises((outrider.RunError, outrider.UsageError), match=f"{path.name} is damaged"):
        train(**PPO, steps=128)
    assert stored_work() == before
    path.unlink()
    assert list(train(**PPO, steps=128).summary.steps) == [128]
    assert one("picture.npz")


def test_an_old_checkpoint_is_checked_too():
    shutil.copytree(FIXTURES / "format-1", "run")
    flip_a_bit(one("*-ppo-*/seed-0/checkpoint.pt"), "/data/")
    dqn = one("*-dqn-*/seed-0")
    shutil.copytree(dqn, dqn.with_name("seed-1"))
    with pytest.raises(outrider.RunError, match=r"(?s)belongs to \S+/seed-0.*match its checksum"):
        outrider.run_study(
            FIXTURES / "format-1.toml", steps=288, seeds=2, workers=1, out="run", quiet=True
        )


def test_a_program_that_turns_off_checksums_can_still_continue(train):
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        for steps in (64, 128):
            assert list(train(**PPO, steps=steps).summary.steps) == [steps]


@pytest.mark.parametrize("pattern", ["seed-0/checkpoint.pt", "results-*", "settings.json"])
def test_a_file_from_another_run_is_refused(train, pattern):
    names = [train(**PPO, steps=64, lr=lr).summary.run[0] for lr in (0.01, 0.02)]
    shutil.copy(*(one(f"{name}/{pattern}") for name in names))
    with pytest.raises((outrider.RunError, outrider.UsageError), match=f"belongs to .*{names[0]}"):
        train(**PPO, steps=128, lr=0.02)


def test_a_checkpoint_from_another_seed_is_refused(train):
    train(**PPO, steps=64)
    shutil.copytree(one("seed-0"), one("seed-0").with_name("seed-1"))
    with pytest.raises(outrider.RunError, match=r"seed-1.checkpoint\.pt.*belongs to \S+/seed-0"):
        train(**PPO, steps=128, seed=1)


@pytest.mark.parametrize("name", ["outrider.json", "settings.json"])
def test_a_missing_record_is_named(train, name):
    train(**PPO, steps=64)
    one(name).unlink()
    before = stored_work()
    for command in (lambda: train(**PPO, steps=128), lambda: outrider.make_report("run")):
        with pytest.raises(outrider.UsageError, match=f"{name} is missing"):
            command()
    assert stored_work() == before and not list(Path("run").rglob(name))


def test_a_dangling_link_is_named(train):
    Path("run").symlink_to("nowhere")
    with pytest.raises(outrider.UsageError, match="link to nowhere"):
        train(**PPO, steps=64)
