import numpy as np
from scipy.stats import chisquare

from calibwatch.intake.batch import EVENT
from calibwatch.intake.keys import set_keys


def keys(ids):
    events = np.zeros(len(ids), EVENT)
    return events, set_keys(ids, events).has_id


def test_a_key_depends_on_its_own_id_alone():
    ids = ["a", "a\0", "\0a", "a\0b", "", None, 7, "07", "é", "12345678", "12345678\0", "x" * 1000]
    together, has_id = keys(ids)
    assert together.tolist() == [keys([each])[0][0].tolist() for each in ids]
    assert has_id.tolist() == [each not in ("", None) for each in ids]
    assert len(set(together["key_high"][has_id].tolist())) == has_id.sum()


def test_similar_ids_get_keys_that_look_random():
    size = 1_000_000
    events, _ = keys([f"order-{number // 1000}-{number % 1000}" for number in range(size)])
    high, low = events["key_high"], events["key_low"]
    assert len(np.unique(high)) == size
    expected_collisions = size**2 / 2**33
    for part in (high >> 32, high & 0xFFFFFFFF, low, low ^ (high >> 32)):
        assert abs(size - len(np.unique(part)) - expected_collisions) < 5 * expected_collisions**0.5
        assert chisquare(np.bincount((part >> 22).astype(int))).pvalue > 1e-4
