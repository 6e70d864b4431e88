"""`immutable` beside the `dataclass(frozen=True)` that it stands for."""

import copy
import dataclasses
from dataclasses import field

import pytest

from jitkit.model.immutable import immutable


@pytest.mark.parametrize("decorate", [dataclasses.dataclass(frozen=True), immutable])
def test_it_behaves_as_a_frozen_dataclass(decorate):
    @decorate
    class Point:
        x: int
        y: int = field(default=2, repr=False)
        tags: tuple = field(default_factory=tuple)
        note: str = field(default="", repr=False, compare=False)

    point = Point(tags=("a",), x=1)
    assert [*vars(point).items()] == [("x", 1), ("y", 2), ("tags", ("a",)), ("note", "")]
    assert repr(point) == f"{Point.__qualname__}(x=1, tags=('a',))"
    assert point == copy.deepcopy(point) != Point(1, 3, ("a",)) and point != (1, 2, ("a",))
    assert hash(dataclasses.replace(point, tags=())) == hash(Point(1, note="b")) == hash((1, 2, ()))
    for args, keywords in [((), {}), ((1,), {"x": 1}), ((1,), {"z": 1}), ((1, 2, (), "", 5), {})]:
        with pytest.raises(TypeError):
            Point(*args, **keywords)
    with pytest.raises(dataclasses.FrozenInstanceError, match="cannot assign to field 'x'"):
        point.x = 5
    with pytest.raises(dataclasses.FrozenInstanceError, match="cannot delete field 'x'"):
        del point.x
