//! The protocol as a JSON Schema, made from the types that speak it.

use bghost::{Answer, Notification, Question, Record, TaskSpec};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::methods::{Ack, ById, Initialize, METHODS, Nothing, Output, Read, Send, Slots};
use super::{CallerParams, Changed, Data, Fault, Hello, PROTOCOL, Page, SessionStatus};

/// What a client sends is described as it is read, and what it gets as it is written.
struct Generators {
    read: SchemaGenerator,
    written: SchemaGenerator,
}

impl Generators {
    fn method<Params: JsonSchema, Result: JsonSchema>(&mut self) -> Value {
        json!({"params": self.read.subschema_for::<Params>(), "result": self.written.subschema_for::<Result>()})
    }

    fn pushed<Params: JsonSchema>(&mut self) -> Value {
        json!({"params": self.written.subschema_for::<Params>()})
    }

    /// The params of a start are a task's settings, with fields about the call beside them.
    fn start(&mut self, is_respawn: bool) -> Value {
        let mut params = TaskSpec::json_schema(&mut self.read).to_value();
        params["properties"]["caller"] = json!(self.read.subschema_for::<CallerParams>());
        if is_respawn {
            params["properties"]["id"] = json!({"type": "string"});
            params["required"] = json!(["id"]);
        }
        json!({"params": params, "result": self.written.subschema_for::<Record>()})
    }
}

pub(crate) fn schema() -> Value {
    let settings = SchemaSettings::draft2020_12();
    let mut all = Generators {
        read: settings.clone().into_generator(),
        written: settings.for_serialize().into_generator(),
    };
    let mut methods = Map::new();
    for name in METHODS {
        let method = match name {
            "initialize" => all.method::<Initialize, Hello>(),
            "task/start" | "task/respawn" => all.start(name == "task/respawn"),
            "task/list" | "task/stop_all" | "session/stop" => all.method::<Nothing, Vec<Record>>(),
            "task/send" => all.method::<Send, Record>(),
            "task/output" => all.method::<Output, Page>(),
            "queue/busy" | "queue/idle" => all.method::<Nothing, Nothing>(),
            "queue/ack" => all.method::<Ack, Nothing>(),
            "queue/read" => all.method::<Read, Vec<Notification>>(),
            "session/status" => all.method::<Slots, SessionStatus>(),
            _ => all.method::<ById, Record>(),
        };
        methods.insert(name.to_owned(), method);
    }
    let to_client = json!({
        "queue/notification": all.pushed::<Notification>(),
        "task/changed": all.pushed::<Changed<'_>>(),
        "task/data": all.pushed::<Data>(),
        "permission/request": {"params": all.written.subschema_for::<Question>(), "result": all.read.subschema_for::<Answer>()},
    });
    let error = all.written.subschema_for::<Fault>();
    let mut definitions = all.written.take_definitions(true);
    definitions.extend(all.read.take_definitions(true));
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": format!("bghost protocol {PROTOCOL}"),
        "methods": methods,
        "to_client": to_client,
        "error": error,
        "$defs": definitions,
    })
}
