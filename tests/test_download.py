"""Backbone downloads, against a loopback stand-in for the hub."""

import re
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

import stn_core as stn
from stn_core.models import download as backbone_download
from stn_core.models.card import read_card
from stn_core.models.download import (
    get_verified_backbone_path,
    is_backbone_cached,
    start_backbone_download,
)
from tests.hub_server import HubServer

CHUNK_SIZE = 2**12
CONTENT = bytes(range(256)) * CHUNK_SIZE


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HubServer(CONTENT) as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", CHUNK_SIZE)
        monkeypatch.setattr(backbone_download, "_DOWNLOADS", {})
        yield server


@pytest.fixture
def backbone(hub):
    return read_card("imagenet-stn").base.model_copy(update={"sha256": hub.sha256})


def test_callers_share_one_download_of_the_pinned_revision(hub, backbone):
    hub.resume.clear()
    download = start_backbone_download(backbone)
    while download.downloaded_bytes < len(CONTENT) // 4:
        assert not download.wait(0.01), download.result()
    assert download.downloaded_bytes <= len(CONTENT) // 2
    assert download.total_bytes == len(CONTENT)
    assert start_backbone_download(backbone) is download
    assert not is_backbone_cached(backbone)
    hub.resume.set()
    assert get_verified_backbone_path(backbone).read_bytes() == CONTENT
    [path] = [path for method, path in hub.requests if method == "GET" and "resolve" in path]
    assert re.search(r"/resolve/[0-9a-f]{40}/model\.safetensors$", path)


def test_progress_follows_the_faster_of_the_two_xet_bars():
    download = SimpleNamespace(downloaded_bytes=0, total_bytes=0)
    bar_class = backbone_download._create_progress_class(download)
    written, received = (bar_class(total=100, disable=True, name="xet") for _ in range(2))
    received.update(60), written.update(20)
    assert (download.downloaded_bytes, download.total_bytes) == (60, 100)


def test_cached_backbone_needs_no_request(hub, backbone):
    path = start_backbone_download(backbone).result()
    hub.requests.clear()
    download = start_backbone_download(backbone)
    assert is_backbone_cached(backbone) and download.wait(0) and download.result() == path
    assert not hub.requests


@pytest.mark.parametrize("mode", ["fail", "interrupt"])
def test_failed_download_raises_input_error_and_is_retried(mode, hub, backbone):
    hub.mode = mode
    with pytest.raises(stn.InputError, match=r"one download from huggingface\.co"):
        stn.load_model("imagenet-stn")
    hub.mode = "ok"
    assert get_verified_backbone_path(backbone).read_bytes() == CONTENT


def test_backbone_with_other_sha256_is_rejected(hub):
    with pytest.raises(stn.InputError, match="not the file"):
        stn.load_model("imagenet-stn")
