import pytest
from hypothesis import given
from hypothesis import strategies as st

from podgate.errors import UsageError
from podgate.fleet.enrolment import parse_pods_conf, parse_ssh_command
from support.seeded import seeded, soup

PODS = st.dictionaries(
    st.sampled_from(["pod1", "pod2", "007", "pöd"]),
    st.tuples(
        st.sampled_from(["203.0.113.7", "gpu.example.org", "2001:db8::1"]),
        st.integers(1, 65535),
        st.integers(0, 8),
    ),
    min_size=1,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("pods") / "pods.conf"

    def written(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return parse_pods_conf(path)

    return written


@seeded()
@given(
    PODS,
    st.sampled_from([" ", "\t", "\xa0 "]),
    st.sampled_from(["\n", "\r\n", "\r", " H100 a label # a note\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_list_gives_back_its_pods(read, pods, space, ending, encoding):
    text = "".join(space.join(map(str, (name, *cells))) + ending for name, cells in pods.items())
    assert {name: (e["host"], e["port"], e["gpus"]) for name, e in read(text, encoding).items()} == pods


@seeded(100)
@given(soup("pod1 203.0.113.7 22 4", "pod2 ", "host ", "22 ", "#", "@", ":", ","))
def test_no_line_of_a_list_is_passed_over(read, text):
    try:
        found = read(text)
    except UsageError as refused:
        assert "pods.conf" in str(refused)
    else:
        lines = text.replace("\r", "\n").split("\n")
        assert list(found) == [words[0] for line in lines if (words := line.partition("#")[0].split())]


def test_a_user_before_the_host_is_the_user(read):
    (entry,) = read("pod1 ubuntu@203.0.113.7 22 4").values()
    assert (entry["user"], entry["host"]) == ("ubuntu", "203.0.113.7")


@pytest.mark.parametrize("host", ["203.0.113.7:40122", "203.0.113.7,", "ubuntu@"])
def test_what_is_no_host_is_refused(read, host):
    with pytest.raises(UsageError, match=r"pods\.conf:1: .* is not a host"):
        read(f"pod1 {host} 22 4")


@seeded(100)
@given(
    soup("ssh ", "root@", "203.0.113.7", "lab", " -p ", " -i ", " -o ", " -J ", "Port=", ":", "'", "[::1]")
)
def test_an_ssh_command_gives_one_way_in_or_a_refusal(command):
    try:
        entry = parse_ssh_command(command)
    except UsageError as refused:
        assert refused.findings[0].code == "call.invalid"
    else:
        (host,) = (entry[key] for key in ("host", "ssh") if key in entry)
        assert host in command.replace("'", "") and not host.startswith("-")
