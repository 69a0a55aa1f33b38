//! The Anthropic Messages API.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{Model, Reader, Reply, Stop, text};
use crate::transcript::{Call, Entry, Message};

/// It covers the thinking too.
const MAX_TOKENS: u32 = 32_000;
const COUNTERS: [&str; 4] =
    ["input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];

pub(super) fn request(model: &Model<'_>, entries: &[Entry]) -> Value {
    // The results of one message's calls must all stand at the start of the next message.
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for entry in entries {
        let (role, blocks) = match entry {
            Entry::User(text) => ("user", vec![json!({"type": "text", "text": text})]),
            Entry::Model(message) => ("assistant", blocks(message)),
            Entry::Tool { call, text, is_error } => (
                "user",
                vec![
                    json!({"type": "tool_result", "tool_use_id": call, "content": text, "is_error": is_error}),
                ],
            ),
        };
        match turns.last_mut() {
            Some((last, content)) if *last == role => content.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    // Each request begins with the one before, so all of that is read from the cache.
    if let Some(last) = turns.last_mut().and_then(|(_, content)| content.last_mut()) {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
    let mut request = json!({"model": model.brief.model, "max_tokens": MAX_TOKENS, "stream": true, "system": model.system});
    request["messages"] = turns
        .into_iter()
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect();
    if !model.tools.is_empty() {
        let tools = model.tools.iter();
        request["tools"] =
            tools.map(|it| json!({"name": it.name, "description": it.description, "input_schema": it.schema})).collect();
    }
    if let Some(effort) = &model.brief.effort {
        request["output_config"] = json!({"effort": effort});
    }
    request
}

fn blocks(message: &Message) -> Vec<Value> {
    if !message.blocks.is_empty() {
        return message.blocks.clone();
    }
    // It is from before a respawn.
    let words =
        (!message.text.trim().is_empty()).then(|| json!({"type": "text", "text": message.text}));
    let call =
        |it: &Call| json!({"type": "tool_use", "id": it.id, "name": it.name, "input": it.input()});
    words.into_iter().chain(message.calls.iter().map(call)).collect()
}

#[derive(Default)]
pub(super) struct Answer {
    /// By index.
    blocks: BTreeMap<u64, Map<String, Value>>,
    usage: BTreeMap<&'static str, u64>,
    stop_reason: String,
    is_whole: bool,
}

impl Answer {
    /// The counts in a stream are totals so far.
    fn count(&mut self, usage: &Value) {
        self.usage.extend(COUNTERS.iter().filter_map(|name| Some((*name, usage[name].as_u64()?))));
    }
}

impl Reader for Answer {
    fn event(&mut self, event: Value) {
        let (index, delta) = (event["index"].as_u64().unwrap_or(0), &event["delta"]);
        match text(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" => {
                self.blocks
                    .insert(index, event["content_block"].as_object().cloned().unwrap_or_default());
            }
            "content_block_delta" => {
                let block = self.blocks.entry(index).or_default();
                for field in ["text", "partial_json", "thinking", "signature"] {
                    if let Some(more) = delta[field].as_str()
                        && let Value::String(so_far) = block.entry(field).or_insert("".into())
                    {
                        *so_far += more;
                    }
                }
            }
            "message_delta" => {
                self.stop_reason = text(&delta["stop_reason"]).to_owned();
                self.count(&event["usage"]);
            }
            "message_stop" => self.is_whole = true,
            _ => {}
        }
    }

    fn whole(&mut self, answer: Value) {
        let blocks = answer["content"].as_array().into_iter().flatten();
        self.blocks = (0..).zip(blocks.filter_map(Value::as_object).cloned()).collect();
        self.count(&answer["usage"]);
        self.stop_reason = text(&answer["stop_reason"]).to_owned();
        self.is_whole = !self.stop_reason.is_empty();
    }

    fn finish(self: Box<Self>) -> Option<Reply> {
        let mut message = Message::default();
        for mut block in self.blocks.into_values() {
            let streamed = block.remove("partial_json").filter(|json| json != "");
            let mut block = Value::Object(block);
            match text(&block["type"]) {
                "text" if text(&block["text"]).trim().is_empty() => continue,
                "text" => message.text += text(&block["text"]),
                "tool_use" => {
                    let arguments = streamed
                        .map_or_else(|| block["input"].to_string(), |json| text(&json).to_owned());
                    let call = Call {
                        id: text(&block["id"]).into(),
                        name: text(&block["name"]).into(),
                        arguments,
                    };
                    block["input"] = call.input();
                    message.calls.push(call);
                }
                _ => {}
            }
            message.blocks.push(block);
        }
        let stop = match &*self.stop_reason {
            "max_tokens" | "pause_turn" => Stop::Length,
            "model_context_window_exceeded" => Stop::Context,
            "refusal" => Stop::Refusal,
            _ => Stop::Turn,
        };
        self.is_whole.then_some(Reply { message, stop, usage: self.usage.into_iter().collect() })
    }
}
