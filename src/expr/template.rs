//! Text with `${{ expression }}` in it.

use std::sync::Arc;

use super::compare::truth;
use super::evaluate::Evaluator;
use super::jinja::Operator;
use super::term::{Op, Term};
use super::value::{MAX_VALUE_BYTES, too_large};
use super::{Budget, Failure, Scope, Value};

pub(super) const OPEN: &str = "${{";

#[derive(Clone, Debug, Default)]
pub struct Template(pub Vec<Piece>);

#[derive(Clone, Debug)]
pub enum Piece {
    Text(String),
    Hole(Hole),
}

#[derive(Clone, Debug)]
pub struct Hole {
    source: String,
    term: Arc<Term>,
}

impl Template {
    pub fn is_in(text: &str) -> bool {
        text.contains(OPEN)
    }

    pub fn parse(mut text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some((before, after)) = text.split_once(OPEN) {
            let (source, rest) = split_hole(after)?;
            pieces.extend((!before.is_empty()).then(|| Piece::Text(before.into())));
            pieces.push(Piece::Hole(Hole { source: source.trim().into(), term: Arc::new(Term::parse(source)?) }));
            text = rest;
        }
        pieces.extend((!text.is_empty()).then(|| Piece::Text(text.into())));
        Ok(Self(pieces))
    }

    /// One whole expression gives its value, of any type. Anything else gives text.
    pub fn fill(&self, scope: &Scope, budget: &Budget) -> Result<Value, Failure> {
        let evaluator = Evaluator { scope, home: None, measured: None, budget };
        self.holes().try_for_each(|hole| evaluator.survey(&hole.term, false, &mut Vec::new()))?;
        if let [Piece::Hole(hole)] = &self.0[..] {
            return evaluator.value(&hole.term);
        }
        let mut text = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(plain) => text += plain,
                Piece::Hole(hole) => text += &evaluator.value(&hole.term)?.text()?,
            }
            if text.len() > MAX_VALUE_BYTES {
                return Err(too_large());
            }
        }
        budget.spend_bytes(text.len())?;
        Ok(text.into())
    }

    /// The text with what is known filled in, and the other expressions as they were written.
    pub fn preview(&self, scope: &Scope, budget: &Budget) -> String {
        let evaluator = Evaluator { scope, home: None, measured: None, budget };
        let show = |piece: &Piece| match piece {
            Piece::Text(plain) => plain.clone(),
            Piece::Hole(hole) => {
                let text = sketch(&hole.term, evaluator).map(|items| items.join(", "));
                text.filter(|text| text.len() <= 400).unwrap_or_else(|| format!("{OPEN} {} }}}}", hole.source))
            }
        };
        self.0.iter().map(show).collect()
    }

    pub fn uses(&self, name: &str) -> bool {
        self.holes().any(|hole| hole.term.uses(name))
    }

    /// Whether it asks about the machine's devices or their driver.
    pub fn uses_machine(&self) -> bool {
        self.holes().any(|hole| hole.term.uses_machine())
    }

    fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.0.iter().filter_map(|piece| if let Piece::Hole(hole) = piece { Some(hole) } else { None })
    }
}

/// A term's text, or its items', with a name such as `run.id` left as a template. It has none if it needs that value.
fn sketch(term: &Term, evaluator: Evaluator) -> Option<Vec<String>> {
    if let Ok(value) = evaluator.value(term) {
        return value.as_list().unwrap_or(std::slice::from_ref(&value)).iter().map(|item| item.text().ok()).collect();
    }
    let parts = || Some(term.args.iter().map(|arg| sketch(arg, evaluator)).collect::<Option<Vec<_>>>()?.concat());
    match &term.op {
        Op::List => parts(),
        Op::Operator(Operator::Add) if term.args.iter().any(|arg| matches!(arg.op, Op::List)) => parts(),
        Op::Concat => Some(vec![parts()?.concat()]),
        Op::Or if !truth(&evaluator.value(&term.args[0]).ok()?).ok()? => sketch(&term.args[1], evaluator),
        Op::Path(root) if term.args.iter().all(|key| matches!(key.op, Op::Field(_))) => {
            Some(vec![format!("{OPEN} {} }}}}", [vec![root.clone()], parts()?].concat().join("."))])
        }
        _ => None,
    }
}

/// Splits what follows `${{` into the expression and what follows its `}}`.
fn split_hole(text: &str) -> Result<(&str, &str), String> {
    let end =
        find_close(text).ok_or("this `${{` is never closed with `}}`; for the text itself, write `${{ '${{' }}`")?;
    Ok((&text[..end], &text[end + 2..]))
}

/// The first `}}` that is outside quotes and closes no map.
pub(super) fn find_close(text: &str) -> Option<usize> {
    let mut quotes = Quotes::default();
    let mut braces = 0_usize;
    for (place, c) in text.char_indices() {
        match c {
            _ if quotes.take(c) => {}
            '{' => braces += 1,
            '}' if braces == 0 && text[place..].starts_with("}}") => return Some(place),
            '}' => braces = braces.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// Turns each `${{ }}` of a check or condition into part of its expression. Filling it in as text
/// would let a value rewrite the check.
pub(super) fn inline(text: &str) -> Result<String, String> {
    let mut quotes = Quotes::default();
    let mut source = String::new();
    let mut literal_start = 0;
    let mut literal_has_hole = false;
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix(OPEN) {
            let hole;
            (hole, rest) = split_hole(after)?;
            if let Some(quote) = quotes.open {
                source += &format!("{quote} ~ ({hole}) ~ {quote}");
                literal_has_hole = true;
            } else if source.ends_with('.') {
                source.pop();
                source += &format!("[{hole}]");
            } else {
                source += &format!("({hole})");
            }
            continue;
        }
        if quotes.open.is_none() {
            literal_start = source.len();
        }
        quotes.take(c);
        source.push(c);
        if quotes.open.is_none() && std::mem::take(&mut literal_has_hole) {
            source.insert(literal_start, '(');
            source.push(')');
        }
        rest = &rest[c.len_utf8()..];
    }
    Ok(source)
}

/// Follows an expression's string literals.
#[derive(Default)]
struct Quotes {
    open: Option<char>,
    escaped: bool,
}

impl Quotes {
    /// Takes the next character, and says whether it is part of a literal.
    fn take(&mut self, c: char) -> bool {
        match self.open {
            None if c == '\'' || c == '"' => self.open = Some(c),
            None => return false,
            Some(_) if self.escaped => self.escaped = false,
            Some(quote) if c == quote => self.open = None,
            Some(_) => self.escaped = c == '\\',
        }
        true
    }
}
