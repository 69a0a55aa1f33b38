//! Turns the error that ended a guest into a cause and words.

use std::fmt::Write;

use wasmtime::component::ResourceTableError;
use wasmtime::{Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use super::limits::exceeded;
use crate::Cause;
use crate::policy::{Limit, Limits};
use crate::task::Ending;
use crate::text::cut;

pub(super) fn explain(error: &wasmtime::Error, limits: &Limits) -> Ending {
    if let Some(I32Exit(code)) = error.downcast_ref() {
        return Ending::exit(*code as u8);
    }
    if let Some(ending) = error.downcast_ref::<Ending>() {
        return ending.clone();
    }
    let passed = |limit| exceeded(limit, limits.get(limit).unwrap_or_default());
    let mut message = error.root_cause().to_string();
    // wasmtime's types for the last two are private, so their words must do. Tests pin them.
    if matches!(error.downcast_ref(), Some(ResourceTableError::Full))
        || message.contains("handle limit")
    {
        return passed(Limit::Handles);
    }
    if message.contains("fuel allocated for hostcalls") {
        return passed(Limit::HostCall);
    }
    cut(&mut message, 1024);
    let backtrace = error.downcast_ref::<WasmBacktrace>();
    if backtrace.is_none() && !error.is::<Trap>() {
        return Ending::failure(Cause::Memory, format!("it could not be set up: {message}"));
    }
    let mut text = format!("it trapped: {}", message.trim_start_matches("wasm trap: "));
    for (at, frame) in backtrace.iter().flat_map(|backtrace| backtrace.frames()).enumerate() {
        let mut name = match frame.func_name() {
            Some(name) => format!("{:#}", rustc_demangle::demangle(name)),
            None => format!("function {}", frame.func_index()),
        };
        cut(&mut name, 200);
        write!(text, "\n  {at:>2}: {name}").ok();
    }
    Ending::failure(Cause::Trap, text)
}
