//! `plugin push` and `add`, against Docker's own registry.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Stdio};

use super::tool;
use crate::support::{World, eventually, guest, run};

/// The user `me`, with the password `pw` in bcrypt.
const USERS: &str = "me:$2b$04$aaaaaaaaaaaaaaaaaaaaaeYth2cWkJhEDbk8tK7hfTsaeDVTvfC/e";

pub(super) struct Registry {
    process: Child,
    pub(super) address: SocketAddr,
}

impl Registry {
    /// It keeps its files in the workspace's `data`.
    pub(super) fn start(world: &World, more_settings: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let settings = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: $ROOT/work/data}}}}\n\
             http: {{addr: '{address}'}}\n{more_settings}"
        );
        world.write("registry.yml", world.expand(&settings));
        let mut serve =
            world.program(tool("docker-registry/usr/bin/docker-registry").to_str().unwrap());
        serve.args(["serve", "registry.yml"]).stdout(Stdio::null()).stderr(Stdio::null());
        let registry = Self { process: serve.spawn().unwrap(), address };
        eventually("the registry", || TcpStream::connect(address).ok());
        registry
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

#[test]
fn a_plugin_goes_to_a_registry_and_comes_back_with_dockers_credentials() {
    let world = World::new();
    world.write("users", USERS);
    let registry = Registry::start(&world, "auth: {htpasswd: {realm: test, path: users}}");
    let address = registry.address;

    let reference = format!("{address}/team/summary:1.0");
    world
        .run(&format!("plugin push @summary {reference}"))
        .exits(125)
        .says(&format!("docker login {address}"));
    world.write(
        "../user/.docker/config.json",
        format!(r#"{{"auths": {{"{address}": {{"auth": "bWU6cHc="}}}}}}"#),
    );
    let pinned = world.run(&format!("plugin push @summary {reference}")).clean().stdout.clone();
    world.run(&format!("plugin push @summary {reference}")).prints(&pinned);
    world.run("plugin push @summary summary").exits(2).says("names no registry");

    let accept = "Accept: application/vnd.oci.image.manifest.v1+json";
    let manifest = run(world.program("curl").args([
        "-su",
        "me:pw",
        "-H",
        accept,
        &format!("http://{address}/v2/team/summary/manifests/1.0"),
    ]));
    let manifest: serde_json::Value = manifest.stdout.parse().unwrap();
    assert_eq!(
        [&manifest["config"]["mediaType"], &manifest["layers"][0]["mediaType"]],
        ["application/vnd.wasm.config.v0+json", "application/wasm"]
    );

    for source in [&reference, &format!("oci://{}", pinned.trim())] {
        assert_eq!(
            world.run(&format!("plugin add --json {source}")).ok().json()["digest"],
            manifest["layers"][0]["digest"]
        );
    }
    world.run("run --allow Read(.) summary data").clean();
    world
        .run(&format!("plugin add {address}/team/summary:2.0"))
        .exits(125)
        .says("no such name, tag or digest");

    let hex = &manifest["layers"][0]["digest"].as_str().unwrap()["sha256:".len()..];
    let mut altered = fs::read(guest("summary")).unwrap();
    *altered.last_mut().unwrap() ^= 1;
    world.write(&format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]), altered);
    world.run(&format!("plugin add --name other {reference}")).exits(125).says("igest");
    assert_eq!(world.run("plugin list --json").json().as_array().unwrap().len(), 1);
}
