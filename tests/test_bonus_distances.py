"""DEIR and ETD against their equations, and what each must learn."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from test_bonus_properties import ACTIONS, raw, score_only, table, transitions, walk

from outrider.bonuses.bonus import add_rollout
from outrider.bonuses.etd import quasimetric

LENGTH, NUM_ENVS, CORRIDOR = 40, 3, 10


def distances(bonus, path, **keywords):
    """The bonuses before they are standardised. Nothing is learned."""
    return add_rollout(bonus.new_driver(), *transitions(path, **keywords))[0].memo[:, 0].tolist()


def plain_quasimetric(x, y):
    (mu_x, nu_x), (mu_y, nu_y) = x.chunk(2, dim=-1), y.chunk(2, dim=-1)
    return (mu_x - mu_y).relu().amax(dim=-1) + (nu_x - nu_y).norm(dim=-1)


def plain_etd(bonus, rows, kept):
    points = bonus.points(rows)
    return min(plain_quasimetric(point, points[-1]) for point in points[:-1][-kept:])


def plain_deir(bonus, rows, kept):
    e, h = bonus.embed(rows), [torch.zeros(bonus.options.features)]
    for embedding in e[:-1]:
        h.append(bonus.gru(embedding, h[-1]))
    earlier = range(len(e) - 1)[-kept:]
    return min((e[i] - e[-1]).square().sum() / ((h[i] - h[-1]).norm() + 1e-6) for i in earlier)


def etd_with(points):
    """Each state's μ and ν are the two given numbers, followed by zeros."""
    bonus = raw("etd")
    rows = torch.zeros(len(points), 64)
    rows[:, [0, 32]] = torch.tensor(points, dtype=torch.float32)
    bonus.points = lambda states: rows[states[:, 0].long()]
    return bonus


def test_deir_is_the_least_squared_distance_over_that_of_trajectories():
    bonus = raw("deir", features=1)
    bonus.encoder.forward, bonus.gru.forward = table([[1], [3], [7]]), torch.add
    # The trajectories that lead to the four states are 0, 1, 4 and 11.
    expected = [2**2 / 1, min(6**2 / 4, 4**2 / 3), 0]
    assert distances(bonus, [0, 1, 2, 1]) == pytest.approx(expected, rel=1e-5)


def test_etd_is_the_least_distance_from_an_earlier_state():
    # A fall in μ counts, and a rise does not. The third step ends the episode.
    bonus = etd_with([[0, 0], [5, 2], [-1, 3]])
    assert distances(bonus, [0, 1, 2, 1, 0], ends=[2]) == [2, min(1 + 3, 6 + 1), 0, 5 + 2]


def test_distances_are_paid_in_deviations_from_their_recent_mean():
    bonus = etd_with([[0, 0], [0, 1], [0, 4]])
    assert score_only(bonus, [0, 1, 2], ends=[1]) == pytest.approx([-1, 1], rel=1e-4)
    bonus.count = 10**6
    score_only(bonus, [0] * 8193)
    assert (bonus.mean, bonus.variance) == pytest.approx((0.9 * 2, 0.9 * 5 - 1.8**2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["dance", "ngu", "deir", "etd", "scout+dance"])
def test_an_episode_that_passes_the_horizon_is_reported(name):
    bonus = raw(name, horizon=3)
    score_only(bonus, [0, 1, 2, 3])
    with pytest.warns(UserWarning, match="passed the horizon of 3 steps"):
        score_only(bonus, [3, 2])


@pytest.mark.filterwarnings("error")
def test_dance_needs_no_horizon_when_it_is_told_the_difficulty():
    bonus, states = raw("dance", horizon=3), np.zeros((5, 1), int)
    bonuses = bonus.process(states, states, states, states > 0, difficulty=np.ones((5, 1)))
    assert bonuses.shape == (5, 1)


@pytest.mark.filterwarnings("ignore:An episode has passed the horizon")
@pytest.mark.parametrize("horizon", [4, LENGTH])
@pytest.mark.parametrize(("name", "plain"), [("deir", plain_deir), ("etd", plain_etd)])
@torch.no_grad()
def test_a_plain_loop_agrees_over_ragged_batches_and_a_full_memory(name, plain, horizon):
    bonus = raw(name, spaces.Discrete(30), num_envs=NUM_ENVS, horizon=horizon)
    rng, shape = np.random.default_rng(0), (LENGTH, NUM_ENVS)
    (obs, next_obs), done = rng.integers(30, size=(2, *shape)), rng.random(shape) < 0.1
    valid, episodes, expected = rng.random(shape) < 0.8, [[] for _ in range(NUM_ENVS)], []
    for t, env in np.argwhere(valid):
        states = episodes[env] or [obs[t, env]]
        obs[t, env], states = states[-1], [*states, next_obs[t, env]]
        rows = torch.tensor(states, dtype=torch.uint8)[:, None]
        expected.append(plain(bonus, rows, horizon + 1))
        episodes[env] = [] if done[t, env] else states

    found = []
    for cut in (slice(0, 1), slice(1, 14), slice(14, None)):
        columns = obs[cut], 0 * obs[cut], next_obs[cut], done[cut]
        found.append(add_rollout(bonus.new_driver(), *columns, valid=valid[cut])[0].memo[:, 0])
    torch.testing.assert_close(torch.cat(found), torch.stack(expected), rtol=1e-4, atol=1e-4)


def test_the_quasimetric_and_its_gradient_agree_with_the_plain_formula():
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.randn(size, 6, generator=generator).requires_grad_() for size in (30, 41))
    results = []
    for d in (quasimetric(x, y), plain_quasimetric(x[:, None], y)):
        results.append((d, torch.autograd.grad(d.square().mean(), (x, y))))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_futures_are_geometric_and_keep_to_their_episode_and_the_window():
    bonus = raw("etd", spaces.Discrete(10))
    distances(bonus, [8, 9] * 5000 + [0, 1, 2, 3], ends=[10_002])
    distances(bonus, [4, 5, 6, 7])
    pairs = np.hstack(bonus.history.futures(40_000, 7, 0.5, np.random.default_rng(0)))
    found, counts = np.unique(pairs, axis=0, return_counts=True)
    # The window holds 1 to 7. Five of them have a future, and each step halves its chance.
    shares = {(1, 2): 2 / 3, (1, 3): 1 / 3, (2, 3): 1, (4, 5): 4 / 7, (4, 6): 2 / 7, (4, 7): 1 / 7}
    shares |= {(5, 6): 2 / 3, (5, 7): 1 / 3, (6, 7): 1}
    assert list(map(tuple, found)) == list(shares)
    assert counts / 8000 == pytest.approx(list(shares.values()), abs=0.03)


def test_etd_pays_nothing_for_a_state_seen_before_it_last_learned():
    bonus = raw("etd")
    walk(bonus, [0, 1, 2] * 50)
    *revisits, new = distances(bonus, [2, 0, 1, 3])
    assert max(revisits) < 1e-4 and new > 0.1


def test_deirs_false_successors_are_recent_novel_and_false():
    bonus = raw("deir", capacity=2)
    score_only(bonus, [0, 1, 2, 3])
    bonus.mean = 1e-3
    score_only(bonus, [3, 4, 0, 1])  # Only 4 is new to the episode.
    fakes, is_fake = bonus._negatives(torch.full((4000, 1), 3, dtype=torch.uint8))
    assert fakes[is_fake].unique().tolist() == [4] and fakes[~is_fake].unique().tolist() == [3]
    assert is_fake.float().mean() == pytest.approx(3 / 4, abs=0.03)


def test_deir_learns_dynamics_that_only_the_trajectory_reveals():
    # What follows state 2 depends on whether 0 or 1 came before it.
    bonus, rng = raw("deir"), np.random.default_rng(0)
    for _ in range(160):
        bonus.mean = 0.0  # Every state then joins the queue, so each is shown as a false successor.
        cues = rng.integers(2, size=16)
        obs, next_obs = np.stack([cues, 0 * cues + 2]), np.stack([0 * cues + 2, cues + 3])
        obs, next_obs = obs.T.reshape(-1, 1), next_obs.T.reshape(-1, 1)
        bonus.process(obs, 0 * obs, next_obs, next_obs > 2)

    def belief(*path):
        e = bonus.embed(torch.tensor(path, dtype=torch.uint8)[:, None])
        h = bonus.gru(e[1], bonus.gru(e[0]))
        action = torch.eye(ACTIONS.n)[0]
        return bonus.discriminator(torch.cat([h, bonus.gru(e[2], h), action])).sigmoid().item()

    # Without a memory of the first state, the two means would be equal.
    true, false = (belief(0, 2, 3) + belief(1, 2, 4)) / 2, (belief(1, 2, 3) + belief(0, 2, 4)) / 2
    assert true - false > 0.3


def test_etd_learns_a_quasimetric_that_grows_with_the_steps_along_a_corridor():
    bonus = raw("etd", spaces.Discrete(CORRIDOR), gamma=0.7, hidden=(32,), model_width=64)
    rng, path = np.random.default_rng(0), [0]
    for _ in range(150):
        path = path[-1:]
        for move in rng.choice([-1, 1], 128):
            path.append(min(max(path[-1] + move, 0), CORRIDOR - 1))
        walk(bonus, path)
    points = bonus.points(torch.arange(CORRIDOR, dtype=torch.uint8)[:, None]).detach()
    d = quasimetric(points, points).numpy()
    assert not d.diagonal().any() and (d[:, None] <= d[..., None] + d + 1e-5).all()
    for direction in (1, -1):
        by_steps = [d.diagonal(direction * steps).mean() for steps in range(8)]
        assert (np.diff(by_steps) > 0.2).all(), by_steps
