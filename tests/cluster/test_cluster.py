"""Two CPU workers on a real Ray cluster, held to the torch runtime in this process."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import cgttrl
import cgttrl_torch
from cgttrl import cluster
from cgttrl.adapter import Adapter
from cgttrl.cluster.connection import connected
from cgttrl.cluster.crew import Listener
from cgttrl.cluster.scoring import executor
from cgttrl.conformance import Engine, Suite
from cgttrl.conformance.reference import batch_of, relative_error
from cgttrl.conformance.tiny import active_adapter, random_tokens, tiny_model
from cgttrl.errors import Cancelled, InputError
from cgttrl.objective import Objective
from cgttrl.runtime import Hardware, Optimizer, Prompt, Sampling
from core.runs import POOL, QUESTIONS, SETTINGS, rows
from server.serving import TOKEN, ServerProcess

pytestmark = pytest.mark.xdist_group("ray")

CPU = Hardware(device="cpu", precision="float32")
PROMPTS = [Prompt(random_tokens(length), seed=length) for length in (5, 30, 1)]
SAMPLING = Sampling(group_size=3, max_tokens=12, temperature=1.0, end_ids=frozenset([2, 3]))
OPTIMIZER = Optimizer(learning_rate=1e-3)


def start(address, *, runtime="torch", workers=2, hardware=CPU):
    return cluster.start(tiny_model(), hardware, runtime=runtime, workers=workers, address=address)


def ray_processes(parent=None):
    def is_of_ray(process):
        try:
            return any("ray::" in word or "/ray/" in word for word in process.cmdline())
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_of_ray, psutil.Process(parent).children(recursive=True)))


def workers(parent=None):
    return [process for process in ray_processes(parent) if process.cmdline()[0].startswith("ray::Worker")]


def train(runtime, *updates):
    norms = []
    for batches in updates:
        for batch in batches:
            runtime.accumulate(batch, Objective())
        norms.append(runtime.step(OPTIMIZER))
    return norms


def assert_same_training(two, one, before):
    def moved(runtime):
        after = runtime.get_adapter().tensors
        return np.concatenate([(after[name] - tensor).ravel() for name, tensor in before.tensors.items()])

    got, wanted = two.get_optimizer_state(), one.get_optimizer_state()
    assert got["updates"] == wanted["updates"]
    assert relative_error(got["mean"], wanted["mean"]) < 1e-4
    assert relative_error(got["square"], wanted["square"]) < 1e-4
    assert relative_error(moved(two), moved(one)) < 1e-3


def assert_same_samples(got, wanted):
    for ours, theirs in zip(sum(got, []), sum(wanted, []), strict=True):  # noqa: RUF017
        assert (ours.tokens, ours.finished) == (theirs.tokens, theirs.finished)
        np.testing.assert_allclose(ours.logprobs, theirs.logprobs, atol=1e-4)


def test_bad_requests_are_refused_before_anything_starts(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray cluster answers"):
            start(f"127.0.0.1:{deaf.getsockname()[1]}")
    for address in ("", "local", "ray://127.0.0.1:1", "127.0.0.1:99999"):
        with pytest.raises(InputError, match="HOST:PORT"):
            start(address)
    with pytest.raises(InputError, match="'onnx'"):
        start(None, runtime="onnx")
    with pytest.raises(InputError, match="'mps'"):
        start(None, hardware=Hardware(device="mps"))
    with pytest.raises(InputError, match="at least 1"):
        start(None, workers=0)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"\.\[ray\]"):
        start(None)
    assert not ray_processes()


class TestTwoWorkers(Suite):
    # These two load further models, which takes further workers.
    test_logprobs_and_gradients_are_those_of_stock_peft = test_nothing_outlives_a_change_of_adapter = None

    @pytest.fixture(scope="class")
    @staticmethod
    def address():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())  # or Ray stores one in the user's home
            patch.setenv("OMP_NUM_THREADS", "1")
            with connected(None, workers=3) as address:  # the third place is for scoring
                yield address
                started = ray_processes()
        assert started and not psutil.wait_procs(started, timeout=120)[1]

    @pytest.fixture(scope="class")
    @staticmethod
    def two(address):
        with closing(start(address)) as runtime:
            yield runtime

    @pytest.fixture
    def engine(self, two):
        two.set_adapter(None)
        return Engine(lambda _: two)

    @pytest.fixture
    def one(self):
        return cgttrl_torch.load(tiny_model(), CPU)

    @pytest.fixture
    def adapter(self, two, one):
        adapter = active_adapter(one.layer_shapes)
        two.set_adapter(adapter)
        one.set_adapter(adapter)
        return adapter

    def test_it_stays_on_loopback_and_runs_nothing_that_calls_out(self, two):
        processes = ray_processes()
        ends = [end for p in processes for each in p.net_connections() for end in (each.laddr, each.raddr) if end]
        assert {end.ip.removeprefix("::ffff:") for end in ends} == {"127.0.0.1"}
        programs = {Path(process.cmdline()[0]).name.partition(".")[0] for process in processes} - {"ray::IDLE"}
        assert programs == {"gcs_server", "raylet", "ray::DashboardAgent", "ray::RuntimeEnvAgent", "ray::Worker"}

    def test_more_workers_than_devices_are_refused(self, address):
        with pytest.raises(InputError, match="4 workers need a CPU each, and there are 3"):
            start(address, workers=4)
        with pytest.raises(InputError, match="need a GPU each"):
            start(address, workers=99, hardware=Hardware(device="cuda"))

    def test_a_machine_without_the_model_is_named(self, address, tmp_path):
        with pytest.raises(InputError, match=f"{socket.gethostname()} has no .*absent"):
            cluster.start(tmp_path / "absent", CPU, runtime="torch", workers=1, address=address)

    @pytest.mark.usefixtures("adapter")
    def test_samples_and_embeddings_are_those_of_one_worker(self, two, one):
        told = []
        groups = two.sample(PROMPTS, SAMPLING, lambda *progress: told.append(progress))
        assert_same_samples(groups, one.sample(PROMPTS, SAMPLING))
        tokens = [token for group in groups for completion in group for token in completion.tokens]
        assert sorted(token for newest, _ in told for token in newest) == sorted(tokens)
        assert told[-1][1] == 9
        for texts in ([prompt.tokens for prompt in PROMPTS], [[5, 6]]):
            np.testing.assert_allclose(two.embed(texts), one.embed(texts), atol=1e-4)

    @pytest.mark.parametrize("lengths", [[7, 1, 20, 13, 4], [9]], ids=["both train", "one has nothing to train"])
    def test_updates_are_those_of_one_worker(self, two, one, adapter, lengths):
        batch = batch_of(11, lengths)
        updates = [batch], [replace(batch, update_tokens=100), replace(batch_of(3, lengths), update_tokens=100)]
        assert train(two, *updates) == pytest.approx(train(one, *updates), rel=1e-4)
        assert_same_training(two, one, adapter)
        assert_same_samples(two.sample(PROMPTS, SAMPLING), one.sample(PROMPTS, SAMPLING))  # so both workers have it

    def test_all_weights_train_in_slices_as_on_one_worker(self, two, one):
        for runtime in (two, one):
            runtime.set_adapter(Adapter.fresh(one.layer_shapes, rank=0, seed=0))
        before, uneven, lone = two.get_adapter(), batch_of(11, [7, 1, 20]), batch_of(5, [9])
        assert train(two, [uneven, lone], [lone]) == pytest.approx(train(one, [uneven, lone], [lone]), rel=1e-4)
        assert_same_training(two, one, before)
        assert_same_samples(two.sample(PROMPTS[:1], SAMPLING), one.sample(PROMPTS[:1], SAMPLING))
        for adapted in (True, False):
            got, wanted = (runtime.logprobs([1], [[5, 6], [7, 8]], 1.0, adapted=adapted) for runtime in (two, one))
            np.testing.assert_allclose(got, wanted, atol=1e-3)

        adapter, state = two.get_adapter(), two.get_optimizer_state()
        beats = iter(range(3))
        with pytest.raises(StopIteration):
            two.accumulate(batch_of(100, [100] * 999), Objective(), lambda: next(beats))
        two.set_adapter(adapter)
        two.set_optimizer_state(state)
        with pytest.raises(InputError, match="match no layer"):
            two.set_adapter(replace(adapter, tensors={"nothing": np.zeros(1)}))
        assert train(two, [uneven]) == pytest.approx(train(one, [uneven]), rel=1e-3)
        assert_same_training(two, one, before)

    def test_abandoned_sampling_stops_in_the_workers(self, two):
        def cancel(newest, _):
            if newest:
                raise Cancelled

        endless = replace(SAMPLING, group_size=64, max_tokens=900, end_ids=frozenset())
        before = sum(worker.cpu_times().user for worker in workers())
        with pytest.raises(Cancelled):
            two.sample(PROMPTS * 100, endless, cancel)  # 17 million tokens
        assert len(two.sample(PROMPTS, SAMPLING)) == 3
        assert sum(worker.cpu_times().user for worker in workers()) - before < 60

    def test_a_worker_killed_in_a_reduction_loses_and_repeats_no_update(self, two, one, adapter):
        batches = [batch_of(4 + n, [6, 9, 3]) for n in range(4)]
        train(one, batches[:1], batches[1:2], batches[2:])
        train(two, batches[:1])
        two.get_adapter()  # saved; the next update is not
        train(two, batches[1:2])
        two.accumulate(batches[2], Objective())
        two.accumulate(batches[3], Objective())
        first = workers()
        first[1].suspend()  # the other is left waiting for it
        threading.Timer(1, first[1].kill).start()
        two.step(OPTIMIZER)
        assert len(workers()) == 2 and not set(workers()) & set(first)
        assert_same_training(two, one, adapter)

    def test_sampling_that_is_repeated_tells_each_token_once(self, two):
        def break_off_once(newest, _):
            streamed.extend(newest)
            if len(streamed) == 5:
                raise Cancelled

        streamed, listener = [], Listener(on_tokens=break_off_once)
        arguments = [(PROMPTS[:1], replace(SAMPLING, group_size=1, end_ids=frozenset()))]
        with pytest.raises(Cancelled):
            two._crew.call("sample", arguments, listener)
        [[[completion]]] = two._crew.call("sample", arguments, listener)
        assert streamed == completion.tokens

    def test_calls_run_on_the_cluster_and_can_be_cancelled(self, address, tmp_path):
        def linger():
            (tmp_path / "new").write_text(str(os.getpid()))
            (tmp_path / "new").rename(tmp_path / "pid")
            time.sleep(600)

        with executor(address) as pool:
            assert list(pool.map(pow, [2, 3], [3, 2])) == [8, 9]
            with pytest.raises(ValueError, match="invalid literal"):
                pool.submit(int, "x", base=10).result()
            lingering = pool.submit(linger)
            while not (tmp_path / "pid").exists():
                assert not wait([lingering], timeout=0.1).done
            process = psutil.Process(int((tmp_path / "pid").read_text()))
            assert process in ray_processes()
        assert lingering.cancelled()
        process.wait(timeout=120)

    def test_another_process_joins_only_with_the_token(self, address):
        def join(**environment):
            program = f"from cgttrl.cluster.scoring import executor\nwith executor({address!r}) as pool:\n"
            program += "    print(pool.submit(pow, 2, 5).result())"
            command = [sys.executable, "-c", program]
            return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)

        assert join().stdout == "32\n"
        assert re.search("InputError.* token", join(RAY_AUTH_TOKEN="another").stderr)

    def test_a_search_scores_on_the_cluster(self, address, tmp_path):
        problem = tmp_path / "problem.py"
        problem.write_text('import os\ndescription, form = "ko", "text"\ndef score(_): return os.getpid()')
        model = cgttrl.load(tiny_model(), runtime="torch", precision="float32")
        found = model.discover(
            problem, ray=address, out=tmp_path / "run", steps=1, groups=1, group_size=8, max_tokens=8
        )
        scorers = set(filter(None, found.figures))
        assert scorers and scorers <= {process.pid for process in ray_processes()}


def test_one_command_serves_a_run_that_outlives_a_worker(tmp_path, monkeypatch):
    def adapt(runtime, precision, **more):
        model = cgttrl.load(tiny_model(), pool=POOL, runtime=runtime, precision=precision)
        run = model.adapt(QUESTIONS, epochs=1, guard=False, out=tmp_path / runtime[:4], **SETTINGS, **more)
        return run, Adapter.load(run.folder / "adapter").tensors

    def kill_a_worker(step):
        if step.updates and doomed:
            doomed.pop().kill()

    monkeypatch.setenv("CGTTRL_TOKEN", TOKEN)
    options = "--model", tiny_model(), "--workers", 2, "--device", "cpu", "--precision", "float32"
    with ServerProcess(*options, RAY_AUTH_TOKEN=os.urandom(32).hex(), OMP_NUM_THREADS="1") as server:
        assert server.facts["runtime"].endswith("2 Ray workers")
        doomed = workers(server.process.pid)[:1]
        remote, tensors = adapt(server.url, "auto", on_step=kill_a_worker)
        assert "repeat lost work" in server.log() and "Worker PID" in server.log()  # the second is Ray's
        started = ray_processes(server.process.pid)
    assert server.process.returncode == 0 and not psutil.wait_procs(started, timeout=120)[1]

    local, wanted = adapt("torch", "float32")
    assert rows(remote.folder / "answers.jsonl") == rows(local.folder / "answers.jsonl")
    assert [step.updates for step in remote.steps] == [step.updates for step in local.steps]
    assert not Adapter.load(local.folder / "adapter").is_idle()
    assert max(relative_error(tensors[name], wanted[name]) for name in wanted) < 1e-2
