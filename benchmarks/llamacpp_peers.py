"""One group of samples from one GGUF file: cgttrl's sampler, llama-cpp-python's `Llama`, and `llama-server`.

Every arm reads the same prompt from cold and draws the same number of tokens, from the whole vocabulary, on the same
number of threads. Each peer runs in both of the ways that matter to its speed, and is judged by the faster.

`llama-server` must be compiled for the processor, as llama-cpp-python is. conda-forge's uses no AVX on x86, and takes
several times as long for that reason alone.
"""

import argparse
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from typing import Any

from llama_cpp import Llama

from cgttrl.chat import Chat
from cgttrl.engine.threads import thread_count
from cgttrl.gguf_files.container import write_gguf
from cgttrl.gguf_files.packing import encoded, model_contents
from cgttrl.model_files import locate_model
from cgttrl.prompts import conversation
from cgttrl.retrieval import open_pool
from cgttrl.runtime import Hardware, Prompt, Sampling
from cgttrl.settings import DEFAULT_MODEL, DEFAULT_POOL
from cgttrl_llamacpp.hardware import choose_encoding
from cgttrl_llamacpp.sampler import LlamaSampler
from workload import SAMPLES, TEMPERATURE

QUESTION = "A baker sells 14 trays of 12 rolls, and 9 single rolls. How many rolls does she sell?"
HOST = "127.0.0.1"


@dataclass(frozen=True)
class Group:
    prompt: list[int]
    samples: int
    tokens: int  # in each


Draw = Callable[[Group], int]  # returns how many tokens it drew


@contextmanager
def ours(file: Path, _: Group) -> Iterator[Draw]:
    sampler = LlamaSampler(file, "cpu")

    def draw(group: Group) -> int:
        how = Sampling(group_size=group.samples, max_tokens=group.tokens, temperature=TEMPERATURE, end_ids=frozenset())
        return sum(len(completion.tokens) for completion in sampler.sample([Prompt(group.prompt)], how)[0])

    yield draw


@contextmanager
def llama_class(file: Path, largest: Group, *, flash: bool) -> Iterator[Draw]:
    def draw(group: Group) -> int:
        model.reset()  # after the first sample, `generate` finds the prompt in its cache
        sample = partial(model.generate, group.prompt, temp=TEMPERATURE, top_k=0, top_p=1.0, min_p=0.0)
        return sum(len(list(islice(sample(), group.tokens))) for _ in range(group.samples))

    threads, length = thread_count(), len(largest.prompt) + largest.tokens
    model = Llama(str(file), n_ctx=length, n_threads=threads, n_threads_batch=threads, flash_attn=flash, verbose=False)
    with closing(model):
        yield draw


@contextmanager
def llama_server(file: Path, largest: Group, *, unified: bool) -> Iterator[Draw]:
    with socket.create_server((HOST, 0)) as unused:
        port = unused.getsockname()[1]

    def request(path: str, body: object = None) -> tuple[int, Any]:
        with closing(HTTPConnection(HOST, port)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            response = connection.getresponse()
            return response.status, json.load(response)

    def draw(group: Group) -> int:
        body = {"prompt": group.prompt, "n_cmpl": group.samples, "n_predict": group.tokens, "ignore_eos": True}
        body |= {"samplers": ["temperature"], "temperature": TEMPERATURE, "cache_prompt": False}
        status, replies = request("/completion", body)
        if status != 200:
            raise SystemExit(f"llama-server refused the request: {replies}")
        return sum(reply["tokens_predicted"] for reply in replies)

    cells = largest.samples * (len(largest.prompt) + largest.tokens + 1)
    command = ["llama-server", "--model", file, "--host", HOST, "--port", port, "--offline", "--cache-ram", 0]
    command += ["--parallel", largest.samples, "--ctx-size", cells, "--threads", thread_count(), "--gpu-layers", 0]
    command += ["--kv-unified" if unified else "--no-kv-unified"]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                time.sleep(0.2)
                if server.poll() is not None:
                    raise SystemExit(f"This ended with status {server.returncode}: {' '.join(map(str, command))}")
                with suppress(ConnectionError):
                    if request("/health")[0] == 200:
                        break
            yield draw
        finally:
            server.terminate()


ARMS = {
    "cgttrl": ours,
    "Llama": partial(llama_class, flash=False),
    "Llama, flash attention": partial(llama_class, flash=True),
    "llama-server, a cache for each slot": partial(llama_server, unified=False),
    "llama-server, one cache": partial(llama_server, unified=True),
}


def fastest_seconds(draw: Draw, group: Group, repeats: int) -> float:
    draw(replace(group, prompt=group.prompt[:8], tokens=2))  # brings the weights into memory
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        drawn = draw(group)
        seconds.append(time.perf_counter() - start)
        if drawn != group.samples * group.tokens:
            raise SystemExit(f"An arm drew {drawn} tokens, not {group.samples * group.tokens}.")
    return min(seconds)


def prompt_of(chat: Chat, length: int) -> list[int]:
    """The end of a prompt with many worked examples."""
    examples = [match.example for match in open_pool(DEFAULT_POOL).search(QUESTION, 20)]
    return chat.encode(conversation(QUESTION, examples))[-length:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--prompt-tokens", type=int, default=450)
    parser.add_argument("--samples", type=int, default=SAMPLES, help="at least 2")
    parser.add_argument("--tokens", type=int, default=64, help="in each sample")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not shutil.which("llama-server"):
        raise SystemExit("llama-server is not on PATH. Install llama.cpp's programs.")

    files, encoding = locate_model(options.model), choose_encoding(Hardware(precision=options.precision))
    files.fetch_weights()
    group = Group(prompt_of(Chat(files.folder), options.prompt_tokens), options.samples, options.tokens)
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(file := Path(folder, "model.gguf"), encoded(model_contents(files.folder), encoding))
        for name, arm in ARMS.items():
            with arm(file, group) as draw:
                seconds[name] = fastest_seconds(draw, group, options.repeats)

    work = {"model": files.name, "encoding": encoding.name, "threads": thread_count()}
    work |= {"prompt tokens": len(group.prompt), "samples": group.samples, "tokens each": group.tokens}
    if options.json:
        print(json.dumps(work | {"seconds": seconds}, indent=2))
        return
    print(", ".join(f"{name}: {value}" for name, value in work.items()))
    print("\n| Arm | Seconds | Tokens a second | Times cgttrl's time |\n|---|---|---|---|")
    for name, taken in seconds.items():
        print(
            f"| {name} | {taken:.2f} | {group.samples * group.tokens / taken:.0f} | {taken / seconds['cgttrl']:.2f} |"
        )


if __name__ == "__main__":
    main()
