"""Several clients over one copy of the weights."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from cgttrl.adapter import Adapter
from cgttrl.conformance.reference import batch_of, take_gradient
from cgttrl.conformance.tiny import END_IDS, active_adapter, random_tokens
from cgttrl.errors import Cancelled, InputError
from cgttrl.objective import Objective
from cgttrl.runtime import Host, Optimizer, Order, Prompt, Sampling
from runtime.test_torch import FAST_PATHS

pytestmark = pytest.mark.parametrize("engine", FAST_PATHS)

SAMPLING = Sampling(group_size=3, max_tokens=12, temperature=1.0, end_ids=frozenset())


@pytest.fixture
def host(engine, tiny_model):
    return engine.start(tiny_model("qwen2"))


def tenant_of(host, rank, seed=0):
    tenant, adapter = host.tenant(), Adapter.fresh(host.layer_shapes, rank, seed)
    random = np.random.default_rng(seed)
    tensors = {name: random.normal(scale=0.05, size=t.shape).astype(np.float32) for name, t in adapter.tensors.items()}
    tenant.set_adapter(replace(adapter, tensors=tensors))
    return tenant


def order_of(tenant, lengths, **changes):
    return Order(tenant, [Prompt(random_tokens(n), seed=n) for n in lengths], replace(SAMPLING, **changes))


def serve(host, arrivals):
    """`arrivals` has the orders for each poll. Returns their outcomes, and the order in which those came."""
    polls, delivered = iter(arrivals), {}
    host.sample_together(lambda: next(polls, []), lambda order, outcome: delivered.update({id(order): outcome}))
    ids = [id(order) for orders in arrivals for order in orders]
    return [delivered[one] for one in ids], [ids.index(one) for one in delivered]


def assert_as_alone(order, groups):
    alone = order.tenant.sample(order.prompts, order.sampling)
    assert [[c.tokens for c in group] for group in groups] == [[c.tokens for c in group] for group in alone]
    for group, wanted in zip(groups, alone, strict=True):
        for completion, expected in zip(group, wanted, strict=True):
            np.testing.assert_allclose(completion.logprobs, expected.logprobs, atol=2e-4)


def test_a_lone_order_is_exactly_a_sample(host):
    assert isinstance(host, Host)
    host.decoder.backend.rows_at_once = 7
    heard, heard_alone = [], []
    order = order_of(tenant_of(host, 4), [9, 140, 1, 30], end_ids=frozenset(END_IDS))
    [groups], _ = serve(host, [[replace(order, on_tokens=lambda *news: heard.append(news))]])
    assert groups == order.tenant.sample(order.prompts, order.sampling, lambda *news: heard_alone.append(news))
    assert heard == heard_alone


@pytest.mark.parametrize(("rows", "memory_bytes"), [(64, 10**9), (5, 10**9), (64, 250_000)])
def test_orders_that_differ_in_everything_get_what_they_would_alone(host, rows, memory_bytes):
    host.decoder.backend.rows_at_once, host.decoder.backend.memory_bytes = rows, memory_bytes
    first, second = tenant_of(host, 4, seed=1), tenant_of(host, 9, seed=2)
    orders = [
        order_of(first, [5], group_size=1, max_tokens=30),
        order_of(second, [140, 1, 20], temperature=0.6, end_ids=frozenset(END_IDS)),
        order_of(host.tenant(), [70], temperature=0.0, max_tokens=3),
        order_of(first, [], group_size=2),
        order_of(first, [8, 130], group_size=7, max_tokens=5),
    ]
    outcomes, _ = serve(host, [orders[:1], [], [], orders[1:3], [], orders[3:]])
    for order, groups in zip(orders, outcomes, strict=True):
        assert_as_alone(order, groups)


def test_orders_share_their_steps_and_a_short_one_overtakes_a_large_one(host, monkeypatch):
    rows, logits = [], host.decoder.logits
    monkeypatch.setattr(host.decoder, "logits", lambda states: rows.append(len(states)) or logits(states))
    host.decoder.backend.rows_at_once = 6
    large, short = order_of(tenant_of(host, 4), range(2, 8)), order_of(tenant_of(host, 2), [9], max_tokens=4)
    assert serve(host, [[large], [], [short]])[1] == [1, 0]
    assert max(rows) == 6 and len(rows) < 3 * 12 + 4 + 12


def test_a_faulty_order_harms_no_other(host):
    def cancel(tokens, _):
        if tokens:
            raise Cancelled

    broken, adapter = host.tenant(), active_adapter(host.layer_shapes)
    broken.set_adapter(replace(adapter, tensors={name: t * np.nan for name, t in adapter.tensors.items()}))
    sound, late = order_of(tenant_of(host, 4), [20], max_tokens=20), order_of(host.tenant(), [3, 4])
    faulty = [
        replace(order_of(host.tenant(), [9]), on_tokens=cancel),
        Order(host.tenant(), [Prompt([64])], SAMPLING),
        Order(host.tenant(), [Prompt([])], SAMPLING),
        order_of(broken, [30, 40], max_tokens=6),
    ]
    outcomes, _ = serve(host, [faulty[1:2], [sound, faulty[0], *faulty[2:]], *[[]] * 12, [late]])
    assert [type(outcomes[index]) for index in (0, 2, 3)] == [InputError, Cancelled, InputError]
    assert_as_alone(sound, outcomes[1])
    assert_as_alone(late, outcomes[-1])


def test_a_failed_step_is_delivered_and_later_orders_are_served(host, monkeypatch):
    def fail_once(states):
        monkeypatch.undo()
        raise MemoryError

    monkeypatch.setattr(host.decoder, "logits", fail_once)
    late = order_of(host.tenant(), [4])
    (failed, groups), _ = serve(host, [[order_of(host.tenant(), [5])], [], [late]])
    assert isinstance(failed, MemoryError)
    assert_as_alone(late, groups)


def test_tenants_learn_apart_even_between_the_steps_of_an_order(engine, host, tiny_model):
    first, second, alone = tenant_of(host, 4, seed=1), tenant_of(host, 2, seed=2), engine.start(tiny_model("qwen2"))
    alone.set_adapter(second.get_adapter())
    order = order_of(first, [9])
    wanted = first.sample(order.prompts, order.sampling)
    for runtime in (alone, second):
        runtime.accumulate(batch_of(9, [4, 6]), Objective())

    def learn(*_):
        first.accumulate(batch_of(5, [3]), Objective())
        first.step(Optimizer(learning_rate=1e-2))

    assert serve(host, [[replace(order, on_tokens=learn)]])[0] == [wanted]
    assert first.sample(order.prompts, order.sampling) != wanted
    assert second.get_optimizer_state() == {}
    np.testing.assert_array_equal(take_gradient(second), take_gradient(alone))


def test_a_dropped_tenant_is_freed_at_once(host, request):
    request.addfinalizer(gc.enable)
    gc.disable()
    tenant = tenant_of(host, 4)
    serve(host, [[order_of(tenant, [9]), order_of(host.tenant(), [4])]])
    tenant.accumulate(batch_of(5, [3]), Objective())
    assert tenant.decoder is host.decoder
    held = [weakref.ref(part) for part in (tenant, tenant._loras[0])]
    del tenant
    assert [part() for part in held] == [None, None]
