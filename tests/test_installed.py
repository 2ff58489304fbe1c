"""Outrider as users run it: from a script with no main guard, piped, and installed read-only."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import outrider

SCRIPT = """
import gymnasium, outrider
from gymnasium import spaces

PAY = 7.0

class Lever(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return self.observation_space.low.copy(), {}

    def step(self, action):
        return self.observation_space.low.copy(), PAY, True, False, {}

class Constant(outrider.Bonus):
    def reward(self, batch):
        return 1 + 0 * batch.obs[:, 0]

class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

gymnasium.register("Wrapped-v0", Lever, additional_wrappers=(Doubled.wrapper_spec(),))
gymnasium.register("Lever-v0", Lever)
gymnasium.register("Named-v0", "__main__:Lever")
agents = [{"bonus": Constant}]
study = {"envs": [Lever, "Lever-v0", "Named-v0", "__main__:Lever-v0", "Wrapped-v0"]}
study |= {"agents": agents, "steps": 64}
assert list(outrider.run_study(study, workers=2).summary.final_return) == [PAY] * 4 + [2 * PAY]
"""


def python(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, env=os.environ | variables, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    return done


def test_workers_get_what_was_defined_at_a_prompt_and_piped_output_is_plain():
    done = python("-c", SCRIPT)
    assert b"Report:" in done.stdout and done.stderr == b""
    assert b"\x1b" not in done.stdout and b"\r" not in done.stdout.replace(b"\r\n", b"")


@pytest.mark.slow
def test_a_second_tabular_run_compiles_nothing_though_the_install_cannot_be_written_to():
    shutil.copytree(
        Path(outrider.__file__).parent,
        "site/outrider",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A file in the cache folder's place stops even an administrator from writing there.
    for package in Path("site").rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    counting = (
        "import outrider, sys; from numba.core.event import install_recorder\n"
        "with install_recorder('numba:compile') as compiled:\n"
        "    outrider.train('outrider/Maze-v0', 'dyna', steps=99, out=sys.argv[1], quiet=True)\n"
        "assert 'torch' not in sys.modules and outrider.__file__.startswith(sys.path[1])\n"
        "print(len(compiled.buffer))"
    )
    places = {"PYTHONPATH": str(Path("site").resolve()), "XDG_CACHE_HOME": str(Path.cwd())}
    first, second = (int(python("-c", counting, out, **places).stdout) for out in "ab")
    assert first > 0 == second
