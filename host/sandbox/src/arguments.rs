//! This process's arguments, as other processes see them.

/// Wipes this process's arguments after the first two from what `ps` shows, so that a script is in
/// no process's arguments, and `pgrep -f` in it does not find itself. Call it before any thread
/// is started and after the last use of `std::env::args`.
pub fn hide_arguments() {
    unsafe extern "C" {
        static program_invocation_name: *mut libc::c_char;
    }
    let lengths: Vec<usize> = std::env::args_os().map(|argument| argument.len() + 1).collect();
    let (shown, hidden) = lengths.split_at(lengths.len().min(2));
    // SAFETY: libc points this at the first argument, and the kernel lays all of them out one after
    // another in writable memory. The check catches a loader that has arranged them otherwise.
    unsafe {
        let (start, total) = (program_invocation_name.cast::<u8>(), lengths.iter().sum::<usize>());
        let expected: Vec<u8> = std::env::args_os()
            .flat_map(|argument| argument.into_encoded_bytes().into_iter().chain([0]))
            .collect();
        if (0..total).all(|at| start.add(at).read() == expected[at]) {
            start.add(shown.iter().sum()).write_bytes(0, hidden.iter().sum());
        }
    }
}
