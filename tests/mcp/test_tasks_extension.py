"""The Tasks extension. The SDK has no client for it, so this builds one on its hooks."""

from datetime import datetime
from typing import Any, Literal

import anyio
import pytest
from mcp import MCPError
from mcp.client.extension import ClientExtension, ResultClaim, advertise
from mcp_types import INVALID_PARAMS, CallToolResult, Request, Result, TextContent
from pydantic import TypeAdapter
from support import DEADLINE, GATED, LEGACY, MODERN, blocks, text

TASKS = "io.modelcontextprotocol/tasks"
modern = pytest.mark.parametrize("revision", [MODERN])


class Created(Result):
    result_type: Literal["task"]
    task_id: str
    status: Literal["working"]
    created_at: datetime
    last_updated_at: datetime
    ttl_ms: int | None


class Tasks(ClientExtension):
    identifier = TASKS

    def claims(self):
        async def resolve(created, _context):
            return CallToolResult(
                content=[TextContent(text=f"task result {created.task_id}")]
            )

        return [ResultClaim(result_type="task", model=Created, resolve=resolve)]


@pytest.fixture
async def server(connect):
    async with connect(
        "Bash", flags=["--deny=Bash(rm *)"], extensions=[Tasks()]
    ) as server:
        yield server


async def create(server, command):
    said = await server.ok("Bash", command=command, run_in_background=True)
    assert said.startswith("task result ")
    return said.split()[-1]


async def call(server, method, task):
    request = Request[dict[str, Any], str](method=method, params={"taskId": task})
    return await server.client.session.send_request(
        request, TypeAdapter(dict[str, Any])
    )


async def end_of(server, task):
    with anyio.fail_after(DEADLINE):
        while (state := await call(server, "tasks/get", task))["status"] == "working":
            await anyio.sleep(0.02)
    return state


@modern
@pytest.mark.parametrize("code", [0, 42])
async def test_a_background_job_is_a_task_with_the_tools_result(server, code):
    assert TASKS in server.client.server_capabilities.extensions
    task = await create(server, f"{GATED}; exit {code}")
    assert (await call(server, "tasks/get", task))["status"] == "working"
    assert f"{task} job running" in await server.ok("TaskList")
    server.release()
    end = await end_of(server, task)
    result = CallToolResult.model_validate(end["result"])
    assert (end["status"], result.is_error) == ("completed", code != 0)
    assert "released" in text(result)
    assert not blocks(await server.ok("TaskList"))
    assert await call(server, "tasks/get", task) == end


@modern
async def test_a_queued_task_keeps_the_time_of_its_creation(server):
    task = [await create(server, GATED) for _ in range(17)][-1]
    assert f"{task} job queued" in await server.ok("TaskList")
    queued = await call(server, "tasks/get", task)
    await anyio.sleep(0.02)
    server.release()
    assert (await end_of(server, task))["createdAt"] == queued["createdAt"]


@modern
async def test_cancel_and_task_stop_share_one_table(server):
    task = await create(server, GATED)
    await call(server, "tasks/cancel", task)
    assert (await end_of(server, task))["status"] == "cancelled"
    assert f"{task} job stopped" in await server.ok("TaskList")

    task = await create(server, GATED)
    await server.ok("TaskStop", task_id=task)
    assert (await end_of(server, task))["status"] == "cancelled"


@modern
async def test_other_calls_get_plain_results(server):
    assert await server.ok("Bash", command="echo hi") == "hi"
    assert "Bash(rm *)" in await server.error(
        "Bash", command="rm x", run_in_background=True
    )
    await server.start("Monitor", command=GATED)


@modern
@pytest.mark.parametrize("method", ["tasks/get", "tasks/cancel"])
async def test_an_unknown_task_is_a_protocol_error(server, method):
    with pytest.raises(MCPError, match="nothing") as raised:
        await call(server, method, "nothing")
    assert raised.value.code == INVALID_PARAMS


@pytest.mark.parametrize("revision", [LEGACY])
async def test_the_older_revision_has_no_task_results(connect):
    """It has no `resultType`, so the SDK could not tell one from a broken result."""
    async with connect("Bash", extensions=[advertise(TASKS)]) as server:
        await server.background(GATED)
