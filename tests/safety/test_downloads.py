"""`cgttrl pull`, from a hub on this machine that breaks off."""

import subprocess
import sys

import pytest

from hub import REVISION, cached_snapshot, serving


@pytest.fixture
def hub(tiny_model, tmp_path):
    with serving({path.name: path.read_bytes() for path in tiny_model().iterdir()}, tmp_path) as server:
        yield server


@pytest.fixture
def pull(hub):
    def pull(faults):
        hub.faults = faults
        command = [sys.executable, "-m", "cgttrl", "pull", "acme/tiny"]
        return subprocess.run(command, env=hub.environment, capture_output=True, text=True, timeout=600)

    return pull


@pytest.fixture
def snapshot(tmp_path):
    return tmp_path / "hub" / "models--acme--tiny" / "snapshots" / REVISION


def test_a_proxy_that_cannot_be_used_is_named_but_only_if_it_is_needed(hub, pull):
    direct = hub.environment
    hub.environment = proxied = direct | {"all_proxy": "socks://me:secret@127.0.0.1:1", "no_proxy": ""}
    refused = pull({})
    assert refused.returncode == 2 and "ALL_PROXY" in refused.stderr and "secret" not in refused.stderr
    for hub.environment in (direct, proxied):
        assert pull({}).returncode == 0


def test_the_hub_may_be_given_for_ever_to_answer(hub, pull):
    hub.environment |= {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000"}
    hub.environment["HF_ENDPOINT"] = f"http://localhost:{hub.server_port}"
    assert pull({}).returncode == 0


def test_a_model_of_which_another_program_cached_one_file_is_completed(hub, pull, snapshot, tmp_path):
    cached_snapshot(tmp_path / "hub", "models", "acme/tiny").mkdir(parents=True)
    (snapshot / "config.json").write_bytes(hub.files["config.json"])
    assert pull({}).returncode == 0
    assert {path.name: path.read_bytes() for path in snapshot.iterdir()} == hub.files


def test_a_download_that_is_cut_off_is_named_and_goes_on_later(hub, pull, snapshot):
    for name, fault in (("tokenizer.json", "short"), ("model.safetensors", "dropped")):
        cut = pull({name: fault})
        assert cut.returncode == 1 and "Error: The download of acme/tiny was cut off" in cut.stderr, cut.stderr
        assert "Traceback" not in cut.stderr and not (snapshot / name).exists()
    earlier = len(hub.requests)
    assert pull({}).returncode == 0
    assert {path.name: path.read_bytes() for path in snapshot.iterdir()} == hub.files
    fetched = {path.rpartition("/")[2] for method, path, _ in hub.requests[earlier:] if method == "GET"}
    assert fetched == {"model.safetensors"}
    assert all("acme/tiny" in path and "torch" not in agent for _, path, agent in hub.requests)  # no telemetry
