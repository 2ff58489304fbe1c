"""What a `Stateful` module saves, and how."""

import io
from typing import NamedTuple

import numpy as np
import pytest
import torch

from outrider.networks.state import Stateful, freeze, thaw


class Point(NamedTuple):
    place: np.ndarray
    weight: torch.Tensor | None = None


class Counter(Stateful):
    saved = ("count",)

    def __init__(self):
        super().__init__()
        self.count, self.contents, self.scratch = 0, None, 0


class Holder(Counter):
    saved = ("contents",)


def written(state):
    file = io.BytesIO()
    torch.save(state, file)
    return file.getvalue()


def through_a_file(state):
    return torch.load(io.BytesIO(written(state)), weights_only=True)


def test_exactly_the_names_of_a_class_and_its_bases_are_saved():
    holder, loaded = Holder(), Holder()
    holder.count, holder.contents, holder.scratch = 1, [2], 3
    loaded.load_state_dict(through_a_file(holder.state_dict()))
    assert (loaded.count, loaded.contents, loaded.scratch) == (1, [2], 0)


def test_loading_ignores_other_names_and_keeps_what_is_missing():
    holder = Holder()
    holder.load_state_dict({"_extra_state": {"contents": 5, "scratch": 6}})
    assert (holder.count, holder.contents, holder.scratch) == (0, 5, 0)


def test_what_is_not_data_is_refused():
    holder = Holder()
    holder.contents = {"inside": [object()]}
    with pytest.raises(TypeError, match="object is not data"):
        holder.state_dict()


@pytest.mark.parametrize("present", [None, [Point(np.zeros(2))]])
def test_a_named_tuple_comes_back_as_its_own_class(present):
    (point,) = thaw(through_a_file(freeze([Point(np.arange(3), torch.ones(1))])), present)
    assert type(point) is Point
    assert point.place.tolist() == [0, 1, 2] and point.weight.tolist() == [1]


def test_an_empty_table_takes_next_to_no_room_and_comes_back_writable():
    table = np.zeros((2, 2**19), [("key", "u8"), ("count", "u4")])
    table[1, 77] = 2**63, 5
    assert len(written(freeze(table))) < table.nbytes / 1000
    loaded = thaw(through_a_file(freeze(table)))
    np.testing.assert_array_equal(loaded, table, strict=True)
    assert loaded.flags.writeable


def test_a_large_array_that_was_stored_uncompressed_still_loads():
    stored = "array", (torch.ones(2**20, dtype=torch.uint8), "|u1", (2**10, 2**10))
    np.testing.assert_array_equal(thaw(stored), np.ones((2**10, 2**10), np.uint8), strict=True)


@pytest.mark.parametrize(
    ("kept", "length"),
    [(slice(None), 10), (slice(None), 2**18), (slice(-1), 2**17), (slice(1, None), 2**17)],
    ids=["longer than its shape", "shorter than its shape", "end lost", "start lost"],
)
def test_a_damaged_compressed_array_is_refused(kept, length):
    tag, (content, dtype, _) = freeze(np.arange(2**17))
    with pytest.raises(ValueError, match="compressed array"):
        thaw((tag, (content[kept], dtype, (length,))))
