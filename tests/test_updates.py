"""The learners' arithmetic, against hand-worked values."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_envs import Counter
from training import Training

import outrider
from outrider.networks.codes import CodeLayer, one_hot
from outrider.networks.convolutions import arranged, patches
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout
from outrider.networks.optimiser import Adam


def test_the_bonus_reaches_earlier_advantages():
    settings = {"rollout": 3, "num_envs": 2, "beta": 1.0, "intrinsic_gamma": 0.9, "gae_lambda": 1.0}
    ppo = Training(Counter, "ppo", env_args={"rewards": (0, 0, 0)}, **settings)
    _, advantages = ppo.targets_and_advantages(np.array([[0, 0], [0, 0], [1, 0]]))
    np.testing.assert_allclose(advantages.T, [[0.81, 0.9, 1], [0, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    ("truncates", "settings", "expected"),
    [
        (True, {"intrinsic_episodic": True}, [9, 9]),
        (False, {"intrinsic_episodic": True}, [0, 0]),
        (False, {"intrinsic_episodic": False}, [0, -4.5]),
        (True, {"intrinsic_episodic": False, "timeout_is_terminal": True}, [0, -4.5]),
    ],
)
def test_a_timeout_bootstraps_from_the_true_last_observation(truncates, settings, expected):
    ppo = Training(
        Counter,
        "ppo",
        env_args={"truncates": truncates, "rewards": (0, 0, 0)},
        rollout=4,
        num_envs=2,
        gamma=0.9,
        intrinsic_gamma=0.9,
        gae_lambda=0.0,
        **settings,
    )
    network = ppo.agents[0].network
    forward = network.forward

    def known_values(rows, memory, starts=None):
        """V = 10 at the last observation, 3, and −5 at the first, 0."""
        outputs, _, memories = forward(rows, memory, starts)
        return outputs, (5 * rows - 5).expand(-1, 2), memories

    network.forward = known_values
    targets, _ = ppo.targets_and_advantages(np.zeros((4, 2)))
    assert targets[2, 1].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("truncates", "end_value"), [(True, 10), (False, 0)])
def test_dqn_targets_sum_n_steps_and_stop_at_the_episodes_end(truncates, end_value):
    env_args = {"truncates": truncates, "rewards": (1, 2, 4)}
    dqn = Training(Counter, "dqn", "none", env_args=env_args, n_step=2, gamma=0.9, warmup=10**5)
    dqn.advance(48)
    (agent,), batches = dqn.agents, []
    agent.target.q_values = lambda rows: (5 * rows - 5).expand(-1, 2)
    agent._update = lambda *batch: batches.append(batch) or {}
    dqn.strategy._learn_from_replay(64)
    ((obs, _, _, targets),) = batches
    expected = {
        0: 1 + 0.9 * 2 + 0.81 * 5,
        1: 2 + 0.9 * 4 + 0.81 * end_value,
        2: 4 + 0.9 * end_value,
    }
    assert targets[:, 0].tolist() == pytest.approx([expected[int(state)] for state in obs])


def test_replay_keeps_extrinsic_rewards_while_bonuses_stay_fresh():
    dqn = Training(
        Counter,
        "dqn",
        env_args={"rewards": (0, 0, 0)},
        warmup=10**5,
        beta=1.0,
        gamma=0.0,
        bonus_lr=1e-3,
    )
    dqn.advance(16)
    targets = []
    dqn.agents[0].learn = lambda samples, rewards, discounts: targets.append(rewards.mean()) or {}
    for _ in range(100):
        dqn.strategy._learn_from_replay(64)
    assert not dqn.strategy.replay.transitions["reward"].any()
    assert 0 < targets[-1] < targets[0] / 10


def test_a_recurrent_prediction_reproduces_the_memory_that_acted():
    ppo = Training("outrider/Recall-v0", "ppo", recurrent=True, rollout=7, num_envs=3)
    (agent,) = ppo.agents
    for _ in range(3):
        rollout, acted = ppo.rollout(), agent.acting_memory
        torch.testing.assert_close(agent.predict(rollout).memories[-1], acted)
    assert acted.abs().max() > 0.01


@pytest.mark.parametrize("learner", ["dqn", "ppo"])
def test_every_trainable_parameter_moves_and_no_frozen_one(learner):
    built = Training(
        "CartPole-v1",
        learner,
        "dance",
        "decoupled",
        warmup=0,
        **({"recurrent": True, "rollout": 16} if learner == "ppo" else {}),
    )
    before = {name: parameter.clone() for name, parameter in built.named_parameters()}
    built.advance(32)
    for name, parameter in built.named_parameters():
        assert parameter.requires_grad != torch.equal(parameter, before[name]), name


@pytest.mark.parametrize(("overshoot", "returns"), [(0.1, True), (0, False)])
def test_a_mean_that_has_left_the_bounds_comes_back(overshoot, returns):
    lever = type("Lever", (Counter,), {"action_space": spaces.Box(-1, 1)})
    ppo = Training(
        lever, "ppo", "none", rollout=16, overshoot=overshoot, env_args={"rewards": (0, 0, 0)}
    )
    ppo.exploiter.actor.output.layers[0].bias.data[:] = 4
    ppo.advance(16 * 50)
    assert (ppo.agents[0].predict(ppo.rollout()).distributions[..., 0].max() < 1.5) == returns


def test_actions_far_into_the_exploiters_tail_leave_its_weights_finite():
    ppo = Training("Pendulum-v1", "ppo", "scout", "decoupled", rollout=16, exploit_share=0)
    ppo.exploiter.log_std.data[:] = -5
    ppo.advance(32)
    assert all(weight.isfinite().all() for weight in ppo.parameters())


def test_rescaling_values_keeps_them():
    network = Training(Counter, "ppo").agents[0].network
    torch.nn.init.normal_(next(network.critic.parameters()))
    rows = torch.tensor([[0.0], [1.0], [3.0]])

    def values():
        return network.scaled(network.forward(rows, network.initial_memory(3), None)[1])

    before = values()
    network.rescale(torch.tensor([[100.0, 0.0], [500.0, 0.1]]))
    assert network.value_scale[0] > 10 and network.value_scale[1] == 1
    torch.testing.assert_close(values(), before, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("rewards", "stored"), [((0, 0, 1), [0.25, 0.5, 1] * 2), ((0, -1, 0), [])])
def test_self_imitation_keeps_successful_episodes_across_rollouts(rewards, stored):
    ppo = Training(
        Counter,
        "ppo",
        "none",
        env_args={"rewards": rewards},
        sil=True,
        rollout=2,
        num_envs=1,
        gamma=0.5,
    )
    ppo.advance(8)
    imitation = ppo.strategy.imitations["0"]
    assert imitation.ring["returns"][: imitation.written].tolist() == stored


@pytest.mark.parametrize("clip", [0.5, 0.0])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_adam_equals_pytorchs(layout, clip):
    """The first layout takes the compiled kernel, and the second PyTorch's fused one."""
    torch.manual_seed(0)
    ours = torch.nn.Conv2d(5, 7, 3).to(memory_format=layout)
    theirs = copy.deepcopy(ours)
    adam = Adam(ours.parameters(), 0.01, clip, eps=1e-3)
    reference = torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-3)
    for scale in (1.0, 30.0, 0.01, 5.0) * 5:
        images = scale * torch.randn(4, 5, 5, 5)
        adam.minimise(ours(images).square().mean())
        reference.zero_grad()
        theirs(images).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip or torch.inf)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_code_layer_equals_a_product_with_one_hot_vectors():
    counts = np.array([3, 5, 2, 1])
    codes = np.random.default_rng(0).integers(counts, size=(40, 4)) + counts.cumsum() - counts
    layer, rows = CodeLayer(counts, 7), torch.from_numpy(codes).int()
    fast, plain = layer(rows), one_hot(rows, 11) @ layer.weight
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.sin().sum(), layer.weight) for out in (fast, plain))
    )


def test_minigrid_symbols_are_categories_not_pixels():
    pytest.importorskip("minigrid")
    inputs = Training("MiniGrid-Empty-5x5-v0", "ppo").exploiter.inputs
    assert not inputs.images and inputs.code_counts.tolist() == [4] + [11, 6, 4] * 49


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("learner", ["dqn", "ppo"])
def test_logged_returns_are_raw_and_restart_after_a_timeout(train, learner):
    env_args = {"truncates": True, "rewards": (100, -90, 0)}
    row = train(
        Counter, learner, "rnd", env_args=env_args, clip_rewards=True, beta=5, steps=600
    ).summary.iloc[0]
    assert row.final_train_return == row.final_return == 10
    built = Training(Counter, "ppo", env_args=env_args, clip_rewards=True, rollout=3)
    assert built.strategy.as_learners_see_it(built.rollout()).transitions.reward[:, 0].tolist() == [
        1,
        -1,
        0,
    ]


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("learner", ["dqn", "ppo"])
def test_evaluating_changes_nothing_that_is_learned(train, learner):
    def weights(eval_every):
        result = train(
            "CartPole-v1",
            learner,
            "dance",
            "integrated",
            steps=2048,
            eval_every=eval_every,
            out=str(eval_every),
        )
        return outrider.load(result.out).network.state_dict()

    torch.testing.assert_close(weights(100), weights(2048), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32])
def test_a_small_kernel_on_patches_is_the_large_strided_kernel(dtype):
    images, kernel = torch.randint(256, (2, 3, 21, 30)).to(dtype), torch.randn(5, 3, 8, 8)
    expected = torch.conv2d(images.double(), kernel.double(), stride=4)
    torch.testing.assert_close(
        torch.conv2d(patches(images).double(), patches(kernel).double()), expected
    )


@pytest.mark.parametrize("shape", [(3, 50, 47), (2, 12, 9)])
def test_a_bonus_sees_each_pixel_standardised_by_its_own_statistics(shape):
    rng = np.random.default_rng(0)
    frames = rng.integers(rng.integers(2, 256, shape), size=(60, *shape)).astype(np.uint8)
    layout = ObservationLayout(gymnasium.spaces.Box(0, 255, shape, np.uint8))
    inputs, rows = Inputs(layout, for_bonus=True), torch.from_numpy(layout.pack(frames, (60,), ""))
    inputs.update(rows)
    expected = np.clip((frames - frames.mean(0)) / frames.std(0), -5, 5)
    np.testing.assert_allclose(
        inputs(rows).images[0], arranged(torch.tensor(expected).float()), atol=1e-4
    )


def test_a_whole_minigrid_is_read_as_symbols_too():
    wrappers = pytest.importorskip("minigrid.wrappers")

    def make():
        return wrappers.ImgObsWrapper(
            wrappers.FullyObsWrapper(gymnasium.make("MiniGrid-DoorKey-8x8-v0"))
        )

    ppo = Training(make, "ppo", num_envs=1, rollout=4)
    ppo.advance(4)
    assert ppo.exploiter.inputs.code_counts.tolist() == [11, 6, 4] * 64


def test_the_policy_tells_apart_states_far_from_those_it_has_seen():
    inputs = Inputs(ObservationLayout(spaces.Box(-np.inf, np.inf, (2,))))
    inputs.update(torch.tensor([[-0.1, 0.0], [0.1, 0.0]]))
    far = inputs(torch.tensor([[1.0, 1.0], [1.5, 2.0], [2.0, 3.0]])).numbers[0]
    assert (far.diff(dim=0) > 0.5).all() and far.max() < 12
