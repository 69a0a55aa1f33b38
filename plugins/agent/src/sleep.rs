//! Refusing a model's habit of sleeping in the foreground. The agent and `bghost mcp` share this file.

const LONGEST_SECONDS: f64 = 10.0;

/// Why `script` must not run in the foreground, if it begins with a long `sleep`.
pub(crate) fn refusal(script: &str) -> Option<String> {
    let start = script.trim_start_matches(|c: char| c.is_whitespace() || "({".contains(c));
    let first = start.split([';', '&', '|', '\n', ')', '#']).next()?;
    let mut words = first.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    words.next().filter(|program| program.rsplit('/').next() == Some("sleep"))?;
    let seconds = |word: &str| {
        let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86_400.0)];
        let with_unit =
            units.iter().find_map(|(unit, size)| Some((word.strip_suffix(*unit)?, *size)));
        let (number, size) = with_unit.unwrap_or((word, 1.0));
        Some(number.parse::<f64>().ok()? * size)
    };
    (words.filter_map(seconds).sum::<f64>() > LONGEST_SECONDS).then(|| {
        format!(
            "a foreground command may not begin with a sleep of more than {LONGEST_SECONDS} s. To wait for a command, \
             use background mode (run_in_background), and you are told when it ends. To wait for a line or a \
             condition, use Monitor. To come back later, use CronCreate."
        )
    })
}

#[test]
fn only_a_long_leading_sleep_is_refused() {
    for script in
        ["sleep 11", " sleep 1m && ls", "/bin/sleep 6 6; ls", "(sleep '10.5')", "sleep infinity"]
    {
        assert!(refusal(script).is_some(), "{script}");
    }
    for script in ["sleep 10", "sleep 0.1m; echo 99", "make && sleep 99", "sleepy 99", "sleep", ""]
    {
        assert_eq!(refusal(script), None, "{script}");
    }
}
