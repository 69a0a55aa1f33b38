//! A host in this process that runs many tasks: for a session, `serve`, `mcp` and `batch`.

use bghost::{Host, HostBuilder, TaskId};
use tokio::runtime::Builder;

use crate::args::RuleArgs;
use crate::context::Context;
use crate::failure::Result;

/// The tasks that may run at once, where the machine has the descriptors and memory maps.
const POOL: usize = 10_240;

/// Guests get threads of their own, so that clients are answered however many of them spin. They
/// last as long as the process.
pub(crate) fn builder(context: &Context) -> Result<HostBuilder> {
    let guests = Builder::new_multi_thread().enable_all().thread_name("bghost-guest").build()?;
    let handle = Box::leak(Box::new(guests)).handle().clone();
    Ok(context.builder()?.pool(POOL).runtime(handle))
}

/// For callers who can only narrow `rules`, which are the user's.
pub(crate) fn under_rules(context: &Context, rules: RuleArgs) -> Result<HostBuilder> {
    Ok(builder(context)?.user_rules(rules.into_spec(context)?))
}

/// Stops a foreground task whose caller has gone.
pub(crate) struct StopOnDrop(Option<(Host, TaskId)>);

impl StopOnDrop {
    pub(crate) fn new(host: &Host, id: TaskId) -> Self {
        Self(Some((host.clone(), id)))
    }

    pub(crate) fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        if let Some((host, id)) = self.0.take()
            && host.get(id).is_ok_and(|record| !record.background)
        {
            tokio::spawn(async move { host.stop(id).await });
        }
    }
}
