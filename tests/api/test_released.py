"""A program written against a release keeps working: names, flags and JSON keys only grow."""

from pathlib import Path

from support.surface import surface

RELEASED = Path(__file__).with_name("released.txt").read_text().splitlines()


def test_everything_that_was_released_is_still_there():
    assert sorted(set(RELEASED) - set(surface())) == []


def test_whatever_is_public_is_listed_so_that_it_is_added_on_purpose():
    """To add lines: python tests/support/surface.py > tests/api/released.txt"""
    assert sorted(set(surface()) - set(RELEASED)) == []
