//! Each line is read as one message, whatever came before it, and an overlong one is not kept.
#![no_main]

#[path = "../../../host/cli/src/rpc/framing.rs"]
mod framing;

use futures::FutureExt;
use serde_json::Value;

/// Stands in for the command's own, which would bring all of wasmtime with it.
struct Fault(i32);

impl Fault {
    const PARSE: i32 = -32700;
    const INVALID_REQUEST: i32 = -32600;

    fn new(code: i32, _: impl ToString) -> Self {
        Self(code)
    }
}

libfuzzer_sys::fuzz_target!(|input: (Option<u8>, &[u8])| {
    let (most, mut rest) =
        (input.0.map_or(framing::MAX_MESSAGE, |most| u64::from(most) + 1), input.1);
    for sent in input.1.split_inclusive(|byte| *byte == b'\n') {
        let line = framing::read_line(&mut rest, most).now_or_never().unwrap().unwrap().unwrap();
        let length = sent.strip_suffix(b"\n").unwrap_or(sent).len() as u64;
        assert_eq!(line.as_deref().ok(), (length < most).then_some(sent));
        match framing::parse::<Value>(line) {
            Ok(Some(message)) => assert_eq!(message["jsonrpc"], "2.0"),
            Ok(None) => assert!(sent.trim_ascii().is_empty()),
            Err((id, Fault(code))) => assert!(code != Fault::PARSE || id.is_null()),
        }
    }
});
