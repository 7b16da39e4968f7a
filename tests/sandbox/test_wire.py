from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.sandbox.wire import MOST_ITEMS, SIZE, decode, encode, refuse

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.binary(max_size=4)
plain = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner), max_leaves=8)


@given(plain)
def test_plain_data_comes_back_the_same(value):
    assert repr(decode(encode(value))) == repr(value)


@given(plain, st.integers(0, 200), st.binary(min_size=1, max_size=2))
def test_damage_is_a_value_error_or_other_plain_data(value, at, junk):
    data = encode([np.arange(2), value])
    with suppress(ValueError):
        encode(decode(data[:at] + junk + data[at + len(junk) :]))
    with pytest.raises(ValueError, match="cut short"):
        decode(data[: at % len(data)])


def test_python_types_are_kept_only_where_asked_for():
    value = [(1,), {2}, frozenset({3}), 1j, {(4,): 5}, [2**63], [True, 1]]
    assert repr(decode(encode(value, refuse), refuse)) == repr(value)
    assert decode(encode({1: (2,)})) == {"1": [2]}
    for item in value[:5]:
        with pytest.raises(ValueError):
            decode(encode(item, refuse))


@pytest.mark.parametrize("array", [np.arange(6).reshape(2, 3).T, np.ones(2, ">f4"), np.array(True), np.zeros((0, 3))])
def test_arrays_keep_their_values_and_shape(array):
    back = decode(encode(array))
    assert back.shape == array.shape and (back == array).all() and back.flags.writeable


@pytest.mark.parametrize(
    "data",
    [
        (b"l" + SIZE.pack(1)) * 5000,
        b"l" + SIZE.pack(MOST_ITEMS + 1),
        b"D" + SIZE.pack(2**60),
        b"a" + SIZE.pack(8) + bytes(8) + encode(["O", 1]),
        b"a" + SIZE.pack(0) + encode(["f8", 10**6, 10**6, 0]),
        encode(1) + b"x",
    ],
    ids=["deep", "long", "long floats", "objects", "vast and empty", "trailing"],
)
def test_what_would_cost_the_reader_dearly_is_refused(data):
    with pytest.raises(ValueError):
        decode(data)
