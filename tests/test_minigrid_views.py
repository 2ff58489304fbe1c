"""MiniGrid's symbols are read as symbols however they are arranged, and pixels never are."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from minigrid import wrappers

import outrider
from outrider.envs.make import EnvSource
from outrider.envs.minigrid import readable
from outrider.networks.codes import one_hot
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout
from outrider.study.storage import stored_spaces


def door_key(wrapper=None, size=7, **arguments):
    env = gymnasium.make("MiniGrid-DoorKey-8x8-v0", agent_view_size=size)
    return wrapper(env, **arguments) if wrapper else env


def image(*arguments, **keywords):
    return wrappers.ImgObsWrapper(door_key(*arguments, **keywords))


def rearranged(env, arrange):
    shape = arrange(env.observation_space.low).shape
    return TransformObservation(env, arrange, spaces.Box(0, 255, shape, np.uint8))


def in_dict(env):
    return TransformObservation(
        env, lambda view: {3: view}, spaces.Dict({3: env.observation_space})
    )


# Each with the number of cells that it shows.
SYMBOLS = {
    "plain": (door_key, 49),
    "size 3": (lambda: image(size=3), 9),
    "size 5": (lambda: door_key(size=5), 25),
    "size 9": (lambda: image(size=9), 81),
    "whole grid": (lambda: image(wrappers.FullyObsWrapper), 64),
    "three frames": (lambda: FrameStackObservation(image(size=3), 3, padding_type="zero"), 27),
    "transposed": (lambda: rearranged(image(size=3), lambda v: v.transpose(2, 0, 1)), 9),
    "in channels": (lambda: rearranged(image(), lambda v: np.dstack([v, v])), 98),
    "in a Dict": (lambda: in_dict(FrameStackObservation(image(wrappers.FullyObsWrapper), 2)), 128),
}
OTHERS = {
    "symbolic": lambda: door_key(wrappers.SymbolicObsWrapper),
    "one-hot": lambda: image(wrappers.OneHotPartialObsWrapper),
    "one-hot, size 9": lambda: door_key(wrappers.OneHotPartialObsWrapper, 9),
    "flat": lambda: rearranged(image(), np.ravel),
    "7×7 pixels": lambda: image(wrappers.RGBImgPartialObsWrapper, tile_size=1),
    "14×14 pixels": lambda: door_key(wrappers.RGBImgPartialObsWrapper, tile_size=2),
}
EVERY = {name: make for name, (make, _) in SYMBOLS.items()} | OTHERS


@pytest.mark.parametrize("name", SYMBOLS)
def test_training_reads_each_cell_as_three_categories(name):
    make, n_cells = SYMBOLS[name]
    env = EnvSource.of(make).make()
    space = stored_spaces.rebuild(stored_spaces.describe(env.observation_space))
    layout = ObservationLayout(space)
    assert layout.parts[-1].counts.sum() == n_cells * (11 + 6 + 4)
    for seed in range(10):
        layout.pack(env.reset(seed=seed)[0], ())


@pytest.mark.parametrize("name", OTHERS)
def test_training_shows_a_policy_other_views_at_a_useful_scale(name):
    env = EnvSource.of(OTHERS[name]).make()
    layout = ObservationLayout(readable(env.observation_space))
    assert layout.parts[-1].kind != "codes"
    rows = torch.from_numpy(np.vstack([layout.pack(env.reset(seed=s)[0], ()) for s in range(9)]))
    inputs = Inputs(layout)
    inputs.update(rows)
    features = inputs(rows)
    values = features.numbers[0] if features.numbers else features.images[0] * inputs.pixels[0].gain
    assert 0.1 < values.std(0).max() < 2


@pytest.mark.parametrize("name", EVERY)
def test_bonuses_tell_views_apart_from_the_space_alone(name):
    env = EVERY[name]()
    layout = ObservationLayout(readable(env.observation_space))
    by_content = {}
    for seed in range(25):
        view = env.reset(seed=seed)[0]
        by_content[layout.pack(view, ()).tobytes()] = view
    for bonus_name, share in (("novelty", 1), ("simhash", 0.6)):
        bonus = outrider.make_bonus(bonus_name, env.observation_space, env.action_space)
        rows = np.vstack([bonus.inputs.layout.pack(view, ()) for view in by_content.values()])
        assert len(set(bonus.keys(torch.from_numpy(rows)))) >= share * len(by_content) > 1


@pytest.mark.parametrize("side", [5, 8, 19])
def test_scout_notices_one_symbol_that_changes(side):
    space = spaces.Box(0, 255, (side, side, 3), np.uint8)
    bonus = outrider.make_bonus("scout", space, spaces.Discrete(2))
    grids = np.ones((2, *space.shape), np.uint8)
    grids[1, 2, 2, 0] = 2
    before, after = bonus.keys.details(torch.from_numpy(bonus.inputs.layout.pack(grids, (2,))))
    assert 1 <= (before != after)[1:].sum() <= 4


def test_a_fractional_code_is_shared_between_two_categories():
    hot = one_hot(torch.tensor([[0.25, 4.0]], dtype=torch.float64), 5)
    assert hot.tolist() == [[0.75, 0.25, 0, 0, 1]]


@pytest.mark.parametrize("name", ["rnd", "icm", "simhash", "scout"])
def test_a_bonus_takes_pixels_in_the_shape_of_a_view(name):
    space = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    bonus, loaded = (outrider.make_bonus(name, space, spaces.Discrete(2)) for _ in range(2))
    zeros = np.zeros((3, 1), int)
    pictures = np.multiply.outer(np.uint8([[200], [201], [255]]), np.ones(space.shape, np.uint8))
    for seen in (0 * pictures, pictures):
        assert np.isfinite(bonus.process(seen, zeros, seen, zeros)).all()
    loaded.load_state_dict(bonus.state_dict())
    codes = loaded.inputs.code_rows(torch.from_numpy(pictures.reshape(3, -1)))
    np.testing.assert_allclose(codes[:, 0], [2000 / 255, 2010 / 255, 10])


class Lamp(gymnasium.Env):
    """The action that pays is whether a picture of 7×7 pixels is the brighter of two."""

    observation_space = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = int(self.np_random.integers(2))
        self.picture = np.full((7, 7, 3), 200 + self.lit, np.uint8)
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.lit), True, False, {}


def test_pixels_in_the_shape_of_a_view_are_learned_from(tmp_path):
    outrider.train(Lamp, "dqn", "none", steps=1000, warmup=100, out=tmp_path, quiet=True)
    policy = outrider.load(tmp_path)
    assert [policy(np.full((7, 7, 3), shade, np.uint8)) for shade in (200, 201)] == [0, 1]
