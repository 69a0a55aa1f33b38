//! OpenAI's chat completions, which many other servers speak too.

use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};

use super::{Model, Reader, Reply, Stop, text};
use crate::transcript::{Call, Entry, Message};

pub(super) fn request(model: &Model<'_>, entries: &[Entry]) -> Value {
    let mut request = json!({"model": model.brief.model, "stream": true, "stream_options": {"include_usage": true}});
    let system = json!({"role": "system", "content": model.system});
    request["messages"] = [system].into_iter().chain(entries.iter().map(message)).collect();
    if !model.tools.is_empty() {
        let functions = model.tools.iter().map(
            |it| json!({"name": it.name, "description": it.description, "parameters": it.schema}),
        );
        request["tools"] =
            functions.map(|function| json!({"type": "function", "function": function})).collect();
    }
    if let Some(effort) = &model.brief.effort {
        request["reasoning_effort"] = json!(effort);
    }
    request
}

fn message(entry: &Entry) -> Value {
    match entry {
        Entry::User(text) => json!({"role": "user", "content": text}),
        Entry::Tool { call, text, .. } => {
            json!({"role": "tool", "tool_call_id": call, "content": text})
        }
        Entry::Model(Message { text, calls, .. }) if calls.is_empty() => {
            json!({"role": "assistant", "content": text})
        }
        Entry::Model(Message { text, calls, reasoning, .. }) => {
            let call = |it: &Call| json!({"id": it.id, "type": "function", "function": {"name": it.name, "arguments": it.input().to_string()}});
            let mut message = json!({"role": "assistant", "content": text, "tool_calls": calls.iter().map(call).collect::<Value>()});
            if !reasoning.is_empty() {
                message["reasoning_content"] = json!(reasoning);
            }
            message
        }
    }
}

#[derive(Default)]
pub(super) struct Answer {
    reply: Reply,
    /// Each with its index.
    calls: Vec<(u64, Call)>,
    is_whole: bool,
}

impl Answer {
    /// `part` is `delta` in a stream, and `message` in a whole answer.
    fn take(&mut self, answer: &Value, part: &str) {
        let (choice, reply) = (&answer["choices"][0], &mut self.reply);
        let said = &choice[part];
        reply.message.text += text(&said["content"]);
        reply.message.reasoning += text(&said["reasoning_content"]);
        for (place, piece) in (0..).zip(said["tool_calls"].as_array().into_iter().flatten()) {
            // Some servers give every call the same index, and then a new ID begins the next.
            let (index, id) = (piece["index"].as_u64().unwrap_or(place), text(&piece["id"]));
            let begun = self.calls.iter().rposition(|(at, call)| {
                *at == index && (id.is_empty() || call.id.is_empty() || call.id == id)
            });
            let call = match begun {
                Some(at) => &mut self.calls[at].1,
                None => &mut self.calls.push_mut((index, Call::default())).1,
            };
            // Some servers repeat these in each piece.
            for (field, value) in
                [(&mut call.id, &piece["id"]), (&mut call.name, &piece["function"]["name"])]
            {
                if field.is_empty() {
                    *field += text(value);
                }
            }
            match &piece["function"]["arguments"] {
                object @ Value::Object(_) => call.arguments = object.to_string(),
                more => call.arguments += text(more),
            }
        }
        if !text(&said["refusal"]).is_empty() {
            reply.message.text += text(&said["refusal"]);
            reply.stop = Stop::Refusal;
        }
        match text(&choice["finish_reason"]) {
            "length" => reply.stop = Stop::Length,
            "content_filter" => reply.stop = Stop::Refusal,
            _ => {}
        }
        self.is_whole |= !text(&choice["finish_reason"]).is_empty();
        if answer["usage"].is_object() {
            let counters =
                [("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens")];
            reply.usage = counters
                .map(|(ours, theirs)| (ours, answer["usage"][theirs].as_u64().unwrap_or(0)))
                .into();
        }
    }
}

impl Reader for Answer {
    fn event(&mut self, event: Value) {
        self.take(&event, "delta");
    }

    fn whole(&mut self, answer: Value) {
        self.take(&answer, "message");
    }

    fn finish(mut self: Box<Self>) -> Option<Reply> {
        for (index, mut call) in self.calls {
            // Some servers give none, and a result must name its call.
            if call.id.is_empty() {
                call.id = format!("call_{:x}", RandomState::new().hash_one(index));
            }
            self.reply.message.calls.push(call);
        }
        self.is_whole.then_some(self.reply)
    }
}

#[test]
fn calls_that_share_an_index_stay_apart_and_reasoning_goes_back() {
    let mut answer = Box::<Answer>::default();
    for (id, arguments) in [("a", "{"), ("", "}"), ("b", "{}")] {
        let call =
            json!({"index": 0, "id": id, "function": {"name": "Read", "arguments": arguments}});
        answer.event(
            json!({"choices": [{"delta": {"reasoning_content": "h", "tool_calls": [call]}}]}),
        );
    }
    answer.event(json!({"choices": [{"finish_reason": "tool_calls"}]}));
    let sent = message(&Entry::Model(answer.finish().unwrap().message));
    let call =
        |id| json!({"id": id, "type": "function", "function": {"name": "Read", "arguments": "{}"}});
    assert_eq!(sent["tool_calls"], json!([call("a"), call("b")]));
    assert_eq!(sent["reasoning_content"], "hhh");
}
