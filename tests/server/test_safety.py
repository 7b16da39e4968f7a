"""Tokens, bounds and bad input."""

import math
import re
import secrets
import socket
import stat
from dataclasses import replace

import numpy as np
import pytest

import cgttrl
from cgttrl.adapter import Adapter
from cgttrl.conformance.tiny import active_adapter
from cgttrl.engine.replay import State
from cgttrl.errors import InputError
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Hardware, Optimizer, Prompt
from cgttrl.runtimes import find_provider
from cgttrl.server import connection
from cgttrl.server.serving import listen
from cgttrl.server.wire import pack_state
from core.runs import POOL, QUESTIONS, SETTINGS
from server.relay import Relay
from server.serving import TOKEN, ServerProcess, wait_until
from server.work import OBJECTIVE, SAMPLING, sample, training


def test_every_route_but_the_descriptions_needs_the_token(server, tiny_model, monkeypatch):
    with server.http(None) as anyone, server.http(TOKEN[:-1]) as mistaken:
        paths = anyone.get("/openapi.json").json()["paths"]
        routes = [(method, path) for path in paths for method in paths[path] if path != "/health"]
        assert len(routes) >= 13
        assert {http.request(*route).status_code for route in routes for http in (anyone, mistaken)} == {401}
        assert anyone.get("/health?challenge=ab").json() == {"status": "ok", "cgttrl_protocol": 1}
        page = anyone.get("/docs").text
    assert all(path in page for path in paths) and not re.search("<script|<link|//", page)
    monkeypatch.setenv("CGTTRL_TOKEN", "another")
    with pytest.raises(InputError, match="refused CGTTRL_TOKEN"):
        server.runtime(tiny_model())


def test_a_session_is_reached_by_its_secret_name_alone(server, remote):
    remote.set_adapter(active_adapter(remote.layer_shapes))
    sample(remote)
    with server.http() as http:
        for name, status in [(secrets.token_hex(32), 409), ("1", 400)]:
            assert http.get("/v1/state", headers={"Cgttrl-Session": name, "Cgttrl-Changes": "2"}).status_code == status
        assert not re.search("[0-9a-f]{64}", http.get("/metrics").text)


def accumulating(rollout, objective=Objective()):  # noqa: B008
    return lambda runtime: runtime.accumulate(Batch([1], [rollout]), objective)


def with_optimizer(**state):
    return lambda runtime: (runtime.set_optimizer_state(state), sample(runtime))


def with_adapter(change):
    def call(runtime):
        adapter = runtime.get_adapter()
        runtime.set_adapter(replace(adapter, tensors={name: change(t) for name, t in adapter.tensors.items()}))
        sample(runtime)

    return call


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda r: r.sample([Prompt([1, 64])], SAMPLING), "not from 0 to 63"),
        (lambda r: r.sample([Prompt([])], SAMPLING), "at least 1"),
        (lambda r: r.sample([Prompt([1] * 1020)], SAMPLING), "1,026 tokens of context"),
        (lambda r: r.sample([Prompt([1])] * 999, replace(SAMPLING, group_size=999)), "samples is 998,001"),
        (lambda r: r.sample([Prompt([1])], replace(SAMPLING, temperature=math.nan)), "temperature is nan"),
        (lambda r: r.logprobs([1], [[-1]], 1.0), "not from 0 to 63"),
        (lambda r: r.logprobs([1], [[1]], 0.0), "temperature is 0"),
        (lambda r: r.embed([[2**40]]), "not from 0 to 63"),
        (accumulating(Rollout([99], 1.0)), "not from 0 to 63"),
        (accumulating(Rollout([1, 2], 1.0, mask=[True])), "2 tokens, but 1 values of mask"),
        (accumulating(Rollout([1], 1.0), OBJECTIVE), "needs its base_logprobs"),
        (lambda r: r.step(Optimizer(learning_rate=0.1, betas=(1, 1))), "beta is 1"),
        (with_optimizer(mean=np.zeros(3), square=np.zeros(3), updates=np.zeros(())), "22,528 each"),
        (with_adapter(lambda tensor: tensor * np.nan), "finite float32"),
    ],
)
def test_bad_values_are_refused_before_they_reach_a_kernel(call, named, remote):
    remote.set_adapter(active_adapter(remote.layer_shapes))
    with pytest.raises(InputError, match=named):
        call(remote)
    remote.set_adapter(None)
    assert sample(remote)


def test_oversized_and_damaged_bodies_are_refused(server, local):
    session = {"Cgttrl-Session": secrets.token_hex(32), "Cgttrl-Changes": "0"}
    adapter, kind = active_adapter(local.layer_shapes), {"Content-Type": "application/json"}
    with server.http() as http:
        for body in (b" " * (2**22 + 1), iter([b" " * 2**20] * 5)):
            reply = http.post("/v1/chat/completions", content=body, headers=kind)
            assert reply.status_code == 413 and "4,194,304 bytes" in reply.text
        for body in (b"[" * 10**5, b"\xff", b'{"messages": [{"role": "user", "content": "\\ud800"}]}'):
            assert http.post("/v1/chat/completions", content=body, headers=kind).status_code == 400
        wrong = [replace(adapter, rank=5), replace(adapter, rank=4.0), replace(adapter, alpha=math.inf)]
        for body in (b"no tensors", pack_state(State(adapter))[:-1], *(pack_state(State(each)) for each in wrong)):
            assert http.put("/v1/state", content=body, headers=session).status_code == 400


@pytest.mark.parametrize(
    ("url", "named"),
    [("ftp://127.0.0.1", "not a server's address"), ("http://", "not a"), ("http://a:b@127.0.0.1", "no password")],
)
def test_a_bad_address_is_refused(url, named):
    with pytest.raises(InputError, match=named):
        find_provider(url).describe()


def test_a_port_that_is_silent_or_taken_is_named(server, monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_PATIENCE", 0.05)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No server answers at"):
            find_provider(f"http://127.0.0.1:{silent.getsockname()[1]}").describe()
    with pytest.raises(InputError, match="is not a cgttrl server"):
        find_provider(f"{server.url}/elsewhere").describe()
    with pytest.raises(InputError, match=f"port {server.port}"):
        listen("127.0.0.1", server.port)


def test_another_machine_is_not_contacted_without_a_named_token(monkeypatch):
    monkeypatch.delenv("CGTTRL_TOKEN")
    with pytest.raises(InputError, match="Set CGTTRL_TOKEN"):
        connection.Connection("http://server.invalid:8000")  # which opens no socket


def test_the_token_never_crosses_a_network_unencrypted():
    with pytest.raises(InputError, match=r"CGTTRL_TOKEN would cross the network to server\.invalid unencrypted"):
        connection.Connection("http://server.invalid:8000")


@pytest.mark.parametrize("proxy", ["socks://me:secret@127.0.0.1:1", "http://me:secret@127.0.0.1:port"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(proxy, monkeypatch):
    monkeypatch.setenv("all_proxy", proxy)
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(InputError, match="ALL_PROXY") as refusal:
        connection.Connection("https://server.invalid:8000")  # which opens no socket
    assert "secret" not in str(refusal.value)


def test_a_served_run_with_the_stored_token_and_tight_limits(tiny_model, local, tmp_path, home, monkeypatch):
    """In one test, as each server takes seconds to start."""
    model = cgttrl.load(tiny_model(), pool=POOL, precision="float32")
    settings = SETTINGS | {"recipe": "cg-ttrl", "learning_rate": 0.02}
    run = model.adapt(QUESTIONS[:2], out=tmp_path / "homework", guard=False, **settings)
    assert not Adapter.load(run.folder / "adapter").is_idle()
    monkeypatch.delenv("CGTTRL_TOKEN")
    limits = ["--max-clients", 1, "--max-adapter-mb", 1, "--idle-seconds", 1, "--precision", "float32"]
    with ServerProcess("--run", run.folder, *limits, CGTTRL_TOKEN="", CGTTRL_HOME=str(home)) as server:
        assert server.url.startswith("http://127.0.0.1:")
        token = (file := home / "server" / "token").read_text()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600

        with server.http(token) as http:  # it answers as `ask` does
            for question in QUESTIONS:
                reply = http.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": question}]})
                assert reply.json()["choices"][0]["message"]["content"] == model.ask(question).response
            assert reply.json()["model"] == "homework"

        with Relay(server.port) as relay:  # another listener gets no credential, though it passes the challenge on
            with pytest.raises(InputError, match="does not use your stored token"):
                find_provider(relay.url).load(tiny_model(), Hardware())
            assert b"GET /health" in relay.heard and b"Bearer" not in relay.heard

        first, second = (server.runtime(tiny_model()) for _ in range(2))
        with pytest.raises(InputError, match=r"1\.4 MB, and the server allows 1\.0.*--max-adapter-mb"):
            first.set_adapter(Adapter.fresh(local.layer_shapes, rank=64, seed=0))
        first.set_adapter(Adapter.fresh(local.layer_shapes, rank=0, seed=0))  # empty, but soon as large as the model
        with pytest.raises(InputError, match=r"2\.3 MB, and the server allows 1\.0"):
            sample(first)

        adapter = active_adapter(local.layer_shapes)
        base, wanted, steps = sample(local), list(training(local, adapter)), training(first, adapter)
        begun = [next(steps) for _ in range(4)]
        assert sample(second) == base  # once the first is idle, and freed; and without the run's adapter
        assert [*begun, *steps] == wanted
        with server.http(token) as http:
            assert 'status="429"' in http.get("/metrics").text
            wait_until(lambda: "cgttrl_clients 0.0" in http.get("/metrics").text)
        assert server.log() == ""
    assert server.process.returncode == 0
