//! The Rust API.

use std::fs;
use std::sync::Arc;

use bghost::policy::Policy;
use bghost::{
    Answer, Asker, Caller, Cause, Error, Home, Host, HostBuilder, News, Question, TaskSpec,
};
use futures::future::BoxFuture;

use crate::support::{World, guest};

pub(crate) fn builder(world: &World, rules: &str) -> HostBuilder {
    let policy =
        Policy::parse("the test's policy", &format!("permissions.allow = [{rules}]")).unwrap();
    Host::builder()
        .policy(policy)
        .workspace(world.path(""))
        .home(Home::under(world.root.join("bghost")))
}

pub(crate) fn worker(steps: &str) -> TaskSpec {
    TaskSpec::plugin(guest("worker").to_str().unwrap()).args(shlex::split(steps).unwrap())
}

#[tokio::test]
async fn an_embedders_request_can_only_narrow_its_policy() {
    let world = World::new();
    world.write("a", "alpha").write("b", "beta");
    assert!(matches!(
        builder(&world, "").build().unwrap().start(worker("")).await,
        Err(Error::Denied(_))
    ));

    let host = builder(&world, "'Plugin', 'Read(a)'").build().unwrap();
    let cause = async |steps, change: fn(&mut TaskSpec)| {
        let mut spec = worker(steps).background();
        change(&mut spec);
        host.wait(host.start(spec).await.unwrap()).await.unwrap().cause.unwrap()
    };
    assert_eq!(cause("read a", |_| {}).await, Cause::Exit);
    assert_eq!(
        cause("read a", |spec| spec.deny.push("Read".parse().unwrap())).await,
        Cause::Denied
    );
    assert_eq!(
        cause("read b", |spec| spec.allow.push("Read".parse().unwrap())).await,
        Cause::Denied
    );
    assert_eq!(cause("read b", |spec| spec.mode = "bypass".parse().ok()).await, Cause::Denied);
}

#[tokio::test]
async fn dropping_the_host_ends_its_tasks_and_its_files() {
    let world = World::new();
    let host = builder(&world, "'Plugin'").build().unwrap();
    let mut queue = host.notifications();
    host.start(worker("emit up spin").background()).await.unwrap();
    queue.next().await.unwrap();
    drop(host);
    let News::Finished { record, .. } = queue.next().await.unwrap().news.clone() else {
        panic!("no end")
    };
    assert_eq!(record.cause, Some(Cause::SessionEnd));
    assert!(queue.next().await.is_none());
    drop(queue);
    assert!(!record.output_file.as_ref().unwrap().exists());
}

struct Panics;

impl Asker for Panics {
    fn ask(&self, _: Question) -> BoxFuture<'_, Answer> {
        panic!("the asker is broken")
    }
}

#[tokio::test]
async fn a_panic_while_serving_one_task_fails_only_that_task() {
    let world = World::new();
    let host = builder(&world, "'Plugin'").pool(4).build().unwrap();
    let bystander = host.start(worker("receive result fine").background()).await.unwrap();
    for _ in 0..8 {
        let mut caller = Caller::default();
        caller.asker = Some(Arc::new(Panics));
        let failed =
            host.start_as(worker("read x"), caller).await.unwrap().leave_foreground().await;
        assert!(
            failed.cause == Some(Cause::Error)
                && failed.error.as_ref().unwrap().contains("the asker is broken")
        );
    }
    host.send(bystander, "go").unwrap();
    assert_eq!(host.wait(bystander).await.unwrap().result.as_deref(), Some("fine"));
}

#[tokio::test]
async fn tasks_wait_when_the_host_has_no_room() {
    let world = World::new();
    let host = builder(&world, "'Plugin'").pool(2).slots(100).build().unwrap();
    let mut ids = Vec::new();
    for _ in 0..20 {
        ids.push(host.start(worker("sleep 2 result done").background()).await.unwrap());
    }
    for id in ids {
        assert_eq!(host.wait(id).await.unwrap().result.as_deref(), Some("done"));
    }
}

#[tokio::test]
async fn the_oldest_tasks_are_pruned_once_they_are_heard_of() {
    let world = World::new();
    let host = builder(&world, "'Plugin'").pool(8).build().unwrap();
    let unread = host.start(worker("print unread").background()).await.unwrap();
    let oldest =
        host.wait(host.start(worker("print oldest").background()).await.unwrap()).await.unwrap();
    let answer = TaskSpec::plugin(guest("answer").to_str().unwrap());
    for _ in 0..5_001 {
        host.wait(host.start(answer.clone()).await.unwrap()).await.unwrap();
    }
    assert_eq!(host.list().len(), 5_001);
    assert!(host.get(oldest.id).is_err() && !oldest.output_file.as_ref().unwrap().exists());
    assert_eq!(
        fs::read(host.get(unread).unwrap().output_file.as_ref().unwrap()).unwrap(),
        b"unread"
    );
}

#[tokio::test]
async fn a_native_executor_is_a_task_like_any_other() {
    let manifest = |name: &str| {
        bghost::policy::Manifest::parse(
            "test",
            &format!("name = '{name}'\nversion = '1'\ncapabilities.Read = 'to look'"),
        )
        .unwrap()
    };
    let native = async |task: bghost::TaskContext| {
        task.permit(&task.args()[0]).await?;
        task.emit("ready").await?;
        Ok(task.receive().await)
    };
    assert!(Host::builder().executor(manifest("shell"), native).build().is_err());
    let policy = Policy::parse("test", "permissions.allow = ['Read(./open)', 'Env']").unwrap();
    let host = Host::builder().policy(policy).executor(manifest("native"), native).build().unwrap();
    let start = async |request: &str| {
        host.start(TaskSpec::plugin("native").args([request]).background()).await.unwrap()
    };
    for request in ["Read(./closed)", "Env(HOME)"] {
        let record = host.wait(start(request).await).await.unwrap();
        assert_eq!(
            (record.cause, &*record.denials[0].request),
            (Some(bghost::Cause::Denied), request)
        );
    }
    let (answering, waiting) = (start("Read(./open)").await, start("Read(./open)").await);
    assert!(matches!(host.notifications().next().await.unwrap().news, bghost::News::Event { .. }));
    host.send(answering, "over").unwrap();
    assert_eq!(host.wait(answering).await.unwrap().result.as_deref(), Some("over"));
    assert_eq!(host.stop(waiting).await.unwrap().status, bghost::Status::Stopped);
}

#[tokio::test]
async fn a_plugin_can_import_an_embedders_interface_from_that_host_alone() {
    let world = World::new();
    world.wat("plugin.wasm", r#"(component
        (import "my:editor/clock" (instance $clock (export "ring" (func))))
        (core func $ring (canon lower (func $clock "ring")))
        (core module $code (import "" "ring" (func $ring)) (func (export "run") (result i32) (call $ring) (i32.const 0)))
        (core instance $code (instantiate $code (with "" (instance (export "ring" (func $ring))))))
        (func $run (result (result)) (canon lift (core func $code "run")))
        (instance $run (export "run" (func $run)))
        (export "wasi:cli/run@0.2.0" (instance $run)))"#);
    let builder = || {
        Host::builder()
            .policy(Policy::parse("test", "permissions.allow = ['Plugin']").unwrap())
            .workspace(world.path(""))
    };
    let extended = builder().interface("my:editor", |linker| {
        let ring = |store: bghost::wasmtime::StoreContextMut<'_, bghost::Guest>, ()| {
            Ok(store.data().task().set_partial_result("rung".into())?)
        };
        linker.instance("my:editor/clock")?.func_wrap("ring", ring)
    });
    let (extended, plain, spec) =
        (extended.build().unwrap(), builder().build().unwrap(), TaskSpec::plugin("plugin.wasm"));
    let id = extended.start(spec.clone()).await.unwrap();
    assert_eq!(extended.wait(id).await.unwrap().result.as_deref(), Some("rung"));
    assert!(
        plain
            .start(spec)
            .await
            .unwrap_err()
            .to_string()
            .contains("my:editor/clock, which bghost does not have")
    );
}
