"""Dropped connections, repeated requests and a killed server change no result."""

import re
import secrets

import pytest

import cgttrl
from cgttrl.conformance.tiny import active_adapter
from cgttrl.engine.replay import State
from cgttrl.runtime import Hardware
from cgttrl.runtimes import find_provider
from cgttrl.server import client, connection
from cgttrl.server.wire import Reply, pack_state, to_json, unpack_state
from core.runs import POOL, QUESTIONS, SETTINGS, result
from server.relay import Relay
from server.serving import ServerProcess
from server.work import OBJECTIVE, OPTIMIZER, batch, sample, training

DONE = b'"result"'  # the server has carried the request out, and the client never hears so
BEGUN = b"HTTP/1.1"


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        yield relay


@pytest.fixture
def relayed(relay, tiny_model):
    yield (runtime := find_provider(relay.url).load(tiny_model(), Hardware()))
    runtime.close()


@pytest.mark.parametrize("moment", [BEGUN, DONE])
def test_a_dropped_connection_applies_nothing_twice(moment, server, relay, relayed, local):
    requests = [b"PUT /v1/state", b"POST /v1/accumulate", b"POST /v1/step", b"POST /v1/accumulate", b"GET /v1/state"]
    relay.faults += [(request, moment) for request in requests]
    adapter, updates = active_adapter(local.layer_shapes), server.metric("cgttrl_updates_total")
    assert list(training(relayed, adapter)) == list(training(local, adapter))
    assert not relay.faults
    assert moment == BEGUN or server.metric("cgttrl_updates_total") == updates + 2


def test_sampling_again_tells_no_token_twice(relay, relayed, local):
    relay.faults.append((b"POST /v1/sample", DONE))
    told = []
    [group] = sample(relayed, lambda tokens, _: told.extend(tokens))
    assert not relay.faults and [group] == sample(local)
    assert sorted(told) == sorted(token for completion in group for token in completion.tokens)


def test_nor_does_it_when_the_tokens_come_in_other_pieces(relayed, monkeypatch):
    def two_attempts(route, body, on_progress):
        on_progress([([11], 0, 1), ([12], 0, 2), ([11], 0, 1), ([12, 13, 14], 1, 4)])
        return Reply([])

    monkeypatch.setattr(relayed, "_call", two_attempts)
    told = []
    sample(relayed, lambda tokens, _: told.extend(tokens))
    assert told == [11, 12, 13, 14]


@pytest.mark.parametrize("most_to_replay", [1, 64])
def test_a_session_that_is_lost_after_every_call_is_rebuilt(most_to_replay, server, relay, relayed, local, monkeypatch):
    monkeypatch.setattr(client.Remote, "most_updates", most_to_replay)
    adapter = active_adapter(local.layer_shapes)
    with server.http() as http:
        for there, here in zip(training(relayed, adapter), training(local, adapter), strict=True):
            assert there == here
            [name] = set(re.findall(rb"Cgttrl-Session: (\w+)", relay.heard))
            assert http.delete("/v1/state", headers={"Cgttrl-Session": name}).is_success
    assert relay.heard.count(b"PUT /v1/state") >= 6


def test_a_request_that_comes_late_or_twice_changes_nothing(server, local):
    def send(method, route, changes, content=None):
        headers = {"Cgttrl-Session": name, "Cgttrl-Changes": str(changes), "Content-Type": "application/json"}
        return http.request(method, f"/v1/{route}", headers=headers, content=content).content.split(b"]}\n")[-1]

    name, state = secrets.token_hex(32), pack_state(State(active_adapter(local.layer_shapes)))
    gradient, step = to_json({"batch": batch(0), "objective": OBJECTIVE}), to_json({"optimizer": OPTIMIZER})
    with server.http() as http:
        send("PUT", "state", 0, state)
        assert send("POST", "accumulate", 0, gradient) == send("POST", "accumulate", 0, gradient)
        assert send("POST", "step", 1, step) == send("POST", "step", 1, step)
        assert b'"status":409' in send("POST", "accumulate", 0, gradient)
        assert b'"status":409' in send("PUT", "state", 0, state)
        after = unpack_state(send("GET", "state", 2).partition(b"\n")[2])
    local.set_adapter(unpack_state(state).adapter)
    local.accumulate(batch(0), OBJECTIVE)
    local.step(OPTIMIZER)
    assert after.adapter.fingerprint() == local.get_adapter().fingerprint()


def test_a_run_survives_the_server_being_killed_and_stops_cleanly_if_it_stays_away(tiny_model, tmp_path, monkeypatch):
    def adapt(runtime, out, **options):
        model = cgttrl.load(tiny_model(), pool=POOL, runtime=runtime)
        return model.adapt(QUESTIONS, out=tmp_path / out, epochs=2, guard=False, **SETTINGS, **options)

    def kill_amid_training(progress):
        trained = [step for step in steps if step.updates]
        if trained and progress.stage == "adapting" and progress.share * 6 - len(steps) > 0.49 and not killed:
            killed.append(len(steps))
            server.kill()
            server.start()

    monkeypatch.setenv("CGTTRL_TOKEN", "")  # the stored token, whose pass a restart makes void
    steps, killed = [], []
    with ServerProcess("--model", tiny_model(), CGTTRL_TOKEN="", CGTTRL_HOME=str(tmp_path / "home")) as server:
        survivor = adapt(server.url, "survivor", on_step=steps.append, on_progress=kill_amid_training)
        assert killed and result(survivor) == result(adapt("torch", "unbroken"))

        monkeypatch.setattr(connection, "PATIENCE", 0.2)
        with pytest.raises(ConnectionError, match="Repeat the command to resume"):
            adapt(server.url, "stopped", on_step=lambda _: server.kill())
    assert result(adapt("torch", "stopped")) == result(survivor)
