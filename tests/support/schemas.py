"""Hold JSON to the TypedDict that describes it."""

import types
import typing

from podgate.agent.command import Script
from podgate.agent.seals import Seal


def assert_is(kind, value, where="", more_keys=False):
    """With `more_keys`, the value may have keys that its reader has no use for."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        fitting = [one for one in inner if isinstance(value, _json_type(one))]
        assert fitting, f"{where} is {value!r}, and no {kind}"
        assert_is(fitting[0], value, where, more_keys)
        return
    assert isinstance(value, _json_type(kind)), f"{where} is {value!r}, and no {kind}"
    parts = []
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind, localns={"Script": Script, "Seal": Seal})
        assert not kind.__required_keys__ - value.keys(), f"{where} lacks keys"
        assert more_keys or not value.keys() - hints.keys(), f"{where} has other keys"
        parts = [(key, hints[key]) for key in hints.keys() & value.keys()]
    elif origin is typing.Literal:
        assert value in inner, where
    elif origin is dict:
        parts = [(key, inner[1]) for key in value]
    elif origin in (list, tuple):
        parts = zip(range(len(value)), inner if origin is tuple else inner * len(value), strict=True)
    for key, hint in parts:
        assert_is(hint, value[key], f"{where}.{key}", more_keys)


def _json_type(kind):
    plain = dict if typing.is_typeddict(kind) else typing.get_origin(kind) or kind
    return {typing.Any: object, typing.Literal: str, tuple: list, float: int | float}.get(plain, plain)
