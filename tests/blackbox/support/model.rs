//! A scripted model behind either API. It rejects the requests that the real one would.

use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::server::{Asked, Server, hang_up, respond};

pub(crate) const KEY: &str = "sk-test-0123456789abcdef";

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Api {
    Anthropic,
    OpenAi,
}

/// What the model does with one request.
#[derive(Clone)]
pub(crate) enum Move {
    Say(String),
    /// Tools, each with the text of its arguments.
    Call(Vec<(String, String)>),
    /// The answer hits its token limit.
    Trail(&'static str),
    /// The stream breaks off in the middle.
    CutOff,
    /// A status, which may go on with header lines.
    Fail(&'static str),
}

pub(crate) fn say(text: &str) -> Move {
    Move::Say(text.to_owned())
}

pub(crate) fn call(tool: &str, arguments: Value) -> Move {
    Move::Call(vec![(tool.to_owned(), arguments.to_string())])
}

/// A request, in the terms that the APIs share.
#[derive(Clone, Debug)]
pub(crate) struct Heard {
    pub(crate) body: Value,
    pub(crate) system: String,
    pub(crate) tools: Vec<String>,
    pub(crate) prompt: String,
    /// How often the model has answered before.
    pub(crate) turn: usize,
    /// The results and texts since then.
    pub(crate) news: String,
}

pub(crate) struct Model {
    api: Api,
    pub(crate) server: Server,
    heard: Arc<Mutex<Vec<Heard>>>,
}

impl Model {
    /// It makes these moves in order, and then repeats the last.
    pub(crate) fn scripted(api: Api, moves: impl Into<Vec<Move>>) -> Self {
        let moves = Mutex::new(moves.into());
        Self::new(api, move |_| {
            let mut moves = moves.lock();
            if moves.len() > 1 { moves.remove(0) } else { moves[0].clone() }
        })
    }

    pub(crate) fn new(api: Api, decide: impl Fn(&Heard) -> Move + Send + Sync + 'static) -> Self {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = heard.clone();
        let server = Server::new(None, move |asked, client| match check(api, asked) {
            Ok(heard) => {
                log.lock().push(heard.clone());
                play(api, heard.turn, decide(&heard), client)
            }
            Err((status, message)) => {
                respond(client, status, json!({"error": {"message": message}}).to_string())
            }
        });
        Self { api, server, heard }
    }

    /// All the set-up that an agent needs.
    pub(crate) fn variables(&self) -> [(&'static str, String); 2] {
        let base = format!("http://127.0.0.1:{}", self.server.port);
        match self.api {
            Api::Anthropic => [("ANTHROPIC_API_KEY", KEY.into()), ("ANTHROPIC_BASE_URL", base)],
            Api::OpenAi => [("OPENAI_API_KEY", KEY.into()), ("OPENAI_BASE_URL", base + "/v1/")],
        }
    }

    pub(crate) fn heard(&self) -> Vec<Heard> {
        self.heard.lock().clone()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn check(api: Api, asked: &Asked) -> Result<Heard, (&'static str, String)> {
    let (path, header, key, known) = match api {
        Api::Anthropic => {
            ("/v1/messages", "x-api-key", KEY.to_owned(), "max_tokens system output_config")
        }
        Api::OpenAi => (
            "/v1/chat/completions",
            "authorization",
            format!("Bearer {KEY}"),
            "stream_options reasoning_effort",
        ),
    };
    if asked.header(header) != Some(&key) {
        return Err((
            "401 Unauthorized",
            format!("bad key: {}", asked.header(header).unwrap_or("none")),
        ));
    } else if !asked.head[0].starts_with(&format!("POST {path} ")) {
        return Err(("404 Not Found", "no such path".into()));
    }
    let need =
        |holds: bool, rule: &str| holds.then_some(()).ok_or(("400 Bad Request", rule.to_owned()));
    let body: Value = serde_json::from_slice(&asked.body).unwrap_or_default();
    need(asked.header("content-type") == Some("application/json"), "the body is JSON")?;
    need(body["model"].is_string() && body["stream"] == true, "a model is named")?;
    let is_known = |key: &String| {
        ["model", "messages", "stream", "tools"]
            .into_iter()
            .chain(known.split(' '))
            .any(|it| it == key)
    };
    need(body.as_object().unwrap().keys().all(is_known), "no key is unknown")?;
    need(
        body.get("tools").is_none_or(|tools| !list(tools).is_empty()),
        "a list of tools is not empty",
    )?;
    let (mut tools, mut system) = (Vec::new(), text(&body["system"]));
    for tool in list(&body["tools"]) {
        let (tool, schema) = if api == Api::OpenAi {
            (&tool["function"], "parameters")
        } else {
            (tool, "input_schema")
        };
        need(tool[schema]["type"] == "object", "a tool takes an object")?;
        tools.push(text(&tool["name"]));
    }
    if api == Api::Anthropic {
        need(
            asked.header("anthropic-version").is_some() && body["max_tokens"].is_u64(),
            "version and max_tokens",
        )?;
    }

    let (mut open, mut said, mut turn) = (Vec::new(), vec![Vec::new()], 0);
    for message in list(&body["messages"]) {
        let parts = if api == Api::OpenAi {
            std::slice::from_ref(message)
        } else {
            list(&message["content"])
        };
        need(!parts.is_empty(), "a message has content")?;
        match &*text(&message["role"]) {
            "system" if api == Api::OpenAi => system = text(&message["content"]),
            "assistant" => {
                need(open.is_empty(), "each call has a result")?;
                let blocks = parts.iter().filter(|block| block["type"] == "tool_use");
                for call in blocks.chain(list(&message["tool_calls"])) {
                    let input = serde_json::from_str(&text(&call["function"]["arguments"]))
                        .unwrap_or(call["input"].clone());
                    need(input.is_object(), "a call's input is an object")?;
                    open.push(text(&call["id"]));
                }
                let thought = json!({"type": "thinking", "thinking": "hm", "signature": "sig"});
                let is_resumed = body["messages"].to_string().contains("You were interrupted");
                need(
                    api == Api::OpenAi || is_resumed || parts[0] == thought,
                    "thinking comes back unchanged",
                )?;
                said.push(Vec::new());
                turn += 1;
            }
            _ => {
                for part in parts {
                    if let Some(id) = part.get("tool_use_id").or(part.get("tool_call_id")) {
                        need(open.contains(&text(id)), "a result has its call")?;
                        open.retain(|open| open != id);
                    } else {
                        need(open.is_empty(), "results come first")?;
                    }
                    let words = text(part.get("text").unwrap_or(&part["content"]));
                    need(!words.trim().is_empty(), "no text is empty")?;
                    said[turn].push(words);
                }
            }
        }
    }
    need(open.is_empty() && !said[turn].is_empty(), "it ends with the user")?;
    Ok(Heard { system, tools, prompt: said[0][0].clone(), turn, news: said[turn].join("\n"), body })
}

/// Streams the move, with each text in two pieces.
fn play(api: Api, turn: usize, next: Move, client: &mut dyn Write) -> io::Result<()> {
    let (words, calls, reasons) = match &next {
        Move::Fail(status) => {
            return respond(client, status, r#"{"error": {"message": "not now"}}"#);
        }
        Move::Say(words) => (&**words, &[][..], ["end_turn", "stop"]),
        Move::Trail(words) => (*words, &[][..], ["max_tokens", "length"]),
        Move::CutOff => ("half an ans", &[][..], ["", ""]),
        Move::Call(calls) => ("working", &calls[..], ["tool_use", "tool_calls"]),
    };
    let halves = |text: &str| {
        <[&str; 2]>::from(text.split_at(text.floor_char_boundary(text.len() / 2)))
            .map(str::to_owned)
    };
    let mut events = Vec::new();
    if api == Api::Anthropic {
        events.push(json!({"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}}));
        let thinking = [
            json!({"type": "thinking_delta", "thinking": "hm"}),
            json!({"type": "signature_delta", "signature": "sig"}),
        ];
        let mut blocks = vec![
            (json!({"type": "thinking", "thinking": "", "signature": ""}), thinking),
            (
                json!({"type": "text", "text": ""}),
                halves(words).map(|it| json!({"type": "text_delta", "text": it})),
            ),
        ];
        blocks.extend(calls.iter().enumerate().map(|(at, (name, arguments))| {
            let pieces = halves(arguments).map(|it| json!({"type": "input_json_delta", "partial_json": it}));
            (json!({"type": "tool_use", "id": format!("toolu_{turn}_{at}"), "name": name, "input": {}}), pieces)
        }));
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": block}),
            );
            events.extend(deltas.map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ));
            events.extend([
                json!({"type": "ping"}),
                json!({"type": "content_block_stop", "index": index}),
            ]);
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": reasons[0]}, "usage": {"output_tokens": 5}}));
        events.push(json!({"type": "message_stop"}));
    } else {
        let mut deltas = halves(words).map(|it| json!({"content": it})).to_vec();
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let first = json!({"index": index, "id": format!("call_{turn}_{index}"), "function": {"name": name, "arguments": ""}});
            let rest =
                halves(arguments).map(|it| json!({"index": index, "function": {"arguments": it}}));
            deltas.extend(
                [first].into_iter().chain(rest).map(|piece| json!({"tool_calls": [piece]})),
            );
        }
        events.extend(deltas.iter().map(
            |delta| json!({"choices": [{"delta": delta, "finish_reason": null}], "usage": null}),
        ));
        events.push(json!({"choices": [{"delta": {}, "finish_reason": reasons[1]}]}));
        events.push(json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}));
    }
    let head = "200 OK\r\nContent-Type: text/event-stream";
    let stream = |events: &[Value]| {
        events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>()
    };
    match (next, api) {
        // Without a length, so that only the missing events show the cut.
        (Move::CutOff, _) => {
            write!(client, "HTTP/1.1 {head}\r\n\r\n{}", stream(&events[..events.len() - 2]))
                .and(hang_up())
        }
        (_, Api::OpenAi) => respond(client, head, stream(&events) + "data: [DONE]\n\n"),
        (_, Api::Anthropic) => respond(client, head, stream(&events)),
    }
}
