"""A program that was written against a release keeps working."""

from pkgutil import resolve_name

import pytest
from formats.write import offered, parameters

pytestmark = pytest.mark.quick


def test_every_name_still_takes_its_arguments_and_needs_no_new_one(release):
    for name, (placed, keywords) in release.public["names"].items():
        now_placed, now_keywords = parameters(name)
        before, now = {*placed, *keywords}, {*now_placed, *now_keywords}
        assert [each.rstrip("=") for each in now_placed[: len(placed)]] == [each.rstrip("=") for each in placed], name
        assert all(each in now or f"{each}=" in now for each in before), name
        assert all(each.endswith("=") for each in now - before), name


def test_what_an_algorithm_of_ones_own_imports_is_still_there(release):
    assert all(resolve_name(name) is not None for name in release.public["imports"])


@pytest.mark.parametrize("part", ["commands", "settings"])
def test_every_flag_and_setting_is_still_there(release, part):
    now = offered()[part]
    for name, own in release.public[part].items():
        assert set(own) <= set(now[name]), name
