"""Unusual bounds, keys, dtypes and shapes give the results of their clean forms."""

import enum
import json
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import outrider
from outrider.bonuses.bonus import add_rollout
from outrider.envs.finite.discrete import state_index
from outrider.envs.vector import batch_observations
from outrider.networks.actions import ActionLayout
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout
from outrider.study.storage import stored_spaces

LARGEST = float(np.finfo(np.float32).max)
PICTURE = spaces.Box(0, 255, (8, 8, 3), np.uint8)


class Side(enum.Enum):
    LEFT = "left"


def paid(name, space, observations, **options):
    """The raw bonuses of one episode that arrives at each of the observations in turn, as replay
    would score them afterwards.
    """
    bonus = outrider.make_bonus(name, space, spaces.Discrete(2), normalize=False, **options)
    steps = batch_observations(space, [batch_observations(space, [one]) for one in observations])
    zeros = np.zeros((len(observations), 1), int)
    return (
        bonus.new_driver()
        .score(add_rollout(bonus.new_driver(), steps, zeros, steps, zeros)[0])
        .numpy()
    )


def visits(space, observations):
    """How often each observation occurs among them all, as `novelty` counts."""
    return (paid("novelty", space, observations) ** -2).round().tolist()


def policy_inputs(space, observations):
    layout = ObservationLayout(space)
    rows = torch.from_numpy(layout.pack(observations, (len(observations),)))
    inputs = Inputs(layout)
    inputs.update(rows)
    features = inputs(rows)
    return (features.numbers or [features.images[0] * inputs.pixels[0].gain])[0].numpy()


def stored(space):
    return stored_spaces.rebuild(json.loads(json.dumps(stored_spaces.describe(space))))


@pytest.mark.parametrize(
    ("low", "high", "dtype", "first"),
    [
        (0, 2**31 - 1, np.int32, 2**30),
        (-np.inf, np.inf, np.int64, -(2**62)),
        (0, 2**64 - 1, np.uint64, 2**63 + 2**60),
        (2**60, 2**60 + 9, np.uint64, 2**60),
        (0, 2**52, np.float64, 2**50),
    ],
)
@pytest.mark.parametrize("beside_pixels", [False, True])
def test_large_integers_are_counted_apart(low, high, dtype, first, beside_pixels):
    space = spaces.Box(low, high, (1,), dtype)
    seen = [np.array([first + step], dtype) for step in (0, 1, 2, 1)]
    if beside_pixels:
        space = spaces.Tuple([PICTURE, space])
        seen = [(PICTURE.low, one) for one in seen]
    assert visits(space, seen) == [1, 2, 1, 2]
    assert (paid("scout", space, seen) > 0).tolist() == [False, True, True, False]


def test_integers_that_an_unbounded_float64_box_loses_are_named():
    with pytest.warns(UserWarning, match="16777217.*integer dtype"):
        visits(spaces.Box(-np.inf, np.inf, (1,), np.float64), [[2.0**24 + 1]])


@pytest.mark.parametrize(
    ("origin", "unit", "bounded"),
    [
        (0, 1e-30, True),
        (0, 1e-30, False),
        (0, 1e-9, False),
        (0, 1e12, True),
        (0, 1e30, True),
        (0, 1e30, False),
        (1e9, 1, True),
    ],
)
def test_the_scale_of_numbers_changes_neither_cells_nor_inputs(origin, unit, bounded):
    clean = np.random.default_rng(0).uniform(0, 2, (60, 2))

    def box(origin, unit):
        ends = (origin, origin + 2 * unit) if bounded else (-LARGEST, LARGEST)
        return spaces.Box(*ends, (2,), np.float64 if origin else np.float32)

    def share_a_cell(space, points):
        """On the final grid. The very first observations cannot show the scale."""
        bonus = outrider.make_bonus("novelty", space, spaces.Discrete(2), cells=25)
        zeros = np.zeros((len(points), 1), int)
        added, _ = add_rollout(bonus.new_driver(), points[:, None], zeros, points[:, None], zeros)
        keys = bonus.keys(added.next_obs)
        return keys == keys[:, None]

    scaled, usual = origin + unit * clean, share_a_cell(box(0, 1), clean)
    assert len(clean) < usual.sum() < usual.size / 4
    np.testing.assert_array_equal(share_a_cell(box(origin, unit), scaled), usual)
    expected = 5 * np.arcsinh((clean - clean.mean(0)) / clean.std(0) / 5)
    np.testing.assert_allclose(policy_inputs(box(origin, unit), scaled), expected, atol=1e-3)


def test_a_constant_and_a_half_bounded_number_are_counted():
    space = spaces.Box(np.float32([5000, 0]), np.float32([5000, np.inf]))
    assert visits(space, np.array([[5000, 0.5], [5000, 90.5], [5000, 0.5]])) == [2, 1, 2]


@pytest.mark.parametrize("dtype", [np.float64, np.float16, bool, np.int8, np.uint16, np.int64])
@pytest.mark.parametrize("shape", [(3,), (10, 10, 4)])
@pytest.mark.parametrize("name", ["novelty", "scout", "simhash"])
def test_every_dtype_gives_the_bonuses_of_float32(dtype, shape, name):
    seen = np.random.default_rng(0).integers(2, size=(5, *shape))[[0, 1, 2, 1, 3, 4, 0]]
    np.testing.assert_array_equal(
        paid(name, spaces.Box(0, 1, shape, dtype), seen.astype(dtype)),
        paid(name, spaces.Box(0, 1, shape), seen.astype(np.float32)),
    )


@pytest.mark.parametrize(
    ("low", "high", "dark", "bright"),
    [
        (1000, 1001, 1000, 1001),
        (-np.inf, np.inf, 0, 1e-9),
        (0, np.inf, 0, 6e4),
        (-LARGEST, LARGEST, -1e20, 1e20),
    ],
)
def test_images_are_told_apart_whatever_their_bounds(low, high, dark, bright):
    space = spaces.Box(low, high, (1, 8, 8))
    lit = np.eye(8, dtype=bool)[[0, 1, 2, 1], None, None].repeat(8, axis=2)
    pictures = np.where(lit, bright, dark).astype(np.float32)
    assert visits(space, pictures) == [1, 2, 1, 2]
    assert (paid("scout", space, pictures) > 0).tolist() == [False, True, True, False]
    # The second column is lit in half of the pictures, so it lies one deviation from its mean.
    column = policy_inputs(space, pictures)[:, 0, 0, 1]
    np.testing.assert_allclose(column, [-1, 1, -1, 1], atol=1e-3)


def test_the_channels_of_a_cube_are_last():
    layout, board = ObservationLayout(spaces.Box(0, 1, (10, 10, 10), bool)), np.zeros((10,) * 3)
    board[1, 2, 3] = 1
    assert layout.pack(board, ()).reshape(10, 10, 10)[3, 1, 2] == 1


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("slides", [False, True])
def test_a_bonus_leaves_out_channels_only_if_they_are_older_frames(channels_last, slides):
    frames = np.random.default_rng(0).integers(256, size=(9, 84, 84), dtype=np.uint8)
    order = [[0, 1, 2, 3], [1, 2, 3, 4]] if slides else [[0, 1, 2, 3], [5, 6, 7, 8]]
    # The last two observations differ only in their first channel.
    seen = frames[[*order, [0, 6, 7, 4], [1, 6, 7, 4]]]
    seen = np.moveaxis(seen, 1, -1) if channels_last else seen
    space = spaces.Box(0, 255, seen.shape[1:], np.uint8)
    bonus, loaded = (outrider.make_bonus("novelty", space, spaces.Discrete(2)) for _ in range(2))
    rows = torch.from_numpy(bonus.inputs.layout.pack(seen, (4,)))
    bonus.inputs.check_stacks(rows[:1], rows[1:2], np.array([False]))
    loaded.load_state_dict(bonus.state_dict())
    for each in (bonus, loaded):
        keys, images = each.keys(rows), each.inputs.raw_pixels(rows, 0)
        assert (keys[2] == keys[3]) == torch.equal(images[2], images[3]) == slides


def test_values_outside_their_box_are_named_once_and_counted():
    space = spaces.Dict(speed=spaces.Box(0, 1, (1,)))
    with pytest.warns(UserWarning, match=r"\['speed'\] has the value 2\.5") as said:
        assert visits(space, [{"speed": [v]} for v in (1.0, 2.5, 7.5, 2.5, -3.5)]) == [
            1,
            2,
            1,
            2,
            1,
        ]
    assert len(said) == 1


def test_a_value_on_its_bound_is_not_outside():
    with warnings.catch_warnings(action="error"):
        assert visits(spaces.Box(-np.pi, np.pi, (1,)), [[np.pi], [np.pi - 1e-6]]) == [2, 2]


def test_parts_are_unread_by_their_type_and_not_their_key():
    space = spaces.Dict(image=PICTURE, mission=spaces.Discrete(3), note=spaces.Text(4))
    seen = [
        {"image": PICTURE.low, "mission": m, "note": n} for m, n in ((0, "a"), (1, "a"), (0, "b"))
    ]
    with pytest.warns(UserWarning, match=r"\['note'\] is text") as said:
        assert visits(space, seen) == [2, 1, 2]
    assert len(said) == 1


@pytest.mark.parametrize("form", [-2, np.int8(-2), np.array(-2), np.array([-2]), [-2], -2.0])
def test_a_scalar_may_come_in_any_form(form):
    space = spaces.Discrete(5, start=-3)
    assert state_index(space, form) == 1
    assert state_index(spaces.MultiDiscrete([5], start=[-3]), form) == 1
    for each, packed in ((space, 1), (spaces.Box(-3, 3, ()), -2), (spaces.Box(-3, 3, (1,)), -2)):
        batch = batch_observations(each, [form, -2, form])
        assert ObservationLayout(each).pack(batch, (3,)).tolist() == [[packed]] * 3


def test_a_small_integer_type_does_not_wrap_into_the_space():
    space = spaces.MultiDiscrete([200], np.uint8, start=[50])
    assert state_index(spaces.Discrete(400, start=-200), np.int8(100)) == 300
    with pytest.raises(ValueError, match="value 3, outside its space"):
        ObservationLayout(space).pack(np.uint8([3]), ())


@pytest.mark.parametrize(
    ("low", "high", "dtype", "actions"),
    [
        (-LARGEST, LARGEST, np.float32, [-1, 0, 0.5]),
        (5, np.inf, np.float32, [5, 5, 5.5]),
        (-np.inf, -5, np.float64, [-6, -5, -5]),
        (2, 2, np.float16, [2, 2, 2]),
        (0, 4e-35, np.float64, [0, 2e-35, 3e-35]),
        (0, 4e12, np.float32, [0, 2e12, 3e12]),
    ],
)
def test_actions_take_their_scale_from_true_bounds_only(low, high, dtype, actions):
    layout = ActionLayout(spaces.Box(low, high, (1,), dtype))
    given = layout.to_env(np.float32([[-1], [0], [0.5]]))
    assert given.dtype == dtype
    np.testing.assert_allclose(given[:, 0], actions, rtol=1e-6)
    np.testing.assert_allclose(layout.to_env(layout.pack(given[:, 0], (3,))), given, rtol=1e-6)


def test_a_box_of_integer_actions_is_a_choice():
    layout = ActionLayout(spaces.Box(-1, 1, (2,), np.int8))
    assert layout.choices == [3, 3]
    assert layout.to_env(np.array([[0, 2]])).tolist() == [[-1, 1]]


class Cue(gymnasium.Env):
    """The action that pays is the cue, which comes as an array of one beside some text."""

    action_space = spaces.Discrete(2, start=4)

    def __init__(self, text=False):
        members = [(Side.LEFT, spaces.Discrete(2, start=4)), (7, spaces.Discrete(1))]
        self.observation_space = spaces.Dict(members + [((1, "a"), spaces.Text(3))] * text)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {Side.LEFT: self.np_random.integers(4, 6, 1), 7: 0, (1, "a"): "go"}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.seen[Side.LEFT][0]), True, False, {}


@pytest.mark.parametrize("learner", ["sweep", "dqn"])
def test_a_policy_with_unusual_keys_learns_and_loads(learner, tmp_path):
    quick = {"warmup": 100} if learner == "dqn" else {}
    outrider.train(Cue, learner, "none", steps=1000, out=tmp_path, quiet=True, **quick)
    policy = outrider.load(tmp_path)
    assert [policy({Side.LEFT: cue, 7: 0}) for cue in (4, 5)] == [4, 5]


def test_text_is_batched_beside_the_other_parts():
    env = Cue(text=True)
    assert batch_observations(env.observation_space, [env.reset()[0]])[1, "a"].tolist() == ["go"]


def test_keys_keep_their_type_and_order_in_storage():
    keys = [2, "2", (1, "a"), None, b"x", 0.5, np.int64(9), False]
    space = spaces.Dict([(key, spaces.Box(0, 1, (n + 1,), bool)) for n, key in enumerate(keys)])
    assert list(stored(space).items()) == list(space.items())
    assert stored_spaces._outline(stored(space)) == stored_spaces._outline(space)


def test_a_record_without_a_reading_is_read_as_it_was_then():
    def first(space):
        record = stored_spaces.describe(space)
        del record["reading"]
        rebuilt = stored_spaces.rebuild(record)
        assert stored_spaces._outline(rebuilt) == stored_spaces._outline(space)
        return rebuilt

    tokens = spaces.Dict(image=spaces.Box(0, 255, (5, 5, 3), np.uint8), mission=spaces.Discrete(3))
    for space, kinds in ((first(tokens), ["codes"]), (stored(tokens), ["numbers", "codes"])):
        assert [part.kind for part in ObservationLayout(space).parts] == kinds
    depth = first(spaces.Box(0, np.inf, (1, 8, 8)))
    assert policy_inputs(depth, np.full((2, 1, 8, 8), 70.0)).max() == 70
    assert ActionLayout(first(spaces.Box(5, np.inf, (1,)))).to_env(np.float32([[6]])) == 6
