import pytest

from cgttrl.runtime import Hardware
from cgttrl.runtimes import find_provider
from server.serving import TOKEN, ServerProcess


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("CGTTRL_TOKEN", TOKEN)


@pytest.fixture(scope="session")
def server(tiny_model):
    with ServerProcess("--model", tiny_model(), "--precision", "float32", "--max-clients", 200) as process:
        yield process


@pytest.fixture
def remote(server, tiny_model):
    yield (runtime := server.runtime(tiny_model()))
    runtime.close()


@pytest.fixture
def local(tiny_model):
    return find_provider("torch").load(tiny_model(), Hardware(precision="float32"))
