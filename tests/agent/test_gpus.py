import pytest

from podgate.agent import gpus
from podgate.agent.commands import Output
from podgate.agent.protocol import AgentError
from podgate.agent.rules import machine


def judged(text, status=0, declared=1):
    facts = {"unknown": {}, "gpus": gpus.parse(Output(status, text, ""))}
    return [
        (finding.code, finding.severity)
        for finding in machine.gpu_state({"name": "pod1", "gpus": declared}, facts)
    ]


def test_a_healthy_card_is_read():
    (gpu,) = gpus.parse(Output(0, "0, GPU-1f, 143771, 12, 97, NVIDIA H200, NVL\n", ""))["devices"]
    assert (gpu["uuid"], gpu["total_mib"], gpu["used_mib"], gpu["utilization"]) == ("GPU-1f", 143771, 12, 97)
    assert (gpu["name"], gpu["fault"], gpu["unreadable"]) == ("NVIDIA H200, NVL", None, [])


@pytest.mark.parametrize("field", ["[N/A]", "[Insufficient Permissions]", "[Not Found]"])
def test_an_unreadable_field_is_unknown(field):
    assert judged(f"0, GPU-1f, 81559, {field}, 0, NVIDIA H100") == [("gpu.unknown", "unknown")]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("0, GPU-1f, 81559, 0, [GPU requires reset], NVIDIA H100", 0),
        ("Failed to initialize NVML: Unknown Error", 255),
        ("Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 570.1", 18),
    ],
)
def test_a_fault_is_an_error(text, status):
    assert judged(text, status) == [("gpu.faulty", "error")]


def test_a_pod_that_came_back_without_gpus():
    assert judged("No devices were found", 6) == [("gpu.missing", "error")]


@pytest.mark.parametrize("text", ["", "Segmentation fault"])
def test_nonsense_is_not_read_as_no_gpus(text):
    with pytest.raises(AgentError):
        gpus.parse(Output(0, text, ""))


@pytest.mark.parametrize(
    "row", ["0, GPU-1f, [N/A], [N/A], 0, NVIDIA GB10", "0, GPU-1f, 81559, 0, [N/A], NVIDIA H100"]
)
def test_a_card_need_not_report_its_memory_or_its_load(row):
    assert judged(row) == []
