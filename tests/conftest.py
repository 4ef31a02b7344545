import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from PIL import Image

from fslib.data import ImageSet, Splits
from fslib.models import Architecture


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test reads the user's cache or data, or fetches a model."""
    os.environ.pop("FSLIB_DATA", None)
    os.environ.update(
        FSLIB_CACHE=str(tmp_path_factory.mktemp("cache")),
        HF_HOME=str(tmp_path_factory.mktemp("models")),
        HF_HUB_OFFLINE="1",
        FSLIB_QUIET="1",
    )


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache for one test."""
    monkeypatch.setenv("FSLIB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def blobs(counts, prefix="c", side=16, seed=0):
    """Noisy images whose classes differ in colour, so that a few steps learn something."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    labels = labels[torch.randperm(len(labels), generator=generator)]
    colours = 90 * torch.rand(len(counts), 1, 1, 3, generator=generator)
    pixels = colours[labels] + 160 * torch.rand(len(labels), side, side, 3, generator=generator)
    return ImageSet.from_tensors(
        pixels.byte(), labels, [f"{prefix}{i}" for i in range(len(counts))]
    )


def toy_splits():
    parts = (blobs([12] * n, name, seed=n) for name, n in (("b", 6), ("v", 4), ("t", 5)))
    return Splits("toy", *parts)


def toy_network(seed=0):
    """A small ResNet-12 whose batch norms are not the identity."""
    network = Architecture(size=16, width=4, pools=2).build(seed)
    generator = torch.Generator().manual_seed(seed)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.2, generator=generator)
            module.running_var.uniform_(0.5, 1.5, generator=generator)
    return network


def write_image(path, colour=(200, 30, 60), size=(20, 14), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((size[1], size[0], 3), colour, np.uint8)).save(path, **options)
    return path


@pytest.fixture
def splits():
    return toy_splits()


@pytest.fixture
def network():
    return toy_network()


@pytest.fixture
def server(monkeypatch):
    """A web server on loopback: it serves ``files``, and stops once after ``cut`` bytes if set."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = site.files.get(self.path[1:])
            if body is None:
                return self.send_error(404)
            start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
            site.starts.append(start)
            self.send_response(206 if "Range" in self.headers else 200)
            if "Range" in self.headers:
                self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            self.send_header("Content-Length", str(len(body) - start))
            self.send_header("Content-Type", "text/html" if b"<html" in body[:9] else "text/plain")
            self.end_headers()
            cut, site.cut = site.cut, None
            try:
                return self.wfile.write(body[start:cut])
            except ConnectionError:  # the client only wanted the headers
                return None

        def log_message(self, *args):
            pass

    site = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    site.files, site.starts, site.cut = {}, [], None
    site.url = f"http://127.0.0.1:{site.server_port}"
    threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
    yield site
    site.shutdown()
    site.server_close()
