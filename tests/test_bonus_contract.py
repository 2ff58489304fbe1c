"""What holds for every bonus."""

import contextlib
import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from helpers import stored
from toy_envs import ACTIONS, OBSERVATIONS, Counter, Echo

import outrider
from outrider.bonuses import BONUSES
from outrider.networks.state import NotData, Stateful, freeze, thaw

NAMES = [*BONUSES, "rnd+e3b", "dance*first-visit"]
VECTOR, CHOICE = spaces.Box(-1, 1, (4,)), spaces.Discrete(5)


def rollout(seed=0, length=7, num_envs=3, observations=VECTOR, actions=CHOICE):
    drawn = []
    for index, space in enumerate((observations, actions, observations)):
        batched = batch_space(batch_space(space, num_envs), length)
        batched.seed(3 * seed + index)
        drawn.append(batched.sample())
    return [*drawn, np.random.default_rng(seed).random((length, num_envs)) < 0.1]


def make(name, **options):
    return outrider.make_bonus(name, VECTOR, CHOICE, num_envs=3, **options)


def size_in_bytes(bonus):
    file = io.BytesIO()
    torch.save(bonus.state_dict(), file)
    return file.tell()


@pytest.mark.parametrize("name", NAMES)
def test_conforms(name):
    outrider.check_bonus(name)


@pytest.mark.parametrize("name", NAMES)
def test_takes_every_space_and_scales_to_one(name):
    observations = [space for space, _ in OBSERVATIONS.values()] + [
        spaces.Box(0, 255, (4, 84, 84), np.uint8)
    ]
    actions = [space for space, _ in ACTIONS.values()] * 3
    for pair in zip(observations, actions, strict=False):
        bonus = outrider.make_bonus(name, *pair, num_envs=3)
        bonuses = bonus.process(*rollout(0, 7, 3, *pair))
        assert bonuses.shape == (7, 3)
        # The first bonus that is not 0 is the whole of the root mean square so far.
        first = np.flatnonzero(bonuses)[0]
        assert abs(bonuses.flat[first]) == pytest.approx(np.sqrt(first + 1), rel=1e-4), pair


@pytest.mark.parametrize("name", NAMES)
def test_an_update_moves_every_trainable_parameter_and_no_frozen_one(name):
    bonus = make(name)
    before = {key: parameter.clone() for key, parameter in bonus.named_parameters()}
    with torch.no_grad():
        bonus.process(*rollout())
    moved = {
        key: not torch.equal(parameter, before[key]) for key, parameter in bonus.named_parameters()
    }
    assert moved == {key: parameter.requires_grad for key, parameter in bonus.named_parameters()}


@pytest.mark.parametrize("name", NAMES)
def test_memory_stays_flat_over_ten_times_the_episodes(name, monkeypatch):
    monkeypatch.setattr(
        "outrider.networks.state.LARGE_ARRAY", np.inf
    )  # tables compress less as they fill
    bonus, sizes = make(name), []
    for seed in range(10):
        bonus.process(*rollout(seed, length=100))
        sizes.append(size_in_bytes(bonus))
    assert sizes[-1] <= sizes[0] + 1024


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("name", NAMES)
def test_trains_with_both_learners_in_every_mode(train, name):
    for learner, does in (("dqn", "discrete"), ("ppo", "box")):
        for mode in ("integrated", "decoupled", "decoupled-intrinsic"):
            result = train(
                Echo,
                learner,
                name,
                mode,
                env_args={"sees": "tuple", "does": does},
                steps=192,
                eval_every=192,
                final_episodes=8,
            )
            assert np.isfinite(stored(result).curves["bonus"]).all()
            assert result.summary.steps[0] == result.summary.episodes[0] == 192


@pytest.mark.parametrize("name", ["dance", "ngu", "novelty"])
def test_bad_input_raises_and_changes_nothing(name):
    bonus, twin = make(name), make(name)
    for index, value, message in [
        (0, np.nan, "obs contains NaN"),
        (2, 1e30, "next_obs contains"),
        (1, 5, "action has a value"),
    ]:
        bad = rollout()
        bad[index][-1, -1] = value
        with pytest.raises(ValueError, match=message):
            bonus.process(*bad)
    with pytest.raises(ValueError, match="difficulty contains"):
        bonus.process(*rollout(), difficulty=np.full((7, 3), np.inf))
    with pytest.raises(ValueError, match=r"not \(T, 3\)"):
        bonus.process(*(np.swapaxes(part, 0, 1) for part in rollout()))
    np.testing.assert_array_equal(bonus.process(*rollout()), twin.process(*rollout()))


@pytest.mark.parametrize("name", ["dance", "e3b", "noveld"])
def test_invalid_rows_are_as_if_they_had_not_happened(name):
    data, valid = rollout(), np.ones((8, 3), bool)
    valid[3] = False
    padded = [
        np.insert(part, 3, other[0], axis=0) for part, other in zip(data, rollout(1), strict=True)
    ]
    masked = make(name).process(*padded, valid=valid)
    np.testing.assert_array_equal(np.delete(masked, 3, axis=0), make(name).process(*data))
    assert not masked[3].any()


def test_tensors_give_tensors_and_inputs_are_left_alone():
    data = rollout()
    tensors = [torch.tensor(part) for part in data]
    with torch.inference_mode():
        result = make("icm").process(*tensors)
    np.testing.assert_array_equal(result.numpy(), make("icm").process(*data))
    assert all(
        np.array_equal(tensor, part) for tensor, part in zip(tensors, rollout(), strict=True)
    )


def test_a_copy_learns_on_its_own():
    bonus = make("dance*e3b")
    bonus.process(*rollout())
    twin = copy.deepcopy(bonus)
    for seed in (1, 2):
        np.testing.assert_array_equal(twin.process(*rollout(seed)), bonus.process(*rollout(seed)))


def held_data(module):
    """Every attribute that is data, in a module and its descendants, whether it is saved or not."""
    found = {}
    for path, part in module.named_modules():
        if isinstance(part, Stateful):
            for name, value in vars(part).items():
                if not name.startswith("_") and name not in ("on_arrival", "feature_widths"):
                    with contextlib.suppress(NotData):
                        found[path, name] = pickle.dumps(thaw(freeze(value)))
    return found


@pytest.mark.parametrize("name", NAMES)
def test_a_bonus_that_is_saved_in_mid_episode_goes_on_as_if_it_had_not_been(name):
    # Without bounds, the grid on which states are counted has to be learned too.
    space = spaces.Dict(
        numbers=spaces.Box(-np.inf, np.inf, (2,)), image=spaces.Box(-np.inf, np.inf, (9, 9, 3))
    )
    bonus, loaded = (outrider.make_bonus(name, space, CHOICE, 3, seed) for seed in (0, 1))
    for seed in (0, 1):
        bonus.process(*rollout(seed, observations=space))
    # A learner holds the driver, and a user the bonus. Each loads what the other saved.
    learner = torch.nn.ModuleDict({"bonus": loaded.new_driver()})
    learner.load_state_dict(copy.deepcopy(torch.nn.ModuleDict({"bonus": bonus}).state_dict()))
    assert list(learner.state_dict()) == [f"bonus.{key}" for key in bonus.state_dict()]
    assert held_data(loaded) == held_data(bonus)
    for seed in (1, 2):
        later = rollout(seed, observations=space)
        np.testing.assert_array_equal(loaded.process(*later), bonus.process(*later))


def test_a_saved_bonus_goes_on_in_a_new_process():
    bonus = make("ngu+ex2")
    bonus.process(*rollout())
    torch.save(bonus.state_dict(), "bonus.pt")
    script = (
        f"import sys; sys.path[:0] = {sys.path!r}; from test_bonus_contract import *;"
        "bonus = make('ngu+ex2', seed=9);"
        "bonus.load_state_dict(torch.load('bonus.pt', weights_only=True));"
        "np.save('next.npy', [bonus.process(*rollout(seed)) for seed in (1, 2)])"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    np.testing.assert_allclose(
        np.load("next.npy"),
        [bonus.process(*rollout(seed)) for seed in (1, 2)],
        rtol=1e-5,
        atol=1e-5,
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", NAMES)
def test_a_gpu_agrees_with_the_cpu(name):
    on_cpu, on_gpu = make(name), make(name, device="cuda")
    for seed in range(6):
        result = on_gpu.process(*(torch.tensor(part).cuda() for part in rollout(seed)))
        np.testing.assert_allclose(result.cpu(), on_cpu.process(*rollout(seed)), atol=0.02)


@pytest.mark.usefixtures("no_report")
def test_dance_reads_its_difficulty_from_the_environments_info(train):
    settings = {
        "difficulty_key": "depth",
        "normalize": "none",
        "bonus_lr": 1e-3,
        "rollout": 3,
        "steps": 10_000,
    }
    bonuses = stored(train(Counter, "ppo", "dance", **settings)).curves["bonus"]
    assert bonuses[0, -1] == pytest.approx(2 / 6, abs=0.01)


class Counting(outrider.Bonus):
    def build(self):
        self.counts = np.zeros(self.context.num_envs)

    def observe(self, arrivals):
        memo = []
        for env, step in zip(arrivals.env, arrivals.step, strict=True):
            self.counts[self.slot(env)] = self.kept(step) * self.counts[self.slot(env)] + 1
            memo.append(self.counts[self.slot(env)])
        return np.array(memo)

    def slot(self, env):
        return env

    def kept(self, step):
        return step > 1

    def reward(self, batch):
        return batch.memo[:, 0]


class Opaque:
    __slots__ = ("total",)

    def __init__(self):
        self.total = 0


def impure(self, batch):
    self.counts += 1
    return batch.memo[:, 0]


def with_a_network(self):
    Counting.build(self)
    self.model = self.network(2)


def hidden_state(self, arrivals):
    self.opaque.total += 1


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"reward": lambda self, batch: batch.memo}, "shape"),
        ({"reward": outrider.Bonus.reward}, "Faulty must define reward"),
        ({"build": with_a_network}, "must define loss"),
        ({"reward": impure}, "reward changes the bonus"),
        ({"reward": lambda self, batch: batch.memo[:, 0] - batch.memo.mean()}, "rest of its batch"),
        ({"kept": lambda self, step: 1}, "does not reset"),
        ({"slot": lambda self, env: 0}, "another's episodic memory"),
        (
            {
                "build": lambda self: setattr(self, "opaque", Opaque()),
                "observe": hidden_state,
                "reward": lambda self, batch: torch.full(
                    (len(batch.obs),), float(self.opaque.total)
                ),
            },
            "state_dict is incomplete",
        ),
        ({"kept": lambda self, step: (step > 1) + 0 * torch.rand(()).item()}, "global random"),
    ],
)
def test_the_checks_catch_each_kind_of_fault(members, message):
    outrider.check_bonus(Counting, VECTOR)
    with pytest.raises(outrider.ConformanceError, match=message):
        outrider.check_bonus(type("Faulty", (Counting,), members), VECTOR)


class Mean:
    def __init__(self, owner):
        self.owner, self.options, self.itself = owner, owner.options, self
        self.count, self.total = 0, np.zeros(4)
        self.gain = torch.ones((), requires_grad=True)
        self.optimiser = torch.optim.Adam([self.gain], 0.1)


class Homemade(outrider.Bonus):
    """Keeps an object that has an optimiser of its own, and answers in NumPy."""

    def build(self):
        self.means, self.unregistered = {"obs": [Mean(self)]}, [torch.nn.Linear(4, 1)]

    def observe(self, arrivals):
        (mean,) = self.means["obs"]
        mean.count += len(arrivals.env)
        mean.total += arrivals.next_obs.numpy().sum(axis=0)

    def reward(self, batch):
        (mean,) = self.means["obs"]
        distance = np.abs(batch.next_obs.numpy() - mean.total / mean.count).sum(axis=1)
        return distance * mean.gain.item() + self.unregistered[0].bias.item()

    def update(self, batch):
        (mean,) = self.means["obs"]
        mean.gain.grad = batch.next_obs.mean()
        mean.optimiser.step()


@pytest.mark.filterwarnings("error")
def test_a_bonuss_own_objects_and_optimisers_are_saved():
    outrider.check_bonus(Homemade, VECTOR)


@pytest.mark.parametrize("late", [lambda self: Opaque(), Mean])
def test_what_cannot_be_restored_is_named(late):
    class Lazy(Counting):
        def build(self):
            super().build()
            self.made_later = None

    saved = make(Lazy)
    saved.made_later = late(saved)
    with pytest.warns(UserWarning, match="Lazy.made_later could not be restored"):
        make(Lazy).load_state_dict(saved.state_dict())


class Noting(outrider.Bonus):
    """Has nothing but the three methods and a weight, and notes which columns each is given."""

    def build(self):
        self.weight, self.given = torch.nn.Parameter(torch.ones(())), {}

    def note(self, method, batch):
        self.given[method] = {key for key, value in batch._asdict().items() if value is not None}

    def observe(self, arrivals):
        self.note("observe", arrivals)
        return 10 * arrivals.step + arrivals.env

    def reward(self, batch):
        self.note("reward", batch)
        seen = self.context.observations.unpack(batch.next_obs)
        return self.weight * batch.memo[:, 0] + seen[:, 0]

    def loss(self, batch):
        self.note("loss", batch)
        return self.weight * batch.memo.mean()


@pytest.mark.parametrize("reward", [None, np.ones((3, 3))])
def test_the_three_methods_get_what_the_manual_says(reward):
    bonus, (obs, action, next_obs, _) = make(Noting, normalize=False, lr=0.25), rollout(length=3)
    bonuses = bonus.process(obs, action, next_obs, np.eye(3), reward=reward)
    memos = [[10, 11, 12], [10, 21, 22], [20, 11, 32]]
    np.testing.assert_allclose(bonuses, memos + next_obs[..., 0], rtol=1e-6)
    assert bonus.weight.item() == pytest.approx(1 - 0.25)  # Adam's first step is its rate
    assert bonus.given["observe"] >= {"obs", "action", "next_obs", "env", "step"}
    assert ("reward" in bonus.given["observe"]) == (reward is not None)
    for method in ("reward", "loss"):
        assert bonus.given[method] - {"features"} == {"obs", "action", "next_obs", "memo"}


@pytest.mark.parametrize("name", ["scale", "elapsed", "memo_width", "optimiser"])
def test_a_name_that_the_driver_uses_is_refused(name):
    clashing = type("Clashing", (Counting,), {"build": lambda self: setattr(self, name, 0)})
    with pytest.raises(outrider.UsageError, match=f"Rename Clashing.{name}"):
        make(clashing)


def test_pixels_that_were_already_scaled_are_refused():
    space = spaces.Box(0, 255, (9, 9, 3), np.uint8)
    obs, action, next_obs, done = rollout(observations=space)
    bonus = outrider.make_bonus("rnd", space, CHOICE, num_envs=3)
    with pytest.raises(ValueError, match="unscaled"):
        bonus.process(obs / 255, action, next_obs / 255, done)
    assert bonus.process(obs * 1.0, action, next_obs * 1.0, done).all()


def test_a_state_for_another_number_of_environments_is_refused():
    saved = outrider.make_bonus("e3b", VECTOR, CHOICE, num_envs=2).state_dict()
    bonus = make("e3b")
    with pytest.raises(ValueError, match="num_envs=2, not 3"):
        bonus.load_state_dict(saved)
    np.testing.assert_equal(bonus.process(*rollout()), make("e3b").process(*rollout()))
