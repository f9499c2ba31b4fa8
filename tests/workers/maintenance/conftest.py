import pytest

from callers import person, services

__all__ = ["person", "services"]


@pytest.fixture
def tidy(person):
    def tidy(**arguments):
        reply = person("apply_retention", **arguments)
        assert reply["problems"] == []
        return reply["removed"]

    return tidy
