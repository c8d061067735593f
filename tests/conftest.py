import jax
import pytest

import jaxcnn as jc
from jaxcnn.cli import main as entry, verbs

# Recent GPUs multiply float32 matrices in a shorter format unless told otherwise.
jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXCNN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def mini():
    return jc.load_data("mnist-mini")


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles."""
    events = []

    def record(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder. Gives (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(verbs, "use_compilation_cache", lambda: None)
    return lambda *arguments: (entry.main(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture(scope="session")
def digits(mini, tmp_path_factory):
    """The folder of a default run."""
    folder = tmp_path_factory.mktemp("digits")
    jc.train(jc.recipe(None, mini), mini, out=folder)
    return folder
