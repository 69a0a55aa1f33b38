//! The walk over tree-sitter's reading of a script.
//!
//! The grammar is made for editors, and forgives or misreads some of what bash does. So the walk
//! also checks the text of each token and of each gap between tokens.

use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use super::{Clarity, Command, Word, builtins, wrappers};

const MAX_DEPTH: usize = 64;
/// Scripts within scripts, as in `bash -c`.
const MAX_NESTED: usize = 4;
/// tree-sitter reports progress about every hundred steps. Error recovery can take very many.
const MAX_PROGRESS_REPORTS: usize = 10_000;

const UNKNOWN: &str = "it uses syntax that is not analysed";

pub(super) fn parts(script: &str) -> Vec<Command> {
    nested_parts(script, 0)
}

fn nested_parts(script: &str, nesting: usize) -> Vec<Command> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits the library");
    let mut reports = 0;
    let mut bound = |_: &ParseState| {
        reports += 1;
        if reports > MAX_PROGRESS_REPORTS {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let mut read = |at: usize, _| script.as_bytes().get(at..).unwrap_or_default();
    let tree = parser.parse_with_options(
        &mut read,
        None,
        Some(ParseOptions::new().progress_callback(&mut bound)),
    );
    let Some(tree) = tree.filter(|tree| !tree.root_node().has_error()) else {
        return vec![Command::unread(script, "it does not parse")];
    };
    let mut walk = Walk { script, nesting, depth: 0, parts: Vec::new(), doubt: None };
    // The grammar takes these for white space, and bash takes them for letters.
    if script.contains(|c: char| {
        (c.is_control() || c.is_whitespace() || c == '\u{feff}') && !" \t\n".contains(c)
    }) {
        walk.doubt("it holds a carriage return, a control character or unusual white space");
    }
    let root = tree.root_node();
    walk.gap(0, root.start_byte(), true);
    walk.statement(root);
    walk.gap(root.end_byte(), script.len(), true);
    walk.parts.extend(walk.doubt.map(|clarity| Command::new(script, clarity)));
    walk.parts
}

struct Walk<'a> {
    script: &'a str,
    nesting: usize,
    depth: usize,
    parts: Vec<Command>,
    doubt: Option<Clarity>,
}

impl<'a> Walk<'a> {
    fn text(&self, node: Node<'_>) -> &'a str {
        self.script.get(node.byte_range()).unwrap_or_default()
    }

    fn doubt(&mut self, reason: &'static str) {
        self.doubt.get_or_insert(Clarity::Opaque(reason));
    }

    /// Checks text that the grammar skipped.
    fn gap(&mut self, from: usize, to: usize, may_break: bool) {
        let gap = self.script.get(from..to).unwrap_or("?");
        // Without a space before it, an escaped line break joins two words.
        let rest = gap.replace(" \\\n", " ").replace("\t\\\n", " ");
        if rest.contains(|c| !(c == ' ' || c == '\t' || (c == '\n' && may_break))) {
            self.doubt(UNKNOWN);
        }
    }

    /// The children of `node`, with the gaps between them checked.
    fn children<'t>(&mut self, node: Node<'t>, may_break: bool) -> Vec<Node<'t>> {
        let children: Vec<_> = node.children(&mut node.walk()).collect();
        let mut at = node.start_byte();
        for child in &children {
            self.gap(at, child.start_byte(), may_break);
            at = child.end_byte();
        }
        self.gap(at, node.end_byte(), may_break);
        children
    }

    fn deeper(&mut self, visit: impl FnOnce(&mut Self)) {
        if self.depth >= MAX_DEPTH {
            self.doubt = Some(Clarity::Unread("it nests too deeply"));
            return;
        }
        self.depth += 1;
        visit(self);
        self.depth -= 1;
    }

    fn statement(&mut self, node: Node<'_>) {
        self.deeper(|walk| match node.kind() {
            "command" | "declaration_command" | "unset_command" => walk.command(node),
            "test_command" => walk.test(node),
            "variable_assignment" => walk.bare_assignment(node),
            "file_redirect" | "herestring_redirect" => walk.redirect(node),
            "heredoc_redirect" => walk.heredoc(node),
            "comment" => walk.comment(node),
            "list" => walk.list(node),
            "redirected_statement" | "variable_assignments" => {
                walk.children(node, false).into_iter().for_each(|child| walk.statement(child));
            }
            "program"
            | "pipeline"
            | "subshell"
            | "compound_statement"
            | "negated_command"
            | "if_statement"
            | "elif_clause"
            | "else_clause"
            | "while_statement"
            | "do_group"
            | "for_statement"
            | "case_statement"
            | "case_item"
            | "function_definition" => walk.compound(node),
            _ => walk.unknown(node),
        });
    }

    /// `a && b && c` nests to the left, and a long chain is not deep.
    fn list(&mut self, mut node: Node<'_>) {
        let mut later = Vec::new();
        while node.kind() == "list" {
            let children = self.children(node, true);
            later.extend(children[1..].iter().rev().filter(|child| child.is_named()));
            node = children[0];
        }
        [node].into_iter().chain(later.into_iter().rev()).for_each(|child| self.statement(child));
    }

    fn compound(&mut self, node: Node<'_>) {
        for child in self.children(node, true) {
            match child.kind() {
                "variable_name" if builtins::is_private(self.text(child)) => {}
                "word"
                | "number"
                | "string"
                | "raw_string"
                | "concatenation"
                | "simple_expansion"
                | "expansion"
                | "command_substitution"
                | "extglob_pattern" => _ = self.word(child),
                "((" => self.doubt("it holds arithmetic, which can run commands"),
                _ if child.is_named() => self.statement(child),
                // A keyword that runs into the next word is no keyword to bash.
                token
                    if token.ends_with(|c: char| c.is_alphabetic() || "{}!".contains(c))
                        && !self.is_boundary(child.end_byte()) =>
                {
                    self.doubt(UNKNOWN)
                }
                _ => {}
            }
        }
    }

    fn is_boundary(&self, at: usize) -> bool {
        self.script.as_bytes().get(at).is_none_or(|byte| b" \t\n;&|()<>".contains(byte))
    }

    /// It is not allowed, and restricting rules still see the commands inside it.
    fn unknown(&mut self, node: Node<'_>) {
        self.doubt(if node.kind().contains("arith") {
            "it holds arithmetic, which can run commands"
        } else {
            UNKNOWN
        });
        for child in node.named_children(&mut node.walk()) {
            self.statement(child);
        }
    }

    fn comment(&mut self, node: Node<'_>) {
        let before = &self.script[..node.start_byte()];
        let starts_word =
            before.strip_suffix([' ', '\t', '\n']).is_some_and(|rest| !rest.ends_with('\\'));
        // A backquote ends its substitution even inside a comment.
        if !(before.is_empty() || starts_word) || self.text(node).ends_with('\\') {
            self.doubt(UNKNOWN);
        }
    }

    fn command(&mut self, node: Node<'_>) {
        let (mut assignments, mut words, mut end) = (Vec::new(), Vec::new(), None);
        for child in self.children(node, false) {
            // Two words with nothing between them are one to bash.
            if end.replace(child.end_byte()) == Some(child.start_byte())
                && !self.is_boundary(child.start_byte())
            {
                self.doubt(UNKNOWN);
            }
            match child.kind() {
                "variable_assignment" if words.is_empty() => {
                    assignments.push(self.assignment(child))
                }
                "variable_assignment" => words.push(self.assignment(child)),
                "file_redirect" | "herestring_redirect" => self.redirect(child),
                _ => words.push(self.word(child)),
            }
        }
        if !self.is_boundary(node.end_byte()) && !self.script[node.end_byte()..].starts_with('`') {
            self.doubt(UNKNOWN);
        }
        self.add(node, &assignments, &words);
    }

    fn add(&mut self, node: Node<'_>, assignments: &[Word], words: &[Word]) {
        let inner = wrappers::innermost(words);
        let mut forms = wrappers::forms(assignments, words);
        if builtins::hides_commands(inner)
            || inner.first().is_some_and(|name| name.value.contains('='))
        {
            self.doubt("it builds a command while it runs");
        } else if inner.len() > 1
            && wrappers::is_transparent(&inner[0])
            && inner[0].value != "command"
        {
            self.doubt("it wraps a command with options that are not analysed");
        }
        if let Some(script) = builtins::nested_script(inner) {
            let parts = match self.nesting < MAX_NESTED {
                true => nested_parts(&script, self.nesting + 1),
                false => vec![Command::unread("", "it nests too deeply")],
            };
            for part in parts {
                match part.clarity {
                    Clarity::Plain(nested) => forms.suspected.extend(nested.suspected),
                    Clarity::Unread(_) => self.doubt = Some(part.clarity),
                    Clarity::Opaque(_) => {}
                }
            }
        }
        self.parts.push(Command::new(self.text(node), Clarity::Plain(forms)));
    }

    /// `[ … ]` is a command like any other. `[[ … ]]` evaluates some operands as arithmetic.
    fn test(&mut self, node: Node<'_>) {
        let (mut pending, mut words) = (vec![node], Vec::new());
        while let Some(node) = pending.pop() {
            match node.kind() {
                "test_command" | "unary_expression" | "binary_expression" => {
                    pending.extend(self.children(node, false).into_iter().rev());
                }
                _ if !self.is_boundary(node.end_byte()) => self.unknown(node),
                _ => words.push(self.word(node)),
            }
        }
        self.add(node, &[], &words);
    }

    fn assignment(&mut self, node: Node<'_>) -> Word {
        let mut word = Word { raw: self.text(node).to_owned(), ..Word::default() };
        let (mut at, children) = (node.start_byte(), self.children(node, false));
        for (place, child) in children.into_iter().enumerate() {
            if std::mem::replace(&mut at, child.end_byte()) != child.start_byte() {
                self.doubt(UNKNOWN);
            }
            let text = self.text(child);
            match place {
                0 if !builtins::is_variable(text)
                    || builtins::is_evaluated(text)
                    || text.starts_with(char::is_numeric) =>
                {
                    self.unknown(child)
                }
                0 | 1 => word.value.push_str(text),
                _ => self.extend(child, &mut word),
            }
        }
        Word { splits: false, ..word }
    }

    /// Setting `PATH` changes what every later command is, so it needs a rule like a command.
    fn bare_assignment(&mut self, node: Node<'_>) {
        let word = self.assignment(node);
        if !self.is_boundary(node.end_byte()) {
            self.doubt(UNKNOWN);
        }
        if !builtins::is_private(word.value.split(['=', '+']).next().unwrap_or_default())
            && !wrappers::is_harmless(&word)
        {
            self.add(node, &[word], &[]);
        }
    }

    fn redirect(&mut self, node: Node<'_>) {
        let children = self.children(node, false);
        let targets =
            children.iter().filter(|child| child.is_named() && child.kind() != "file_descriptor");
        let targets: Vec<Word> = targets.map(|target| self.word(*target)).collect();
        let operator = children.iter().find(|child| !child.is_named()).map_or("", Node::kind);
        // The grammar takes the words after a redirection for further targets; bash runs them.
        // And bash expands the target of `>&` twice.
        let expanded_twice = operator.ends_with('&')
            && targets.iter().any(|word| word.varies || !builtins::is_variable(&word.value));
        let descriptor = children
            .iter()
            .find(|child| child.kind() == "file_descriptor")
            .map_or("", |child| self.text(*child));
        if targets.len() != usize::from(!operator.ends_with('-'))
            || expanded_twice
            || !descriptor.chars().all(|c| c.is_ascii_digit())
            || !self.is_boundary(node.end_byte())
        {
            self.doubt(UNKNOWN);
        }
    }

    /// Only the plain form: the delimiter ends its line, and the body expands nothing but variables.
    fn heredoc(&mut self, node: Node<'_>) {
        let text = self.text(node);
        let (head, body) = text.split_once('\n').unwrap_or_default();
        let marker = head.strip_prefix("<<").unwrap_or("?").trim_start_matches(' ');
        let unquoted =
            ['\'', '"'].iter().find_map(|quote| marker.strip_prefix(*quote)?.strip_suffix(*quote));
        let delimiter = unquoted.unwrap_or(marker);
        let ends_here = body.split('\n').position(|line| line == delimiter)
            == Some(body.split('\n').count() - 1);
        let expands = unquoted.is_none()
            && ["`", "$(", "${", "$[", "\\"].iter().any(|sign| body.contains(sign));
        let in_substitution = std::iter::successors(node.parent(), Node::parent)
            .any(|above| above.kind().ends_with("substitution"));
        if !builtins::is_variable(delimiter)
            || !ends_here
            || expands
            || !matches!(self.script.as_bytes().get(node.end_byte()), None | Some(b'\n'))
            // There bash also ends the body at a line that begins with the delimiter and holds `)`.
            || (in_substitution && body.split('\n').rev().skip(1).any(|line| line.starts_with(delimiter)))
        {
            self.unknown(node);
        }
    }

    fn word(&mut self, node: Node<'_>) -> Word {
        let mut word = Word { raw: self.text(node).to_owned(), ..Word::default() };
        self.extend(node, &mut word);
        // `{NAME}>file` sets a variable.
        if word.raw.starts_with('{') && self.script[node.end_byte()..].starts_with(['<', '>']) {
            self.doubt(UNKNOWN);
        }
        word
    }

    fn extend(&mut self, node: Node<'_>, word: &mut Word) {
        let text = self.text(node);
        self.deeper(|walk| match node.kind() {
            "command_name" | "concatenation" => {
                let mut at = node.start_byte();
                for child in node.children(&mut node.walk()) {
                    if std::mem::replace(&mut at, child.end_byte()) != child.start_byte() {
                        walk.doubt(UNKNOWN);
                    }
                    walk.extend(child, word);
                }
            }
            "raw_string" => word.value.push_str(text.trim_matches('\'')),
            "string" => walk.quoted(node, word),
            "simple_expansion" | "expansion" | "command_substitution" | "process_substitution" => {
                walk.expansion(node, word);
                word.splits = true;
            }
            "word" | "number" | "variable_name" | "test_operator" | "extglob_pattern"
                if node.child_count() == 0 =>
            {
                walk.unquoted(text, word)
            }
            _ if !node.is_named() => walk.unquoted(text, word),
            _ => {
                word.value.push_str(text);
                word.varies = true;
                walk.unknown(node);
            }
        });
    }

    fn unquoted(&mut self, text: &str, word: &mut Word) {
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            match c {
                '\\' => match chars.next() {
                    Some('\n') | None => self.doubt(UNKNOWN),
                    Some(escaped) => word.value.push(escaped),
                },
                _ if " \t\n;&|()<>`$'\"".contains(c) || (c == '#' && word.value.is_empty()) => {
                    self.doubt(UNKNOWN)
                }
                _ => {
                    let is_pattern =
                        "*?[{~".contains(c) && !matches!(&*word.raw, "[" | "[[" | "{}");
                    word.varies |= is_pattern;
                    word.splits |= is_pattern;
                    word.value.push(c);
                }
            }
        }
    }

    fn quoted(&mut self, node: Node<'_>, word: &mut Word) {
        let mut at = node.start_byte() + 1;
        for child in
            node.named_children(&mut node.walk()).filter(|child| child.kind() != "string_content")
        {
            // The grammar counts the space before an expansion as part of it.
            let start = child.end_byte() - self.text(child).trim_start().len();
            self.quoted_text(self.script.get(at..start).unwrap_or("\""), word);
            self.expansion(child, word);
            word.splits |= self.text(child).contains('@');
            at = child.end_byte();
        }
        self.quoted_text(self.script.get(at..node.end_byte() - 1).unwrap_or("\""), word);
        if !self.text(node).starts_with('"') {
            self.doubt(UNKNOWN);
        }
    }

    fn quoted_text(&mut self, text: &str, word: &mut Word) {
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            match (c, chars.peek()) {
                ('\\', Some('$' | '`' | '"' | '\\')) => word.value.extend(chars.next()),
                ('$', None | Some(' ')) if !self.script.contains("$$") => word.value.push(c),
                ('\\', Some('\n') | None) | ('`' | '"' | '$', _) => self.doubt(UNKNOWN),
                _ => word.value.push(c),
            }
        }
    }

    fn expansion(&mut self, node: Node<'_>, word: &mut Word) {
        let text = self.text(node).trim_start();
        word.value.push_str(text);
        word.varies = true;
        let is_parameter = |name: &str| {
            builtins::is_variable(name) || (name.len() == 1 && "?$!#@*".contains(name))
        };
        let understood = match node.kind() {
            "simple_expansion" => text.strip_prefix('$').is_some_and(is_parameter),
            "expansion" => text
                .strip_prefix("${")
                .and_then(|rest| rest.strip_suffix('}'))
                .is_some_and(|inside| {
                    // A name, or a name with a plain default or a plain pattern to take off.
                    let (name, rest) =
                        inside.split_at(inside.find([':', '-', '%', '#']).unwrap_or(inside.len()));
                    let operand = [":-", ":+", "-", "%", "#"]
                        .iter()
                        .find_map(|operator| rest.strip_prefix(operator));
                    let is_plain = |operand: &str| {
                        operand.chars().all(|c| c.is_ascii_alphanumeric() || "_-./*%#".contains(c))
                    };
                    builtins::is_variable(name)
                        && (rest.is_empty() || operand.is_some_and(is_plain))
                }),
            "command_substitution" | "process_substitution" => {
                let inside = text.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
                // Between backquotes, bash looks for the end before it reads any quote or comment.
                let is_plain = match inside {
                    Some(inside) => !inside.contains(['`', '\\', '"', '#', '<']),
                    None => text
                        .get(1..)
                        .is_some_and(|rest| rest.starts_with('(') && !rest.starts_with("((")),
                };
                if is_plain {
                    let children = self.children(node, true);
                    return children
                        .into_iter()
                        .filter(Node::is_named)
                        .for_each(|child| self.statement(child));
                }
                false
            }
            _ => false,
        };
        if !understood {
            self.unknown(node);
        }
    }
}
