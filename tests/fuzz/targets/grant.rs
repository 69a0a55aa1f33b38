//! A grant to ask, in a workspace that need not exist.

use bghost_policy::{Grant, Places, Policy, normalize};

pub(crate) fn under(policy: Policy) -> Grant {
    let (workspace, home) = ("/work".into(), Some("/home".into()));
    let (private, read_only) = Default::default();
    Grant::new(policy, Places { workspace, home, real_path: normalize, private, read_only }.into())
}
