"""schemathesis, with a live session, so that its requests get as far as the model."""

import itertools
import json
import os
import secrets
from random import Random

import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode

from cgttrl.conformance.tiny import active_adapter
from cgttrl.engine.replay import State
from cgttrl.server.wire import pack_state, to_json
from server.serving import TOKEN
from server.work import OBJECTIVE, OPTIMIZER, SAMPLING, batch

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "6"))

# Random bodies seldom pass every check, so each is also tried as a change to one part of a valid one.
VALID = {
    "/v1/sample": {"prompts": [{"tokens": [1, 2]}], "sampling": SAMPLING},
    "/v1/logprobs": {"prompt": [1], "completions": [[2]], "temperature": 1},
    "/v1/accumulate": {"batch": batch(0), "objective": OBJECTIVE},
    "/v1/step": {"optimizer": OPTIMIZER},
    "/v1/embed": {"texts": [[1]]},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "1"}], "max_tokens": 2},
}


def grafts(valid, wild):
    """`valid`, with one of its parts taken from `wild`."""
    yield wild
    if isinstance(valid, dict) and isinstance(wild, dict):
        for name, value in wild.items():
            yield from (valid | {name: graft} for graft in grafts(valid.get(name), value))
    if isinstance(valid, list) and isinstance(wild, list) and valid and wild:
        yield from ([graft, *valid[1:]] for graft in grafts(valid[0], wild[0]))


def test_no_request_makes_the_server_fail(server, local):
    state, name, counter = (
        pack_state(State(active_adapter(local.layer_shapes))),
        secrets.token_hex(32),
        itertools.count(0, 2),
    )
    carried_out, log, random = set(), server.log(), Random(0)

    def fuzz(operation, mode):
        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(generation_mode=mode))
        def attempt(case):
            bodies = [case.body]
            if valid := VALID.get(operation.path):
                bodies += random.choices(list(grafts(json.loads(to_json(valid)), case.body)), k=3)
            for case.body in bodies:
                session = {"Cgttrl-Session": name, "Cgttrl-Changes": str(next(counter))}
                assert b'"result"' in http.put("/v1/state", content=state, headers=session).content
                reply = case.call(headers=session | {"Authorization": f"Bearer {TOKEN}"}, session=direct, timeout=300)
                assert reply.status_code < 500 and b'"server_error"' not in reply.content, reply.content
                if reply.status_code == 200 and b'"error"' not in reply.content:
                    carried_out.add(operation.path)

        attempt()

    with server.http() as http, requests.Session() as direct:
        direct.trust_env = False
        schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
        schema.config.update(base_url=server.url)
        for operation in (found.ok() for found in schema.get_all_operations()):
            fuzz(operation, GenerationMode.POSITIVE)
            if operation.path in VALID:
                fuzz(operation, GenerationMode.NEGATIVE)
    assert carried_out >= VALID.keys() and server.log() == log
