//! The bounds on what a task says about itself.

use crate::{Error, Result};

/// The longest event, progress text or error message, in bytes.
pub(crate) const MAX_TEXT: usize = 4 << 10;
const MAX_RESULT: usize = 1 << 20;

pub(crate) fn check_result(text: String) -> Result<String> {
    if text.len() > MAX_RESULT {
        return Err(Error::Limit(
            "a result may be 1MiB long at most; print large output instead".into(),
        ));
    }
    Ok(text)
}

/// Shortens `text` to about `most` bytes, and shows that it did.
pub(crate) fn cut(text: &mut String, most: usize) {
    if text.len() > most {
        *text = format!("{}…", &text[..text.floor_char_boundary(most)]);
    }
}
