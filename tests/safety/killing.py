"""A program that kills runs and resumes them: `python -m safety.killing MODEL FOLDER KILLS`.

It loads the model once, and forks for each attempt. A *moment* is a file operation or a call of the runtime. They are
counted and not timed, so a busy machine kills at the same ones.
"""

import json
import os
import random
import signal
import sys
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

from cgttrl.adapter import Adapter
from cgttrl.errors import InputError
from safety.methods import load, methods

REFUSED = 2


def watch(runtime, out, on_moment):
    """`on_moment` gets the kind of each moment, and for a write, the file's descriptor and its size before."""
    sizes, fsync = {}, os.fsync

    def audit(event, arguments):
        if event in ("os.rename", "os.mkdir", "os.truncate", "shutil.rmtree"):
            on_moment(event)
        elif event == "open" and str(arguments[0]).startswith(str(out)) and arguments[2] & os.O_APPEND:
            sizes["appended to"] = Path(arguments[0]).stat().st_size if Path(arguments[0]).exists() else 0

    def flushed(descriptor):
        on_moment("write", descriptor, sizes.pop("appended to", 0))
        fsync(descriptor)

    for name in ("sample", "step"):
        call = getattr(runtime, name)
        setattr(runtime, name, lambda *given, name=name, call=call: on_moment(name) or call(*given))
    os.fsync = flushed
    sys.addaudithook(audit)


def start(work):
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    except BaseException as error:
        if isinstance(error, InputError) and "Another process" in str(error):
            os._exit(REFUSED)
        traceback.print_exc()
        os._exit(1)


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def attempt(runtime, run, out, fatal=None, share=0.0):
    """Die at the `fatal` moment, with `share` of any write done. Returns the kinds of the moments, and if it died."""
    reader, writer = os.pipe()
    moments = count(1)

    def on_moment(kind, descriptor=None, size=0):
        os.write(writer, f"{kind}\n".encode())
        if next(moments) == fatal:
            if descriptor is not None:
                os.ftruncate(descriptor, size + int(share * (os.fstat(descriptor).st_size - size)))
            os.kill(os.getpid(), signal.SIGKILL)

    pid = start(lambda: watch(runtime, out, on_moment) or run(out=out))
    os.close(writer)
    with os.fdopen(reader) as pipe:
        kinds = pipe.read().split()
    status = status_of(pid)
    assert status in (0, -signal.SIGKILL), f"{out} could not go on"
    return kinds, status != 0


def break_often(runtime, run, folder, kills):
    lot, hit = random.Random(folder.name), Counter()
    moments = len(attempt(runtime, run, folder / "counted")[0])
    for out in (folder / f"broken{number}" for number in count()):
        died = True
        while died:  # kills within two thirds of a run add up, so that most runs are killed several times
            fatal = lot.randint(1, moments * 2 // 3) if hit.total() < kills else None
            kinds, died = attempt(runtime, run, out, fatal, lot.random())
            hit.update(kinds[fatal - 1 : fatal] if died else [])
            if (out / "adapter" / "adapter_config.json").exists():
                Adapter.load(out / "adapter")  # whole at every moment
        if hit.total() == kills:
            return hit


def main(model_folder, folder, kills):
    model, hits = load(model_folder), {}
    for name, run in methods(model).items():
        run(out=Path(folder, name, "unbroken"))  # in this process, so that the forks find all they need loaded
        hits[name] = break_often(model.runtime, run, Path(folder, name), int(kills))
    rivals = [start(lambda: methods(model)["cg-ttrl"](out=Path(folder, "raced"))) for _ in range(3)]
    print(json.dumps({"kills": hits, "rivals": sorted(map(status_of, rivals))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
