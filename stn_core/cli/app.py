"""`stn app`"""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import stn_core as stn
from stn_core import runtime
from stn_core.cli.custom_model import CustomModels, add_custom_model_options
from stn_core.paths import APP
from stn_core.server_config import (
    CONFIG_ENVIRONMENT_VARIABLE,
    ServerConfig,
    load_custom_models,
)
from stn_core.server_config.loading import start_warm_up


@add_custom_model_options
def serve_app(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The TCP port.", show_default="8501 or the next free"),
    ] = None,
    records: Annotated[
        list[Path] | None,
        typer.Option(help="Also serve this record file from `stn evaluate`. Can be repeated."),
    ] = None,
    host: Annotated[
        str,
        typer.Option(help="The address to bind. 0.0.0.0 serves your network, with no password."),
    ] = "127.0.0.1",
    max_votes: Annotated[
        int, typer.Option(min=10, help="The most votes that one result on a page may draw.")
    ] = ServerConfig.max_votes,
    max_steps: Annotated[
        int, typer.Option(min=2, help="The most steps that one attack may take.")
    ] = ServerConfig.max_steps,
    device: Annotated[
        str | None,
        typer.Option(help="cpu, cuda, cuda:1 or mps.", show_default="cuda if available, else cpu"),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser tab.")] = True,
    *,
    custom_models: CustomModels,
) -> None:
    """Open STN Explorer in your browser. By default only this machine can reach it."""
    config = ServerConfig(
        models=[name for name, _ in custom_models],
        details=[spec for _, spec in custom_models],
        records=[str(path) for path in records or []],
        max_votes=max_votes,
        max_steps=max_steps,
        device=device,
    )
    os.environ[CONFIG_ENVIRONMENT_VARIABLE] = json.dumps(asdict(config))
    with runtime.pause_garbage_collector():
        _validate_config(config)
        from streamlit.web.cli import main
    # Imports hold the GIL, so starting this earlier would only delay the server and the browser.
    start_warm_up()
    options = [f"--server.address={host}"]
    options += [] if port is None else [f"--server.port={port}"]
    options += [] if browser else ["--server.headless=true"]
    main(["run", str(APP / "streamlit_app.py"), *options], "streamlit")


def _validate_config(config: ServerConfig) -> None:
    """Raise InputError for an invalid device, model or record file before any visitor sees it."""
    if config.device is not None:
        from stn_core.sampling.devices import choose_device

        choose_device(config.device)
    load_custom_models()
    for path in config.records:
        stn.read_records(path)
