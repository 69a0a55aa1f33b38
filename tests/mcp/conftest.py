"""Every test runs under both revisions, against a `bghost mcp` of its own."""

import os
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from support import DEADLINE, LEGACY, MODERN, Server


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[LEGACY, MODERN])
def revision(request):
    return request.param


@pytest.fixture
def connect(revision, tmp_path):
    """`connect(*rules, flags=…, **settings of the client)`"""
    workspace = tmp_path / "workspace"
    workspace.mkdir()

    @asynccontextmanager
    async def connect(*rules, flags=(), **settings):
        process = StdioServerParameters(
            command=str(Path(os.environ["BGHOST"]).absolute()),
            args=["mcp", *flags, *(f"--allow={rule}" for rule in rules)],
            env={"BGHOST_HOME": str(tmp_path / "home")},
            cwd=workspace,
        )
        mode = "legacy" if revision == LEGACY else "auto"
        async with Client(
            process, mode=mode, read_timeout_seconds=DEADLINE, **settings
        ) as client:
            # `auto` falls back in silence.
            assert client.protocol_version == revision
            yield Server(client, workspace)

    return connect


@pytest.fixture
async def server(connect):
    """One that may run any command."""
    async with connect("Bash") as server:
        yield server
