"""The recipe for large images: the lean encoder, tiled counts, patience and self-imitation."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from helpers import stored
from test_bonus_properties import raw, walk
from torch.nn import functional
from toy_envs import Counter, Toy
from training import Training

import outrider
from outrider.bonuses.bonus import add_rollout
from outrider.bonuses.parts.scale import Scale
from outrider.bonuses.parts.tiles import tile_means
from outrider.networks.encoder import Encoder
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout
from outrider.networks.patches import Patches, by_rows

SCREEN = spaces.Box(0, 255, (48, 48), np.uint8)


@pytest.mark.parametrize(("shape", "side"), [((2, 84, 84), 6), ((3, 50, 71), 6)])
def test_patches_are_a_convolution_with_no_overlap(shape, side):
    layer, images = Patches(shape, gain=0.5), torch.randn(5, *shape)
    kernel = layer.weight.view(16, side, shape[0], side).transpose(1, 2)
    padded = functional.pad(0.5 * images, (0, -shape[2] % side, 0, -shape[1] % side))
    expected = functional.conv2d(padded, kernel, layer.bias, side).relu().permute(0, 2, 3, 1)
    torch.testing.assert_close(layer(by_rows(images)), expected.flatten(1))
    assert layer.width == expected[0].numel()


@pytest.mark.parametrize(
    ("shape", "frames"), [((4, 84, 84), 4), ((50, 71, 3), 1), ((2, 45, 47, 3), 2)]
)
def test_distinct_patches_give_the_plain_layers_values_and_gradients(shape, frames):
    rng, space = np.random.default_rng(0), spaces.Box(0, 255, shape, np.uint8)
    layout = ObservationLayout(space)
    # Three backdrops, with a few pixels of each image changed by the least that they can be.
    images = rng.integers(255, size=(3, *shape))[rng.integers(3, size=37)]
    images += rng.random(images.shape) < 0.002
    rows = torch.from_numpy(layout.pack(images.astype(np.uint8), (37,)))
    inputs = Inputs(layout, lean=True, frame_stack=frames)
    inputs.update(rows)
    encoder, weights, results = Encoder(inputs, [24]), torch.randn(37, 24), []
    assert inputs.by_distinct_patches
    for inputs.by_distinct_patches in (True, False):
        outputs = encoder(inputs(rows))
        gradients = torch.autograd.grad((weights * outputs).sum(), [*encoder.parameters()])
        results.append([outputs, *gradients])
    for fast, plain in zip(*results, strict=True):
        assert (fast - plain).norm() < 1e-5 * plain.norm()


def test_large_batches_take_the_plain_route_only_while_few_patches_repeat():
    inputs, rng = Inputs(ObservationLayout(SCREEN), lean=True), np.random.default_rng(0)
    for different, is_plain in ((200, True), (100, False)):
        images = rng.integers(256, size=(different, 48 * 48), dtype=np.uint8)
        rows = torch.from_numpy(images[np.arange(256) % different])
        inputs.update(rows)
        assert bool(inputs(rows).images) == is_plain
        assert not inputs(rows[:32]).images


def test_a_policy_sees_the_newest_frame_less_its_mean_and_the_change():
    layout = ObservationLayout(spaces.Box(0, 255, (4, 48, 48), np.uint8))
    inputs = Inputs(layout, lean=True, frame_stack=4)

    def stack(*shades):
        return torch.tensor(shades, dtype=torch.uint8).repeat_interleave(48 * 48)[None]

    inputs.update(stack(0, 0, 0, 30))
    image = inputs.pixels[0].forward(stack(1, 2, 90, 100))
    assert image[0, 7, :, 9].tolist() == [-10, 70]


def test_tiles_are_means():
    images = torch.randint(256, (3, 2, 84, 60), dtype=torch.uint8)
    expected = functional.avg_pool2d(images.float(), (7, 5))
    np.testing.assert_allclose(tile_means(images.numpy()), expected, rtol=1e-6)


def lit(*tiles):
    screen = np.zeros(SCREEN.shape, np.uint8)
    for tile in tiles:
        screen[:4, 4 * tile : 4 * tile + 4] = 255
    return screen


@pytest.mark.parametrize("whole", [False, True])
def test_scout_pays_the_root_of_the_tiles_and_starts_anew_at_a_reward(whole):
    bonus = raw("scout", SCREEN, counts_whole=whole)
    path = np.array([lit(), lit(0, 1, 2, 3), lit(0), lit(), lit(), lit(), lit(0)])[:, None]
    zeros, rewards = np.zeros((6, 1), int), np.array([[0, 0, 0, 5, 0, 0]]).T
    batch, scores = add_rollout(
        bonus.new_driver(), path[:-1], zeros, path[1:], zeros, reward=rewards
    )
    assert scores.ravel().tolist() == [whole + 4**0.5, whole, 0, whole + 144**0.5, 0, whole + 1]
    assert bonus.new_driver().score(batch).tolist() == scores.ravel().tolist()


def test_a_tiles_worth_falls_with_the_episodes_that_have_seen_it():
    bonus = raw("scout", SCREEN)
    scores = [walk(bonus, [lit(), lit(0, 1)], ends=[0])[0] for _ in range(3)]
    assert scores == pytest.approx([2**0.5 / episodes for episodes in (1, 2, 3)])


def test_scout_finds_the_tile_means_of_each_frame_once(monkeypatch):
    bonus, sizes = raw("scout", SCREEN), []

    def counting(images):
        sizes.append(len(images))
        return tile_means(images)

    monkeypatch.setattr("outrider.bonuses.parts.keys.tile_means", counting)
    path, zeros = np.array([lit(tile) for tile in range(7)])[:, None], np.zeros((6, 1), int)
    bonus.process(path[:-1], zeros, path[1:], zeros)
    assert sum(sizes) == len(path)


def test_the_recent_scale_keeps_a_fading_bonus_worth_about_1():
    scale, env = Scale("recent", 1), np.zeros(600_000, int)
    scale.update(np.ones(1000), env[:1000])
    assert scale.update(np.full(600_000, 0.1), env)[-1] / (1 - 0.98) == pytest.approx(1, rel=0.01)


class Strip(Toy):
    """A light moves right by itself until it reaches `wall`. Arriving at `prize` pays."""

    observation_space, action_space = SCREEN, spaces.Discrete(2)

    def __init__(self, wall=2, prize=None):
        self.wall, self.prize = wall, prize

    def observe(self):
        return lit(min(self.t, self.wall))

    def step(self, action):
        self.t += 1
        return self.observe(), float(self.t == self.prize), False, False, {}


@pytest.mark.parametrize(("prize", "length"), [(None, 5), (4, 7)])
def test_patience_truncates_an_episode_that_finds_nothing_new(prize, length):
    settings = {"num_envs": 2, "rollout": 16, "patience": 3}
    collector = Training(Strip, "ppo", "none", env_args={"prize": prize}, **settings).collector
    collector.collect(lambda *_: np.zeros((2, 1), int), 16)
    rollout = collector.take().transitions
    assert np.flatnonzero(rollout.done[:, 1])[:2].tolist() == [length - 1, 2 * length - 1]
    assert not rollout.terminated.any()
    assert rollout.next_obs[length - 1, 1].tolist() == lit(2).ravel().tolist()
    assert rollout.obs[length, 1].tolist() == lit(0).ravel().tolist()


def test_self_imitation_rebuilds_stacks_from_single_frames():
    def make():
        return FrameStackObservation(Strip(wall=6, prize=6), 3)

    ppo = Training(make, "ppo", "none", num_envs=1, rollout=4, patience=2)
    ppo.advance(12)
    imitation, env = ppo.strategy.imitations["0"], make()
    stacks = [env.reset()[0], *(env.step(0)[0] for _ in range(5))]
    assert imitation.written == 6 and imitation.ring["frames"].shape[1] == 48 * 48
    assert (imitation.observations(np.arange(6)) == np.reshape(stacks, (6, -1))).all()


class Sides(Toy):
    """One step: say on which side a small sprite is."""

    observation_space = spaces.Box(0, 255, (50, 60, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def begin(self):
        self.side = int(self.np_random.integers(2))

    def observe(self):
        screen = np.full(self.observation_space.shape, 90, np.uint8)
        screen[20:24, 10 + 36 * self.side :][:, :4, 1] = 200
        return screen

    def step(self, action):
        return self.observe(), float(action == self.side), True, False, {}


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_the_default_learns_from_a_small_sprite(train, no_report, learner):
    settings = {"rollout": 8, "batch_size": 64} if learner == "ppo" else {"target_every": 100}
    result = train(Sides, learner, steps=2048, final_episodes=32, **settings)
    assert result.summary.final_return[0] > 0.9
    assert outrider.evaluate(result.out, 16, env=Sides)["return"].mean() > 0.85


@pytest.mark.parametrize(("last_reward", "target"), [(1, 0.5 * 7), (0, 0)])
def test_an_episodic_bonus_runs_on_through_a_win_but_not_through_a_loss(last_reward, target):
    settings = {"num_envs": 1, "rollout": 3, "intrinsic_episodic": True, "intrinsic_gamma": 0.5}
    rewards = {"rewards": (0, 0, last_reward)}
    ppo = Training(Counter, "ppo", "novelty", "integrated", rewards, **settings)
    ppo.exploiter.value_centre.fill_(7)
    targets, _ = ppo.targets_and_advantages(np.zeros((3, 1)))
    assert targets[-1, 0].tolist() == [last_reward, target]


def test_a_run_on_stacked_images_continues_from_its_checkpoint(train, no_report):
    def make():
        return FrameStackObservation(Strip(wall=6, prize=6), 3)

    settings = {"num_envs": 2, "rollout": 8, "patience": 2, "eval_every": 40, "horizon": 8}
    train(make, steps=40, **settings)
    result = train(make, steps=120, **settings)
    assert "resumed at step 40" in stored(result).notes[0]
    assert result.summary.final_train_return[0] == result.summary.final_return[0] == 1
