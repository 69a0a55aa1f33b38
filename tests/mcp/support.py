"""The official SDK's client, with what the tests ask of it."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anyio
from mcp import Client
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CallToolResult

LEGACY, MODERN = "2025-11-25", "2026-07-28"
# It only turns a hang into a failure.
DEADLINE = 30
# A script that runs until the test calls `release`.
GATED = "touch started; until [ -e go ]; do sleep 0.02; done; echo released"


def text(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content)


def blocks(content: str) -> list[str]:
    return re.findall(r"<task-notification.*?</task-notification>", content, re.DOTALL)


def declaring(capabilities: dict[str, Any]):
    """Middleware that adds capabilities for which the SDK has no setting."""

    async def middleware(message, call_next):
        if message.method == "initialize":
            declared = message.params["capabilities"] | capabilities
            message = replace(
                message, params={**message.params, "capabilities": declared}
            )
        elif (declared := message.meta.get(CLIENT_CAPABILITIES_META_KEY)) is not None:
            message = message.with_meta(
                {CLIENT_CAPABILITIES_META_KEY: declared | capabilities}
            )
        return await call_next(message)

    return middleware


@dataclass
class Server:
    """One `bghost mcp`, through its client."""

    client: Client
    workspace: Path

    async def ok(self, tool: str, **arguments: Any) -> str:
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, text(result)
        return text(result)

    async def error(self, tool: str, **arguments: Any) -> str:
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, text(result)
        return text(result)

    async def start(self, tool: str, **arguments: Any) -> str:
        """Starts something in the background, and returns its ID."""
        said = await self.ok(tool, **arguments)
        found = re.search(r"^task_id: (\w{8})$", said, re.MULTILINE)
        assert found, said
        return found[1]

    async def background(self, command: str, **arguments: Any) -> str:
        return await self.start(
            "Bash", command=command, run_in_background=True, **arguments
        )

    async def news_until(self, word: str) -> list[str]:
        """The notifications that TaskWait gives, until one has this word."""
        news: list[str] = []
        while not any(word in block for block in news):
            said = await self.ok("TaskWait")
            assert blocks(said), (said, news)
            news += blocks(said)
        return news

    async def listed(self, state: str) -> str:
        """Waits until TaskList shows this, and returns all that it said on the way."""
        said = ""
        with anyio.fail_after(DEADLINE):
            while state not in said:
                said += await self.ok("TaskList") + "\n"
                await anyio.sleep(0.02)
        return said

    async def started(self) -> None:
        """Waits until GATED runs."""
        with anyio.fail_after(DEADLINE):
            while not (self.workspace / "started").exists():
                await anyio.sleep(0.02)

    def release(self) -> None:
        (self.workspace / "go").touch()

    @asynccontextmanager
    async def cancelled(self, tool: str, **arguments: Any) -> AsyncIterator[None]:
        """Makes a call, and cancels it at the end of the block."""
        async with anyio.create_task_group() as group:
            group.start_soon(self.client.call_tool, tool, arguments)
            yield
            group.cancel_scope.cancel()
