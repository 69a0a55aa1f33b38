"""Elicitation: a server request under 2025-11-25, and an input_required result under 2026-07-28."""

import anyio
import pytest
from mcp import MCPError
from mcp_types import (
    ElicitationCapability,
    ElicitResult,
    InputRequiredResult,
    UrlElicitationCapability,
)
from support import DEADLINE, GATED, LEGACY, MODERN, text

ANSWERS = ["allow_once", "allow_always", "reject_once", "reject_always"]
TOUCH = {"command": "touch made"}


def accept(answer):
    return ElicitResult(action="accept", content={"answer": answer})


class User:
    """Gives these replies in turn, and then the last again."""

    def __init__(self, *replies):
        self.replies, self.forms = replies, []

    async def __call__(self, _context, form):
        self.forms.append(form)
        return self.replies[min(len(self.forms), len(self.replies)) - 1]


@pytest.mark.parametrize(
    ("reply", "is_allowed", "questions"),
    [
        pytest.param(accept("allow_once"), True, 2, id="allow_once"),
        pytest.param(accept("allow_always"), True, 1, id="allow_always"),
        pytest.param(accept("reject_once"), False, 2, id="reject_once"),
        pytest.param(accept("reject_always"), False, 1, id="reject_always"),
        pytest.param(accept("yes"), False, 2, id="nonsense"),
        pytest.param(ElicitResult(action="decline"), False, 2, id="decline"),
        pytest.param(ElicitResult(action="cancel"), False, 2, id="cancel"),
    ],
)
async def test_the_answer_decides(connect, reply, is_allowed, questions):
    user = User(reply)
    async with connect(elicitation_callback=user) as server:
        for _ in range(2):
            await (server.ok if is_allowed else server.error)("Bash", **TOUCH)
        assert (server.workspace / "made").exists() == is_allowed
    assert len(user.forms) == questions


async def test_the_form_has_one_required_choice(connect):
    user = User(accept("allow_once"))
    async with connect("Bash(echo *)", elicitation_callback=user) as server:
        await server.ok("Bash", command="echo unasked")
        await server.background("touch made")
    [form] = user.forms
    assert form.mode == "form"
    assert "Bash(touch made)" in form.message
    assert (
        form.requested_schema["required"]
        == [*form.requested_schema["properties"]]
        == ["answer"]
    )
    assert form.requested_schema["properties"]["answer"]["enum"] == ANSWERS


@pytest.mark.parametrize(
    ("second", "runs"), [("allow_once", "once\n"), ("reject_once", None)]
)
async def test_a_script_with_two_questions_runs_at_most_once(connect, second, runs):
    user = User(accept("allow_once"), accept(second))
    async with connect(elicitation_callback=user) as server:
        await (server.ok if runs else server.error)(
            "Bash", command="echo once | tee -a runs"
        )
        log = server.workspace / "runs"
        assert (log.read_text() if log.exists() else None) == runs
    assert len(user.forms) == 2


async def test_a_deny_rule_is_not_asked_about(connect):
    user = User(accept("allow_once"))
    async with connect(
        flags=["--deny=Bash(touch *)"], elicitation_callback=user
    ) as server:
        assert "Bash(touch *)" in await server.error("Bash", **TOUCH)
        assert not user.forms
        await server.ok("Bash", command="seq 1")


async def test_a_client_without_forms_gets_the_denial(connect):
    user, only_urls = User(), ElicitationCapability(url=UrlElicitationCapability())
    async with connect(
        elicitation_callback=user, elicitation_capabilities=only_urls
    ) as server:
        assert "--allow 'Bash(touch made)'" in await server.error("Bash", **TOUCH)


async def test_a_call_that_is_cancelled_after_its_question_stops_its_task(connect):
    async with connect(elicitation_callback=User(accept("allow_once"))) as server:
        (server.workspace / "gate").write_text(GATED)
        async with server.cancelled("Bash", command="bash gate"):
            await server.started()
        await server.listed("job stopped")


async def test_a_call_that_is_cancelled_at_its_question_runs_nothing(connect):
    asked = anyio.Event()

    async def hesitate(_context, _form):
        asked.set()
        await anyio.sleep_forever()

    async with connect("Bash(echo *)", elicitation_callback=hesitate) as server:
        async with server.cancelled("Bash", **TOUCH):
            with anyio.fail_after(DEADLINE):
                await asked.wait()
        assert await server.ok("Bash", command="echo alive") == "alive"
    assert not (server.workspace / "made").exists()


@pytest.mark.parametrize("revision", [LEGACY])
async def test_the_question_is_a_request_within_the_call(connect):
    async with connect(elicitation_callback=User(accept("allow_once"))) as server:
        # Unlike the client, its session makes no second round.
        assert not (await server.client.session.call_tool("Bash", TOUCH)).is_error


@pytest.mark.parametrize("revision", [MODERN])
async def test_a_request_state_resumes_its_own_call_once(connect):
    async with connect(elicitation_callback=User()) as server:
        call = server.client.session.call_tool
        paused = await call("Bash", {"command": "seq 1"}, allow_input_required=True)
        assert isinstance(paused, InputRequiredResult)
        yes = dict.fromkeys(paused.input_requests, accept("allow_once"))
        with pytest.raises(MCPError):
            await call("Bash", TOUCH, input_responses=yes, request_state="made up")
        unasked = await call(
            "Bash", TOUCH, input_responses=yes, allow_input_required=True
        )
        assert isinstance(unasked, InputRequiredResult)

        resume = {"input_responses": yes, "request_state": paused.request_state}
        assert text(await call("Bash", {"command": "seq 1"}, **resume)) == "1"
        with pytest.raises(MCPError):
            await call("Bash", {"command": "seq 1"}, **resume)
        assert not (server.workspace / "made").exists()
