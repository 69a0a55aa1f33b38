"""The list of tools, foreground commands, and bad calls."""

import pytest
from jsonschema import Draft202012Validator
from mcp import MCPError
from mcp_types import INVALID_PARAMS
from support import GATED, blocks

# Each tool's required fields, and then its others.
TOOLS = {
    "Bash": ("command", "description run_in_background timeout_ms"),
    "Agent": ("prompt", "description subagent_type model run_in_background"),
    "Monitor": ("command", "description match until persistent timeout_ms"),
    "CronCreate": ("cron prompt", "recurring"),
    "CronList": ("", ""),
    "CronDelete": ("task_id", ""),
    "TaskStop": ("task_id", ""),
    "TaskList": ("", ""),
    "TaskWait": ("", "task_id timeout_ms"),
}


async def test_the_tools_have_the_fields_that_agents_know(server):
    assert server.client.server_info.name == "bghost"
    assert "poll" in server.client.instructions
    tools = {tool.name: tool for tool in (await server.client.list_tools()).tools}
    assert tools.keys() == TOOLS.keys()
    for name, (required, others) in TOOLS.items():
        schema = tools[name].input_schema
        Draft202012Validator.check_schema(schema)
        assert set(schema.get("required", [])) == set(required.split())
        assert schema["properties"].keys() >= set(others.split())
        assert tools[name].description


async def test_a_command_runs_in_the_foreground_in_the_workspace(server):
    said = await server.ok("Bash", command="echo out; echo err >&2; touch made")
    assert sorted(said.split()) == ["err", "out"]
    assert (server.workspace / "made").exists()
    assert not blocks(await server.ok("TaskWait"))


async def test_a_failure_has_its_output_and_code(server):
    said = await server.error("Bash", command="echo broken; exit 42")
    assert "broken" in said
    assert "42" in said


async def test_a_timeout_is_an_error(server):
    assert "time" in await server.error("Bash", command=GATED, timeout_ms=50)


async def test_long_output_keeps_its_start_and_end(server):
    said = await server.ok("Bash", command="seq 100000")
    assert said.startswith("1\n2\n")
    assert said.endswith("\n100000")
    assert len(said) < 50_000


async def test_a_denial_names_its_fix(connect):
    async with connect("Bash(echo *)") as server:
        assert await server.ok("Bash", command="echo hi") == "hi"
        await server.background("echo hi")
        await server.start("Monitor", command="echo hi")
        for tool, more in [
            ("Bash", {}),
            ("Bash", {"run_in_background": True}),
            ("Monitor", {}),
        ]:
            said = await server.error(tool, command="touch made", **more)
            assert "--allow 'Bash(touch made)'" in said
        assert not (server.workspace / "made").exists()


async def test_a_long_leading_sleep_is_refused_only_in_the_foreground(server):
    assert "run_in_background" in await server.error(
        "Bash", command="sleep 11; echo late"
    )
    assert await server.ok("Bash", command="sleep 0.01; echo soon") == "soon"
    await server.background("sleep 11; echo late")


async def test_a_cancelled_call_stops_its_task(server):
    async with server.cancelled("Bash", command=GATED):
        await server.started()
    await server.listed("job stopped")


async def test_closing_the_connection_ends_the_tasks(connect):
    async with connect("Bash") as server:
        await server.background(f"trap 'touch ended; exit' TERM; {GATED}")
        await server.started()
    assert (server.workspace / "ended").exists()


async def test_an_unknown_tool_is_a_protocol_error(server):
    with pytest.raises(MCPError, match="Bsh") as raised:
        await server.client.call_tool("Bsh", {"command": "true"})
    assert raised.value.code == INVALID_PARAMS
    await server.ok("Bash", command="true")


async def test_a_wrong_argument_is_a_result_that_names_it(server):
    for tool, arguments, culprit in [
        ("Bash", {}, "command"),
        ("Bash", {"command": "true", "colour": "red"}, "colour"),
        ("Bash", {"command": "true", "timeout_ms": "soon"}, "soon"),
        ("Agent", {}, "prompt"),
        ("Monitor", {"command": "true", "match": "(open"}, "(open"),
        ("CronCreate", {"cron": "61 * * * *", "prompt": "look"}, "61"),
        ("CronDelete", {"task_id": "nothing"}, "nothing"),
        ("TaskStop", {"task_id": "nothing"}, "nothing"),
        ("TaskWait", {"task_id": "nothing"}, "nothing"),
    ]:
        assert culprit in await server.error(tool, **arguments)
    await server.ok("Bash", command="true")
