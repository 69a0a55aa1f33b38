//! The black-box tests once more, as on a locked-down runner: without root, and under a seccomp
//! filter that refuses namespaces and `pidfd_getfd`, as Docker's does.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use xshell::{Shell, cmd};

const NOBODY: u32 = 65_534;

pub(crate) fn test(sh: &Shell, arguments: &[String]) -> Result<()> {
    let built = cmd!(sh, "cargo test --locked --no-run --message-format json").quiet().read()?;
    let is_suite = |text: &&str| text.contains("/deps/blackbox-");
    let suite = built
        .lines()
        .filter_map(|line| line.split("\"executable\":\"").nth(1)?.split('"').next())
        .find(is_suite)
        .context("finding the tests")?;

    // That user may be unable to enter the checkout, or the home folder with the toolchain in it.
    let copy = sh.create_temp_dir()?;
    let copy = copy.path();
    fs::set_permissions(copy, Permissions::from_mode(0o755))?;
    let toolchain = cmd!(sh, "rustc --print sysroot").quiet().read()?;
    for (from, to) in [
        (suite, "blackbox"),
        ("target/debug/bghost", "bghost"),
        ("target/guests", "target/guests"),
        ("plugins", "plugins"),
        ("docs", "docs"),
        ("tests/formats", "tests/formats"),
        (&format!("{toolchain}/bin"), "rust/bin"),
        (&format!("{toolchain}/lib"), "rust/lib"),
    ] {
        let to = copy.join(to);
        sh.create_dir(to.parent().context("a folder")?)?;
        cmd!(sh, "cp -R {from} {to}").quiet().run()?;
    }
    cmd!(sh, "chmod -R a+rX {copy}").quiet().run()?;

    let mut tests = Command::new(copy.join("blackbox"));
    // Those need tools that lie in the checkout, and no part of them is about privilege.
    tests
        .args(["--skip", "ecosystem::"])
        .args(arguments)
        .current_dir(copy)
        .env_clear()
        .env("BGHOST_TEST_COPY", copy)
        .env("BGHOST_TEST_BINARY", copy.join("bghost"));
    tests.env("PATH", format!("{}/rust/bin:{}", copy.display(), sh.var("PATH")?));
    if rustix::process::geteuid().is_root() {
        tests.uid(NOBODY).gid(NOBODY);
    }
    // A filter binds the thread that installs it, and what that thread starts.
    let status = std::thread::spawn(move || {
        refuse_namespaces()?;
        anyhow::Ok(tests.status()?)
    });
    ensure!(
        status.join().expect("it does not panic")?.success(),
        "the tests fail without privileges"
    );
    Ok(())
}

fn refuse_namespaces() -> Result<()> {
    let with_flag = |flag: i32| {
        let flag = flag as u64;
        SeccompRule::new(vec![SeccompCondition::new(
            0,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(flag),
            flag,
        )?])
    };
    let new_namespace = [libc::CLONE_NEWUSER, libc::CLONE_NEWNS]
        .map(with_flag)
        .into_iter()
        .collect::<Result<_, _>>()?;
    let always = [libc::SYS_unshare, libc::SYS_setns, libc::SYS_mount, libc::SYS_pidfd_getfd]
        .map(|call| (call, Vec::new()));
    let refused = always.into_iter().chain([(libc::SYS_clone, new_namespace)]).collect();
    for (calls, errno) in
        [(refused, libc::EPERM), (BTreeMap::from([(libc::SYS_clone3, Vec::new())]), libc::ENOSYS)]
    {
        let filter = SeccompFilter::new(
            calls,
            SeccompAction::Allow,
            SeccompAction::Errno(errno as u32),
            std::env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }
    Ok(())
}
