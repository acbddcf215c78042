from types import SimpleNamespace

from podgate.trainer.distributed import launcher


def test_nccl_and_gloo_use_the_interface_that_holds_the_pods_address(monkeypatch):
    held = {"eth0": [SimpleNamespace(address="127.0.0.9")], "ens1": [SimpleNamespace(address="127.0.0.1")]}
    monkeypatch.setattr("psutil.net_if_addrs", lambda: held)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "chosen")
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    env = launcher._environment({"address": "127.0.0.1"})
    assert (env["NCCL_SOCKET_IFNAME"], env["GLOO_SOCKET_IFNAME"]) == ("ens1", "chosen")
    assert "NCCL_SOCKET_IFNAME" not in launcher._environment(None)
