//! Tests of the real `bghost` binary and the public library, with real guests. They are one
//! program because each program that links wasmtime takes long to build.

mod agent_definitions;
mod agent_tools;
mod agents;
mod asking;
mod background;
mod bad_plugins;
mod batch;
mod cache;
mod children;
mod commands;
mod confinement;
mod connections;
mod ecosystem;
mod files;
mod filters;
mod installing;
mod invariants;
mod library;
mod limits;
mod mcp;
mod monitors;
mod network;
mod notifications;
mod policies;
mod processes;
mod protocol;
mod run;
mod schedules;
mod secrets;
mod serve;
mod session;
mod support;
mod toolchains;
mod tools;
mod websockets;
