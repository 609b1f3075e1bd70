from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneway.schemas.config.units import MAX_SECONDS, parse_duration, parse_size
from tests.schemas.properties import seeded

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("200ms", 0.2), ("1.5s", 1.5), ("1h30m", 5400), (" 2 Hours 1 min ", 7260), ("7d", 604800)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize("value", [5, "5", "", "0s", "-1s", "1,5s", "1h30", "1e3s", "1mo", "9999999d", True])
def test_a_duration_is_never_guessed(value):
    with pytest.raises(ValueError, match="with its unit"):
        parse_duration(value)


@pytest.mark.parametrize(
    ("value", "size"), [(512, 512), ("512", 512), ("1MB", 10**6), ("4 mib", 2**22), ("1.001kB", 1001)]
)
def test_sizes(value, size):
    assert parse_size(value) == size


@pytest.mark.parametrize("value", [0, -1, True, 1.5, "1.5", "1.000", "1,000", "1 000", "1M", "1MB2kB"])
def test_a_size_is_never_guessed(value):
    with pytest.raises(ValueError, match="number of bytes"):
        parse_size(value)


@seeded
@given(st.integers(0, 999), st.integers(0, 99), st.integers(1, 999), st.sampled_from(["", " "]))
def test_the_parts_of_a_duration_add_up(hours, minutes, milliseconds, gap):
    text = gap.join([f"{hours}h", f"{minutes}{gap}m", f"{milliseconds}ms"])
    assert parse_duration(text) == pytest.approx(hours * 3600 + minutes * 60 + milliseconds / 1000)


@seeded
@given(st.text() | st.text("0123456789. mshdkib"))
def test_any_text_is_in_range_or_refused(text):
    with suppress(ValueError):
        assert 0 < parse_duration(text) <= MAX_SECONDS
    with suppress(ValueError):
        assert parse_size(text) >= 1
