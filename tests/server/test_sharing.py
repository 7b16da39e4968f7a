"""Several clients on one model: in turns where the runtime is no host, and with nobody starved."""

from dataclasses import replace
from threading import Event, Thread

import numpy as np
import pytest

from cgttrl.conformance.tiny import active_adapter, random_tokens
from cgttrl.runtime import Host, Order, Prompt, ignore
from cgttrl.server.jobs import Client, Job
from cgttrl.server.scheduler import Scheduler
from cgttrl.server.turns import Turns
from cgttrl.server.wire import Refusal
from server.work import SAMPLING, sample, training


def test_tenants_that_take_turns_at_every_call_learn_as_if_alone(local):
    adapters = [active_adapter(local.layer_shapes, seed) for seed in range(3)]
    alone = [[*training(local, adapter, seed), sample(local)] for seed, adapter in enumerate(adapters)]
    local.set_adapter(None)
    base, host = sample(local), Turns(local)
    *tenants, plain = (host.tenant() for _ in range(4))
    rounds = []
    for outcomes in zip(*map(training, tenants, adapters, range(3)), strict=True):
        rounds.append(outcomes)
        assert sample(plain) == base
    assert [[*own, sample(tenant)] for own, tenant in zip(zip(*rounds, strict=True), tenants, strict=True)] == alone


@pytest.fixture(params=["together", "in turns"])
def scheduler(request, local):
    def stop(_):
        raise SystemExit

    def run():
        with pytest.raises(SystemExit):
            scheduler.run(Event())

    assert isinstance(local, Host)
    scheduler = Scheduler(local if request.param == "together" else Turns(local))
    (thread := Thread(target=run, daemon=True)).start()
    yield scheduler
    scheduler.submit(Job(Client(most_jobs=1), stop))
    thread.join(120)


def job_for(scheduler, client, *, samples, on_tokens=ignore):
    if samples:
        return Job(client, lambda _: Order(scheduler.host.tenant(), [Prompt([1])], SAMPLING, on_tokens), samples=True)
    return Job(client, lambda _: "done")


@pytest.mark.parametrize("hog_samples", [True, False])
@pytest.mark.parametrize("other_samples", [True, False])
def test_a_client_that_always_has_work_waiting_starves_nobody(hog_samples, other_samples, scheduler):
    def hog_again(_=None):
        if not other.outcome.done():
            job = job_for(scheduler, hog, samples=hog_samples)
            job.outcome.add_done_callback(hog_again)
            scheduler.submit(job)

    hog, other = Client(most_jobs=4), job_for(scheduler, Client(most_jobs=1), samples=other_samples)
    for _ in range(3):
        hog_again()
    scheduler.submit(other)
    assert not isinstance(other.outcome.result(120), Refusal)


def test_a_failure_ends_its_own_job_and_is_logged_without_its_message(scheduler, caplog):
    def fail(*_):
        raise ValueError(secret)

    secret, client = "a private question", Client(most_jobs=2)
    jobs = [job_for(scheduler, client, samples=True, on_tokens=listener) for listener in (fail, ignore)]
    scheduler.submit(*jobs)
    failed, [group] = (job.outcome.result(120) for job in jobs)
    assert failed.status == 500 and len(group) == 2
    assert "ValueError" in caplog.text and secret not in caplog.text


def test_an_adapter_that_overflows_spoils_nobody_elses_samples(local):
    sound, wild = local.tenant(), local.tenant()
    sound.set_adapter(adapter := active_adapter(local.layer_shapes))
    wild.set_adapter(replace(adapter, tensors={name: tensor * 1e30 for name, tensor in adapter.tensors.items()}))
    short, long = [Prompt(random_tokens(5))], [Prompt(random_tokens(40))]
    # The last order comes once the wild one has ended, and so inherits its place in the cache.
    arrivals = [[Order(wild, long, replace(SAMPLING, max_tokens=3)), Order(sound, short, SAMPLING)], [], [], [], []]
    arrivals.append([Order(sound, short, SAMPLING)])
    groups = {sound: [], wild: []}
    local.sample_together(lambda: arrivals.pop(0) if arrivals else [], lambda o, got: groups[o.tenant].extend(got))
    [alone] = sound.sample(short, SAMPLING)
    assert np.isnan(groups[wild][0][0].logprobs).any()
    assert [[c.tokens for c in group] for group in groups[sound]] == [[c.tokens for c in alone]] * 2


def test_a_clients_queue_is_bounded_and_abandoning_makes_room(local):
    scheduler, client = Scheduler(Turns(local)), Client(most_jobs=2)
    first, second, third = (job_for(scheduler, client, samples=False) for _ in range(3))
    scheduler.submit(first, second)
    with pytest.raises(Refusal, match="of 2 at most"):
        scheduler.submit(third)
    scheduler.abandon(first)
    scheduler.submit(third)
    assert scheduler.waiting == 2
