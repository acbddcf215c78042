"""The real flows and tasks, loaded over doubles of Prefect's own calls.

A task runs where it is submitted. A suspension ends the pass, and the next finds the first choice made.
"""

import functools
import importlib
import sys
from concurrent.futures import Future
from types import SimpleNamespace
from typing import get_args
from unittest.mock import MagicMock

from pydantic import BaseModel

import podgate

FLOWS = ("retire", "sync", "train", "promote")
LAYER = ("prefect", "podgate.flows", "podgate.tasks", "podgate.blocks")
DOUBLED = [
    *("prefect", "podgate.blocks", "podgate.blocks.fleet", "podgate.blocks.server_setup"),
    *(f"prefect.{name}" for name in ("artifacts", "cache_policies", "exceptions", "flow_runs", "futures")),
    *(f"prefect.{name}" for name in ("input", "settings", "states", "blocks.core", "blocks.webhook")),
    *(f"prefect.client.schemas.{name}" for name in ("actions", "filters", "objects", "sorting")),
]
current = SimpleNamespace(id=None, flow_name=None, parameters={}, tags=[], folder=None, open_lab=None)


class Suspended(BaseException):
    pass


class Task:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)

    def submit(self, *args, **kwargs):
        future = Future()
        try:
            future.set_result(self(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class Form(BaseModel):
    @classmethod
    def with_initial_data(cls, **_):
        return cls


def suspend(form, key):
    asked = current.folder / f"asked-{key}"
    if not asked.exists():
        asked.touch()
        raise Suspended
    return form(decision=get_args(form.model_fields["decision"].annotation)[0], approver="ada")


def no_server(**_):
    client = MagicMock()
    client.__enter__().read_flow_run.return_value.state = None
    client.__enter__().read_artifacts.return_value = []
    return lambda **_: client


@functools.cache
def load():
    """The flows by name. Other tests in this process keep the real Prefect layer."""
    real, attributes = _take_layer(), dict(vars(podgate))
    sys.modules.update(doubles := {name: MagicMock() for name in DOUBLED})
    prefect = doubles["prefect"]
    prefect.flow, prefect.task = lambda **_: lambda function: function, lambda **_: Task
    prefect.runtime, prefect.get_client = SimpleNamespace(flow_run=current), no_server()
    doubles["prefect.input"].RunInput, doubles["prefect.flow_runs"].suspend_flow_run = Form, suspend
    doubles["prefect.settings"].get_current_settings = lambda: SimpleNamespace(ui_url="")
    block = SimpleNamespace(open=lambda allow: current.open_lab())
    doubles["podgate.blocks.fleet"].FleetBlock.named = lambda _: block
    try:
        importlib.import_module("podgate.tasks.live").loss_chart = str  # An artifact, and slow to draw.
        return {name: getattr(importlib.import_module(f"podgate.flows.{name}"), name) for name in FLOWS}
    finally:
        _take_layer()
        sys.modules.update(real)
        for name in ("flows", "tasks", "blocks"):
            vars(podgate).pop(name, None)
        vars(podgate).update(attributes)


def _take_layer():
    ours = tuple(f"{name}." for name in LAYER)
    return {name: sys.modules.pop(name) for name in list(sys.modules) if f"{name}.".startswith(ours)}


def run_flow(name, flow_run, parameters):
    current.flow_name, current.id, current.parameters = name, flow_run, parameters
    try:
        load()[name](**parameters)
    except Suspended:
        load()[name](**parameters)
