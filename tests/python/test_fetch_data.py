"""The data set's download, against a publisher on loopback."""

import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import fetch_fashion_mnist as fetcher

NAME, CONTENT = "images.gz", b"pixels" * 100


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Serves one small file, which stands for the data set. Gives its path and the source."""
    monkeypatch.setattr(fetcher, "SHA256", {NAME: hashlib.sha256(CONTENT).hexdigest()})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = tmp_path / NAME
    served.write_bytes(gzip.compress(CONTENT, compresslevel=1))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield served, partial(fetcher.from_url, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


def no_apt(scratch):
    raise FileNotFoundError("apt-get")


def test_the_publisher_serves_where_debian_cannot(publisher, tmp_path):
    _, source = publisher
    fetcher.fetch(tmp_path / "data", {"Debian": no_apt, "publisher": source})
    assert gzip.decompress((tmp_path / "data" / NAME).read_bytes()) == CONTENT


def test_only_a_damaged_copy_is_fetched_again(publisher, tmp_path):
    served, source = publisher
    copy = tmp_path / "data" / NAME
    copy.parent.mkdir()
    copy.write_bytes(gzip.compress(CONTENT, compresslevel=9))
    fetcher.fetch(copy.parent, {"Debian": no_apt})
    copy.write_bytes(copy.read_bytes()[:-9])
    fetcher.fetch(copy.parent, {"publisher": source})
    assert copy.read_bytes() == served.read_bytes()


@pytest.mark.parametrize("body", [gzip.compress(b"other"), b"<html>", b""], ids=len)
def test_wrong_bytes_are_named_and_not_kept(publisher, tmp_path, body):
    served, source = publisher
    served.write_bytes(body)
    with pytest.raises(SystemExit, match=f"wrong SHA-256 for {NAME}"):
        fetcher.fetch(tmp_path / "data", {"publisher": source})
    assert not (tmp_path / "data" / NAME).exists()


def test_every_failure_is_reported_with_a_remedy(publisher, tmp_path):
    served, source = publisher
    served.unlink()
    with pytest.raises(SystemExit, match=r"(?s)Debian: apt-get.*publisher: .*404.*by hand"):
        fetcher.fetch(tmp_path / "data", {"Debian": no_apt, "publisher": source})
