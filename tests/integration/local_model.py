"""Real models on loopback, for the integration tests and for the figures in the docs.

    python -m tests.integration.local_model chat|reader [PORT]

The first use builds what is needed under .cache/local-model, with `micromamba` and pip. Each server uses one thread.
"""

import os
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.background import wait_for

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "local-model"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
READER_MODEL = "google/flan-t5-large"
START_SECONDS = 300


@contextmanager
def chat_server(port=0, *, window=8192, layers=None, flags=()):
    """llama.cpp's server. It keeps the last prompt in its cache, and reports how much of it the next one reused.

    A model cut to its first `layers` talks nonsense, but is far quicker and has the same tokenizer and template.
    """
    flags = ["--ctx-size", window, "--parallel", 1, "--threads", 1, "--cache-ram", 0, "--temp", 0, *flags]
    command = [_llama() / "llama-server", "--model", _weights(CHAT_MODEL, layers), *flags, "--offline", "--no-ui"]
    with _serving([*command, "--port"], port) as url:
        yield url


@contextmanager
def reader_server(port=0):
    programs = _conda_environment("reader", "pytorch-cpu=2.14", "transformers=5.9")
    weights = CACHE / READER_MODEL.partition("/")[2]
    if not (weights / "tokenizer.json").exists():
        _run(programs / "python", "-m", "pip", "install", "--quiet", "ctranslate2==4.9.4")
        flags = ["--quantization", "int8", "--copy_files", "tokenizer.json", "--force"]
        _run(programs / "ct2-transformers-converter", "--model", READER_MODEL, "--output_dir", weights, *flags)
    with _serving([programs / "python", HERE / "reader_server.py", weights], port) as url:
        yield url


def _llama():
    return _conda_environment("llama", "llama.cpp=9222=cpu*")


def _conda_environment(name, *packages):
    folder = CACHE / name
    if not (folder / ".ready").exists():
        _run("micromamba", "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge", *packages)
        (folder / ".ready").touch()
    return folder / "bin"


def _weights(model, layers):
    weights = CACHE / f"{model.partition('/')[2]}{f'-{layers}' if layers else ''}.gguf"
    if not weights.exists():
        converter, exact, rounded = CACHE / "converter", CACHE / "exact.part", CACHE / "rounded.part"
        _run(sys.executable, "-m", "venv", converter)
        _run(converter / "bin/pip", "install", "--quiet", "gguf==0.19.0", "huggingface_hub", "ml_dtypes", "safetensors")
        _run(converter / "bin/python", HERE / "to_gguf.py", model, exact, *[layers] * bool(layers))
        _run(_llama() / "llama-quantize", exact, rounded, "Q8_0")
        exact.unlink()
        rounded.rename(weights)
    return weights


def _run(*command):
    subprocess.run(list(map(str, command)), check=True)


@contextmanager
def _serving(command, port):
    """`command` lacks only its last argument, the port."""
    with socket.create_server(("127.0.0.1", port)) as probe:
        port = probe.getsockname()[1]
    url, log_path = f"http://127.0.0.1:{port}", CACHE / f"server-{port}.log"
    environment = {**os.environ, "MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with log_path.open("wb") as log:
        process = subprocess.Popen([*map(str, command), str(port)], env=environment, stdout=log, stderr=log)

    def is_ready():
        assert process.poll() is None, log_path.read_text()
        with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
            return True
        return False

    try:
        wait_for(is_ready, START_SECONDS)
        yield url
    finally:
        process.kill()  # a busy llama-server is slow to honour anything gentler
        process.wait()
        log_path.unlink()


if __name__ == "__main__":
    server = {"chat": chat_server, "reader": reader_server}[sys.argv[1]]
    with suppress(KeyboardInterrupt), server(*map(int, sys.argv[2:])) as url:
        print(f"Serving {url} until Ctrl-C.", flush=True)
        signal.pause()
