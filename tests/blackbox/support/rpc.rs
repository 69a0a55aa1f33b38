//! A plain client of JSON-RPC, which shares no code with bghost's own.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use serde_json::{Value, json};

use super::{PATIENCE, World};

pub(crate) struct Rpc {
    pub(crate) socket: BufReader<UnixStream>,
    /// What arrived while something else was awaited.
    pub(crate) unread: VecDeque<Value>,
    last_id: u64,
}

impl Rpc {
    /// Connects to the session.
    pub(crate) fn connect(world: &World) -> Self {
        Self::new(UnixStream::connect(world.session()["socket"].as_str().unwrap()).unwrap())
    }

    /// Another connection to the same session.
    pub(crate) fn reconnect(&self) -> Self {
        Self::new(UnixStream::connect_addr(&self.socket.get_ref().peer_addr().unwrap()).unwrap())
    }

    /// Starts a server on stdio.
    pub(crate) fn spawn(mut command: Command) -> (Self, Child) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let end = || OwnedFd::from(theirs.try_clone().unwrap());
        (Self::new(ours), command.stdin(end()).stdout(end()).spawn().unwrap())
    }

    fn new(socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE / 4)).unwrap();
        Self { socket: BufReader::new(socket), unread: VecDeque::new(), last_id: 0 }
    }

    pub(crate) fn write(&mut self, line: &str) {
        self.socket.get_mut().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// The error of a call that must fail.
    #[track_caller]
    pub(crate) fn fault(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        let response = self.response(id);
        response.get("error").unwrap_or_else(|| panic!("{method} succeeded: {response}")).clone()
    }

    /// Sends a request, and returns its ID.
    pub(crate) fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(
            &json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
                .to_string(),
        );
        self.last_id
    }

    /// The first message that `wanted` accepts.
    #[track_caller]
    pub(crate) fn next(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(at) = self.unread.iter().position(&wanted) {
            return self.unread.remove(at).unwrap();
        }
        loop {
            let mut line = String::new();
            self.socket.read_line(&mut line).unwrap();
            match serde_json::from_str(&line).expect("a message") {
                message if wanted(&message) => return message,
                message => self.unread.push_back(message),
            }
        }
    }

    #[track_caller]
    pub(crate) fn response(&mut self, id: u64) -> Value {
        self.next(|message| message["id"] == id && message.get("method").is_none())
    }

    /// The result of a call that must succeed.
    #[track_caller]
    pub(crate) fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        let response = self.response(id);
        response.get("result").unwrap_or_else(|| panic!("{method} failed: {response}")).clone()
    }

    /// The params of the next message of the session's with this method.
    #[track_caller]
    pub(crate) fn pushed(&mut self, method: &str) -> Value {
        self.next(|message| message["method"] == method)["params"].clone()
    }
}
