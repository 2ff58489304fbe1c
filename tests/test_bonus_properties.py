"""Each bonus's defining property, with a hand-worked value."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import outrider
from outrider.bonuses.ae_simhash import binarisation_loss
from outrider.bonuses.bonus import add_rollout
from outrider.bonuses.emi import information_loss
from outrider.bonuses.parts.scale import filter_returns

STATES, ACTIONS = spaces.Discrete(6), spaces.Discrete(2)
PLANE = spaces.Box(-np.inf, np.inf, (2,))


def raw(name, space=STATES, **options):
    return outrider.make_bonus(name, space, ACTIONS, normalize=False, **options)


def transitions(path, ends=(), actions=None):
    path = np.array(path)
    actions = np.zeros(len(path) - 1, int) if actions is None else np.array(actions)
    return (
        path[:-1, None],
        actions[:, None],
        path[1:, None],
        np.isin(np.arange(len(path) - 1), ends)[:, None],
    )


def walk(bonus, path, ends=(), actions=None):
    """The bonus of each step along a path of states; the steps numbered in `ends` end episodes."""
    return bonus.process(*transitions(path, ends, actions))[:, 0].tolist()


def table(rows):
    """A stand-in for a network, which looks up each discrete state's row."""
    return lambda features: torch.tensor(rows, dtype=torch.float32)[features.rows[:, 0].long()]


def roots(*counts):
    return [count**-0.5 for count in counts]


def score_only(bonus, path, **keywords):
    return add_rollout(bonus.new_driver(), *transitions(path, **keywords))[1][:, 0].tolist()


def test_the_return_filter_runs_along_time():
    returns = filter_returns(np.zeros(2), np.array([1.0, 0, 1, 0, 1, 0]), np.array([0, 1] * 3), 0.5)
    assert returns.reshape(3, 2).T.tolist() == [[1, 1.5, 1.75], [0, 0, 0]]


def test_rnd_is_the_mean_squared_error_and_dance_its_root():
    for name, expected in (("rnd", [12.5, 0]), ("dance", [math.sqrt(12.5), 0])):
        bonus = raw(name)
        bonus.target.forward, bonus.predictor.forward = (
            table([[0, 0], [1, 1]]),
            table([[0, 0], [4, 5]]),
        )
        assert score_only(bonus, [0, 1, 0]) == pytest.approx(expected)


def test_rnd_fades_on_what_it_has_seen_only():
    bonus = raw("rnd", lr=1e-3)
    first = walk(bonus, [0, 1])[0]
    for _ in range(100):
        walk(bonus, [0, 1])
    seen, unseen = walk(bonus, [0, 1, 2])
    assert seen < first / 100 and unseen > first / 10


def test_noveld_pays_the_rise_in_novelty_once_an_episode():
    bonus = raw("noveld")
    bonus.target.forward, bonus.predictor.forward = (
        table([[0, 0]] * 3),
        table([[0, 2], [3, 4], [0, 1]]),
    )
    # n = 2, 5 and 1. The fourth step ends the episode.
    assert score_only(bonus, [0, 1, 2, 1, 0, 1], ends=[3]) == pytest.approx([4, 0, 0, 0, 4])


def test_first_visits_span_rollouts_and_stay_in_their_environment():
    bonus, (a, b, c) = raw("first-visit", num_envs=2), (1, 2, 3)

    def flags(states, done):
        states = np.array(states)
        return bonus.process(states * 0, states * 0, states, np.array(done)).T.tolist()

    assert flags([[a, c], [b, a]], [[0, 0], [0, 0]]) == [[1, 1], [1, 1]]
    assert flags([[a, b], [a, b], [b, c]], [[1, 0], [0, 0], [0, 0]]) == [[0, 1, 1], [1, 0, 0]]


def test_real_valued_states_count_as_one_when_they_are_close():
    bounded = raw("first-visit", spaces.Box(0, 1, (2,)))
    assert walk(bounded, [[0.5, 0.5], [0.201, 0.7], [0.202, 0.701], [0.3, 0.7]]) == [1, 0, 1]

    assert walk(raw("first-visit"), [0, 0, 1, 0]) == [0, 1, 0]  # the start counts as visited

    noise = np.random.default_rng(0).normal(size=(1001, 2))
    lingering, roaming = raw("first-visit", PLANE, cells=256), raw("first-visit", PLANE, cells=256)
    for bonus in (lingering, roaming):
        walk(bonus, 100 * noise, ends=[999])
    assert sum(walk(lingering, 20 + 0.01 * noise)) <= 4 and sum(walk(roaming, 100 * noise)) > 100


@pytest.mark.parametrize(
    "space",
    [spaces.Box(-1, 1, (17,)), spaces.Box(0, 1, (9, 9, 1)), spaces.Box(-np.inf, np.inf, (1,))],
)
def test_standing_still_is_no_first_visit_whatever_the_others_do(space):
    bonus, rng, paid = raw("first-visit", space, num_envs=2), np.random.default_rng(0), 0
    for _ in range(200):
        obs = np.stack([1e-6 * rng.random(space.shape), rng.random(space.shape)])[None]
        paid += bonus.process(obs, np.zeros((1, 2), int), obs, np.zeros((1, 2)))[0, 0]
    assert paid <= 5


def test_two_minigrid_states_with_one_view_have_one_key():
    gymnasium, _ = pytest.importorskip("gymnasium"), pytest.importorskip("minigrid")
    env = gymnasium.make("MiniGrid-Empty-16x16-v0")
    bonus = outrider.make_bonus(
        "first-visit", env.observation_space, env.action_space, normalize=False
    )
    env.reset(seed=0)
    views = [env.step(2)[0] for _ in range(2)]  # two cells along a long wall
    assert tuple(env.unwrapped.agent_pos) == (3, 1)
    obs = {key: np.array([[view[key]] for view in views]) for key in ("image", "direction")}
    assert bonus.process(
        {**obs, "direction": obs["direction"] + 1}, np.zeros((2, 1), int), obs, np.zeros((2, 1))
    ).tolist() == [[1], [0]]


def test_novelty_is_one_over_the_root_of_the_lifelong_count():
    bonus = raw("novelty")
    assert walk(bonus, [0, 1, 1, 2, 1, 1], ends=[1]) == pytest.approx(roots(1, 2, 1, 3, 4))
    assert walk(bonus, [1, 2]) == pytest.approx([2**-0.5])


def test_a_full_count_table_forgets_rare_states_first():
    bonus = raw("novelty", spaces.Discrete(5000), capacity=64)
    walk(bonus, [0] * 100)
    walk(bonus, range(5000))
    assert walk(bonus, [1, 0]) == pytest.approx([0.1])


def test_simhash_counts_in_order_and_ignores_positive_scale():
    bonus, state = raw("simhash", PLANE), np.array([0.3, -1.2])
    assert walk(bonus, [state] * 5) == pytest.approx(roots(1, 2, 3, 4))
    assert walk(bonus, [state, *[7 * state] * 5, -state]) == pytest.approx(roots(5, 6, 7, 8, 9, 1))


def test_ae_simhash_codes_are_deterministic_and_pushed_to_bits():
    assert (
        binarisation_loss(torch.tensor([0.0, 1.0])) == 0
        and binarisation_loss(torch.full((3,), 0.5)) == 0.25
    )
    bonus = raw("ae-simhash", lr=1e-3)
    assert score_only(bonus, [0, 1, 1, 2, 1, 1]) == pytest.approx(roots(1, 2, 1, 3, 4))
    for _ in range(100):
        walk(bonus, [0, 1, 2, 3, 4, 5])
    rows = torch.arange(1, 6, dtype=torch.uint8)[:, None]
    assert binarisation_loss(bonus.code(rows)) < 0.01 and len(set(bonus.keys(rows))) == 5


def test_icm_is_half_the_squared_error_of_its_forward_model():
    bonus = raw("icm", features=2)
    bonus.embedding.encoder.forward = table([[0, 0], [3, 4]])
    bonus.model.forward = lambda before, action: before
    assert score_only(bonus, [0, 1, 1]) == [12.5, 0]


@pytest.mark.parametrize("detach", [True, False])
def test_icms_forward_loss_reaches_the_features_only_if_asked(detach):
    bonus = raw("icm", detach=detach)
    batch, _ = add_rollout(bonus.new_driver(), *transitions([0, 1, 2]))
    bonus.forward_error(*bonus.embedding.both(batch), batch.action).sum().backward()
    assert all((p.grad is None) == detach for p in bonus.embedding.encoder.parameters())


def test_ride_is_the_change_in_features_over_the_root_of_visits():
    bonus = raw("ride", features=2)
    bonus.embedding.encoder.forward = table([[0, 0], [3, 4]])
    assert score_only(bonus, [0, 1, 1, 1, 0, 1]) == pytest.approx([5, 0, 0, 5 / math.sqrt(2), 2.5])


def test_e3b_on_one_hot_features_is_an_inverse_count():
    bonus = raw("e3b", features=6)
    bonus.embedding.encoder.forward = table(np.eye(6))
    bonuses = score_only(bonus, [0, 1, 2, 1, 1, 1, 1], ends=[3])
    assert bonuses == pytest.approx([0, 10, 1 / 1.1, 1 / 2.1, 0, 1 / 1.1])


def test_e3b_keeps_the_inverse_of_the_covariance():
    bonus, features = (
        raw("e3b", features=4),
        np.random.default_rng(0).normal(size=(6, 4)).astype("f4"),
    )
    bonus.embedding.encoder.forward = table(features)
    score_only(bonus, [0, 1, 2, 3, 4, 5])
    seen = features[1:].astype(float)
    np.testing.assert_allclose(bonus.inverses[0], np.linalg.inv(0.1 * np.eye(4) + seen.T @ seen))


def test_ngus_pseudo_count_of_n_copies():
    bonuses = walk(raw("ngu-episodic"), [0] + [1] * 13)
    assert bonuses[1:] == pytest.approx([1 / (math.sqrt(min(n, 10)) + 0.001) for n in range(1, 13)])


def test_ngu_multiplies_it_by_standardised_novelty():
    bonus = raw("ngu", features=1)
    bonus.target.forward, bonus.predictor.forward = table([[0]] * 2), table([[0], [1]])
    # Each step is its own episode, worth 1. Errors 0, 0, 0, 0, 1 have mean 0.2 and deviation 0.4.
    assert score_only(bonus, [0, 0, 0, 0, 0, 1], ends=range(5)) == pytest.approx([1, 1, 1, 1, 3])


def test_re3_is_the_distance_to_the_third_other_neighbour():
    bonus = raw("re3", features=1)
    bonus.encoder.forward = table([[0], [1], [3], [7], [12], [20]])
    batch, first = add_rollout(bonus.new_driver(), *transitions([0, 1, 2, 3, 4, 5]))
    assert first[:, 0].tolist() == [0, 2, 6, 11, 17]  # the farthest, until there are three
    assert bonus.new_driver().score(batch).tolist() == [11, 9, 6, 9, 17]
    assert walk(raw("re3"), [0, 1, 1, 1, 1]) == [0] * 4


def test_disagreement_is_the_variance_among_models_whatever_the_successor():
    bonus = raw("disagreement", features=1, models=3)
    assert score_only(bonus, [0, 1]) == score_only(bonus, [0, 5])
    for model, value in zip(bonus.models, (1.0, 2.0, 6.0), strict=True):
        model.forward = lambda before, action, value=value: before * 0 + value
    assert score_only(bonus, [0, 1]) == pytest.approx([14 / 3])


def test_ex2_recovers_the_log_density():
    bonus, rng = raw("ex2", lr=1e-3), np.random.default_rng(0)
    for _ in range(300):
        walk(bonus, rng.choice(3, 257, p=[0.8, 0.16, 0.04]))
    common, middling, rare = score_only(bonus, [0, 0, 1, 2])
    assert (middling - common, rare - common) == pytest.approx(
        (math.log(5), math.log(20)), rel=0.33
    )
    assert abs(common) < 0.1  # the median state


def test_emi_is_the_residual_of_linear_dynamics():
    assert information_loss(torch.zeros_like, torch.ones(3), torch.ones(3)) == pytest.approx(
        2 * math.log(2)
    )
    bonus = raw("emi")
    bonus.phi.forward = table([[0, 0], [1, 0], [4, 4]])
    bonus.psi.forward = lambda action: action * 1.0  # action 0 moves by (1, 0)
    bonus.error_model.forward = lambda inputs: inputs[:, :2] * 0
    assert score_only(bonus, [0, 1, 2]) == [0, 2**2 + 4**2]


def test_sums_and_products():
    path = [0, 1, 1, 2, 1, 1]
    assert walk(raw("novelty + first-visit"), path) == pytest.approx([2, 2**-0.5, 2, 3**-0.5, 0.5])
    assert walk(raw("novelty*first-visit+novelty*novelty"), path) == pytest.approx(
        [2, 1 / 2, 2, 1 / 3, 1 / 4]
    )


def test_a_sum_scales_its_members_first():
    bonus = outrider.make_bonus(
        "rnd+novelty", STATES, ACTIONS, **{"rnd.features": 2, "capacity": 99}
    )
    rnd, novelty = bonus.members
    assert novelty.options.capacity == 99
    rnd.target.forward, rnd.predictor.forward = (
        table([[0, 0]] * 3),
        table([[0, 0], [0, 0], [900, 900]]),
    )
    # Over their root mean squares, RND gives 0 and √2, and novelty 1 and 1.
    total = np.array([1, 1 + math.sqrt(2)])
    assert score_only(bonus, [0, 1, 2]) == pytest.approx([1, total[1] / np.sqrt(np.mean(total**2))])
