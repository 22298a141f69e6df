//! From tokens to statements.
//!
//! ```text
//! program     := (statement? ";")*
//! statement   := "VM" word ("," word)*
//!              | word "." property "=" value
//!              | ("GRANT_PRIVILEGE" | "SET_BACKEND") "(" argument (("," | "|") argument)* ")"
//! argument    := word ("." word)?
//! ```
//!
//! No word is reserved: the paper itself writes `VM vm`.

use std::collections::HashSet;

use crate::report::{Report, shown};
use crate::spelling::{Vocabulary, nearest};
use crate::tokens::{self, Shape, Token};
use crate::{Errors, Located, MAX_VMS, Span};

pub type Word<'a> = Located<&'a str>;

#[derive(Default)]
pub struct Syntax<'a> {
    pub declarations: Vec<Word<'a>>,
    pub settings: Vec<Setting<'a>>,
    pub rules: Vec<Rule<'a>>,
    /// The words in text that could not be read, and that may have declared or set up a VM.
    unread: HashSet<&'a str>,
    ends_in_comment: bool,
}

impl Syntax<'_> {
    /// Whether something missing about `variable` may only follow from an error of syntax.
    pub fn is_in_doubt(&self, variable: &str) -> bool {
        self.ends_in_comment || self.unread.contains(variable)
    }
}

pub struct Setting<'a> {
    pub variable: Word<'a>,
    pub property: Word<'a>,
    /// None if it has been reported as malformed.
    pub value: Option<Word<'a>>,
}

pub struct Rule<'a> {
    pub verb: Verb,
    pub arguments: Vec<Argument<'a>>,
    pub span: Span,
}

#[derive(Clone, Copy)]
pub struct Argument<'a> {
    pub word: Word<'a>,
    pub selector: Option<Word<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Grant,
    Backend,
}

impl Verb {
    pub fn usage(self) -> &'static str {
        match self {
            Self::Grant => "write `GRANT_PRIVILEGE(sd, vm, KERN_MEM);`, with one right or several",
            Self::Backend => {
                "write `SET_BACKEND(sd, vm, STORAGE or NETWORK, MUST_COLOCATE or MAY_COLOCATE);`"
            }
        }
    }
}

const VERBS: Vocabulary<Verb> = Vocabulary {
    noun: "keyword",
    words: &[("GRANT_PRIVILEGE", Verb::Grant), ("SET_BACKEND", Verb::Backend)],
};
const STATEMENTS: &str = "a statement is `VM web;`, `web.image = \"web.cfg\";`, \
                          `GRANT_PRIVILEGE(...);` or `SET_BACKEND(...);`, and a comment \
                          starts with `//`";
const DECLARATION: &str = "write `VM web;` or `VM web, db;`, with letters, digits, `_` and `-`";
const SETTING: &str = "set a property as in `web.image = \"web.cfg\";`";

/// Fails only for a program with too many VMs. Other errors go to `report`.
pub fn read<'a>(report: &mut Report<'a>) -> Result<Syntax<'a>, Errors> {
    let text = report.source.text();
    let (next, last) = (tokens::token(text, 0), Span::default());
    let mut parser = Parser { text, next, last, syntax: Syntax::default(), report };
    while parser.next.shape != Shape::End && !parser.report.is_full() {
        parser.statement();
        if let Some(extra) = parser.syntax.declarations.get(MAX_VMS) {
            let text = format!("the program declares more than the limit of {MAX_VMS} VMs");
            let help = "split it into several programs";
            return Err(Errors(vec![parser.report.source.error(extra.span, text, help)]));
        }
    }
    if parser.next.text == "/*" {
        parser.syntax.ends_in_comment = true;
        parser.report.add(parser.next.span, "this comment is never closed", "end it with `*/`");
    }
    Ok(parser.syntax)
}

/// A method that returns None has reported why, and the rest of the statement is then skipped.
struct Parser<'a, 'r> {
    text: &'a str,
    next: Token<'a>,
    last: Span,
    syntax: Syntax<'a>,
    report: &'r mut Report<'a>,
}

impl<'a> Parser<'a, '_> {
    fn statement(&mut self) {
        if self.eat(';') {
            return;
        }
        let first = self.take();
        let is_word = first.shape == Shape::Word;
        let is_setting = is_word && self.next.shape == Shape::Mark('.');
        let is_rule = (is_word && !is_setting && !is_vm(first))
            && (self.next.shape == Shape::Mark('(') || VERBS.exact(first.text).is_some());
        let read = if is_setting {
            self.setting(word(first))
        } else if is_rule {
            self.rule(word(first))
        } else if is_vm(first) {
            self.declaration()
        } else {
            self.stranger(first)
        };
        if read.is_none() {
            self.recover(!is_rule);
        }
    }

    fn stranger(&mut self, first: Token<'a>) -> Option<()> {
        let found = shown(first.text);
        let declares = first.shape == Shape::Word
            && self.next.shape == Shape::Word
            && matches!(self.after(self.next).shape, Shape::Mark(';' | ','));
        if declares && nearest(first.text, ["VM"]).is_some() {
            self.report.add(first.span, format!("unknown keyword `{found}`"), "did you mean `VM`?");
            return self.declaration();
        }
        let help = match self.next.shape {
            _ if declares => "every VM, even a service domain, is declared with `VM`",
            Shape::Mark('=') => {
                "name the VM, as in `web.image = \"web.cfg\";`, and keep xl.cfg \
                 settings in that file"
            }
            _ => STATEMENTS,
        };
        self.report.add(first.span, format!("a statement cannot start with `{found}`"), help);
        self.syntax.unread.insert(first.text);
        None
    }

    fn declaration(&mut self) -> Option<()> {
        loop {
            let variable = self.word("a variable", DECLARATION)?;
            self.syntax.declarations.push(variable);
            if self.syntax.declarations.len() > MAX_VMS {
                return Some(());
            }
            if !self.eat(',') {
                let ended = self.end(DECLARATION);
                if ended.is_none() {
                    self.syntax.unread.insert(variable.value);
                }
                return ended;
            }
        }
    }

    fn setting(&mut self, variable: Word<'a>) -> Option<()> {
        self.take();
        let Some(property) = self.word("a property", SETTING) else {
            self.syntax.unread.insert(variable.value);
            return None;
        };
        let value = self.mark('=', SETTING).and_then(|()| self.value());
        let ended = value.and_then(|_| self.end("put the whole value in one pair of quotes"));
        self.syntax.settings.push(Setting { variable, property, value: ended.and(value) });
        ended
    }

    fn value(&mut self) -> Option<Word<'a>> {
        let Token { shape, text, span, starts_line } = self.next;
        let (problem, help) = match shape {
            Shape::Quoted => {
                self.take();
                return Some(Word { value: &text[1..text.len() - 1], span });
            }
            Shape::Unclosed => {
                ("this string is never closed", format!("end it with {} on this line", &text[..1]))
            }
            Shape::Typographic => (
                "this string has typographic quotes, as a word processor writes them",
                "retype them as straight quotes: \" or '".into(),
            ),
            _ => {
                let value = tokens::bare(&self.text[span.start..]);
                if value.is_empty() || (starts_line && self.at_statement()) {
                    return self.expected("a value", SETTING);
                }
                self.next.span.end = span.start + value.len();
                return Some(Word { value, span: self.take().span });
            }
        };
        self.report.add(span, problem, help);
        None
    }

    fn rule(&mut self, keyword: Word<'a>) -> Option<()> {
        let verb = VERBS.read(keyword, self.report).or_else(|| VERBS.guess(keyword.value))?;
        let usage = verb.usage();
        self.mark('(', usage)?;
        let mut arguments = Vec::new();
        loop {
            if matches!(self.next.shape, Shape::Quoted | Shape::Typographic) {
                return self.expected("a word", "a rule's arguments take no quotes: remove them");
            }
            let word = self.word("an argument", usage)?;
            let selector = match self.eat('.') {
                true => Some(self.word("a device", "name one as in `web.vif0` or `web.xvdb`")?),
                false => None,
            };
            arguments.push(Argument { word, selector });
            let among_rights = verb == Verb::Grant && arguments.len() > 2;
            if !(self.eat(',') || (among_rights && self.eat('|'))) {
                break;
            }
        }
        if !self.eat(')') {
            return self.expected("`,` or `)`", usage);
        }
        self.syntax.rules.push(Rule { verb, arguments, span: keyword.span.to(self.last) });
        self.end(usage)
    }

    fn end(&mut self, help: &str) -> Option<()> {
        if self.eat(';') {
            return Some(());
        }
        let is_continued = self.next.shape != Shape::End && !self.next.starts_line;
        if is_continued && !self.at_statement() {
            let is_mistyped = matches!(self.next.shape, Shape::Mark(',' | ':' | '；'));
            return self
                .expected("`;`", if is_mistyped { "end the statement with `;`" } else { help });
        }
        self.report.add(self.last.just_after(), "missing `;`", "end the statement with `;`");
        Some(())
    }

    fn recover(&mut self, may_concern_vms: bool) {
        while self.next.shape != Shape::End && !self.eat(';') {
            // Within a line, `VM` and a word are as likely to be prose.
            let is_anchor =
                self.next.starts_line || self.after(self.next).shape == Shape::Mark('.');
            if is_anchor && self.at_statement() {
                return;
            }
            let skipped = self.take();
            if may_concern_vms {
                self.syntax.unread.insert(skipped.text.trim_matches(tokens::is_quote));
            }
        }
    }

    fn at_statement(&self) -> bool {
        if self.next.shape != Shape::Word {
            return false;
        }
        let second = self.after(self.next);
        match second.shape {
            Shape::Mark('(') => true,
            Shape::Mark('.') => {
                let third = self.after(second);
                third.shape == Shape::Word && self.after(third).shape == Shape::Mark('=')
            }
            Shape::Word if !second.starts_line => {
                is_vm(self.next)
                    || (self.next.starts_line && self.after(second).shape == Shape::Mark(';'))
            }
            _ => false,
        }
    }

    fn word(&mut self, what: &str, help: &str) -> Option<Word<'a>> {
        let begins_another = (self.next.starts_line || is_vm(self.next)) && self.at_statement();
        if self.next.shape != Shape::Word || begins_another {
            return self.expected(what, help);
        }
        Some(word(self.take()))
    }

    fn mark(&mut self, mark: char, help: &str) -> Option<()> {
        if self.eat(mark) { Some(()) } else { self.expected(&format!("`{mark}`"), help) }
    }

    fn expected<T>(&mut self, what: &str, help: &str) -> Option<T> {
        if self.next.shape == Shape::End || (self.next.starts_line && self.at_statement()) {
            self.report.add(self.last.just_after(), format!("expected {what} here"), help);
        } else {
            let text = format!("expected {what}, but found `{}`", shown(self.next.text));
            self.report.add(self.next.span, text, help);
        }
        None
    }

    fn eat(&mut self, mark: char) -> bool {
        let is_next = self.next.shape == Shape::Mark(mark);
        if is_next {
            self.take();
        }
        is_next
    }

    fn take(&mut self) -> Token<'a> {
        let taken = self.next;
        (self.last, self.next) = (taken.span, self.after(taken));
        taken
    }

    fn after(&self, token: Token) -> Token<'a> {
        tokens::token(self.text, token.span.end)
    }
}

fn word(token: Token<'_>) -> Word<'_> {
    Word { value: token.text, span: token.span }
}

fn is_vm(token: Token) -> bool {
    token.text.eq_ignore_ascii_case("VM")
}
