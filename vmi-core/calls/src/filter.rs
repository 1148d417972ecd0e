//! Which calls to show: strace's `-e` expressions.

use regex_lite::RegexBuilder;
use uw_record::{Abi, Escaped, Invocation};

use crate::classes::CLASSES;
use crate::names::{self, SLOTS};

const ABIS: [Abi; 2] = [Abi::X86_64, Abi::I386];
const LONGEST_EXPRESSION: usize = 16 * 1024;
const LARGEST_PATTERN: usize = 64 * 1024;

/// What is wrong with an expression.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("there is no system call or class '{name}'; {advice}")]
    UnknownName { name: String, advice: String },
    #[error(
        "'{0}=' is not supported; choose calls with trace= or status=, as in -e trace=openat,%network"
    )]
    Qualifier(String),
    #[error(
        "there is no status '{0}'; use successful, failed, unfinished, unavailable or detached"
    )]
    Status(String),
    #[error("'/{pattern}' is not a regular expression: {reason}")]
    Pattern { pattern: String, reason: String },
    #[error("'/{0}' matches no system call; write ?/{0} if that is intended")]
    NoMatch(String),
    #[error("the expression names no call; write for example -e trace=openat,%network")]
    Empty,
    #[error("the expression is longer than {LONGEST_EXPRESSION} bytes; use classes such as %file")]
    TooLong,
}

/// A set of calls, of both ABIs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter([[bool; SLOTS]; 2]);

impl Filter {
    /// The set of every call.
    pub fn all() -> Self {
        Self([[true; SLOTS]; 2])
    }

    /// Parses expressions. As in strace the last one holds, and with none every call is shown.
    pub fn parse(expressions: &[impl AsRef<str>]) -> Result<Self, FilterError> {
        expressions.iter().try_fold(Self::all(), |_, text| Self::parse_one(text.as_ref()))
    }

    /// Whether a call of this number can be wanted. For i386's `socketcall` and `ipc`, that is when
    /// any call behind them is, and [`matches`](Self::matches) has the last word.
    pub fn contains(&self, abi: Abi, number: u32) -> bool {
        let slots = &self.0[abi as usize];
        slots[names::slot(number)] || slots[names::subcalls(abi, number)].contains(&true)
    }

    /// Whether the set has the call that is really being made.
    pub fn matches(&self, invocation: &Invocation) -> bool {
        self.0[invocation.abi as usize][names::resolve(invocation)]
    }

    fn parse_one(expression: &str) -> Result<Self, FilterError> {
        if expression.len() > LONGEST_EXPRESSION {
            return Err(FilterError::TooLong);
        }
        let list = match expression.split_once('=').map(|(key, list)| (key.trim(), list)) {
            Some(("trace" | "t", list)) => list,
            Some((key, _)) if !key.contains('/') => return Err(FilterError::Qualifier(shown(key))),
            _ => expression,
        };
        let (negated, terms) = split_negation(list);
        let mut terms = terms.split(',').map(str::trim).filter(|term| !term.is_empty()).peekable();
        terms.peek().ok_or(FilterError::Empty)?;
        let mut filter = Self([[false; SLOTS]; 2]);
        for term in terms {
            match filter.add(term.trim_start_matches('?')) {
                Err(FilterError::UnknownName { .. } | FilterError::NoMatch(_))
                    if term.starts_with('?') => {}
                result => result?,
            }
        }
        filter.0.as_flattened_mut().iter_mut().for_each(|wanted| *wanted ^= negated);
        Ok(filter)
    }

    fn add(&mut self, term: &str) -> Result<(), FilterError> {
        let (term, abis) = match term.rsplit_once('@') {
            Some((term, "64")) => (term, &ABIS[..1]),
            Some((term, "32")) => (term, &ABIS[1..]),
            _ => (term, &ABIS[..]),
        };
        let found = if term == "all" || term == "none" {
            self.select(abis, |_, _| term == "all");
            true
        } else if let Some(pattern) = term.strip_prefix('/') {
            let regex = RegexBuilder::new(pattern).size_limit(LARGEST_PATTERN).build();
            let regex = regex.map_err(|error| FilterError::Pattern {
                pattern: shown(pattern),
                reason: error.to_string(),
            })?;
            let found = self.select(abis, |_, name| name.is_some_and(|name| regex.is_match(name)));
            return if found { Ok(()) } else { Err(FilterError::NoMatch(shown(pattern))) };
        } else if let Ok(number) = term.parse::<u32>() {
            self.select(abis, |slot, _| slot == names::slot(number) && slot < SLOTS - 1)
        } else if self.select(abis, |_, name| name == Some(term)) {
            // `stat` and `statfs` are calls as well as classes, and the call is meant.
            !matches!(term, "signal" | "ipc") || self.add_class(abis, term)
        } else {
            self.add_class(abis, term.strip_prefix('%').unwrap_or(term))
        };
        if found {
            return Ok(());
        }
        Err(FilterError::UnknownName { name: shown(term), advice: advice(term) })
    }

    fn add_class(&mut self, abis: &[Abi], class: &str) -> bool {
        let class = if class == "net" { "network" } else { class };
        CLASSES.iter().find(|(name, _)| *name == class).is_some_and(|(_, members)| {
            let members: Vec<_> = members.split(' ').collect();
            self.select(abis, |_, name| name.is_some_and(|name| members.contains(&name)))
        })
    }

    /// Adds the slots that `wanted` picks, and says whether there were any.
    fn select(&mut self, abis: &[Abi], wanted: impl Fn(usize, Option<&str>) -> bool) -> bool {
        let mut found = false;
        for &abi in abis {
            for slot in (0..SLOTS).filter(|slot| wanted(*slot, names::entry(abi, *slot).name)) {
                self.0[abi as usize][slot] = true;
                found = true;
            }
        }
        found
    }
}

/// Whether a list begins with an odd number of `!`, and what follows them.
pub(crate) fn split_negation(list: &str) -> (bool, &str) {
    let terms = list.trim().trim_start_matches('!');
    ((list.trim().len() - terms.len()) % 2 == 1, terms)
}

/// A user's text, cut and escaped for a message.
pub(crate) fn shown(text: &str) -> String {
    Escaped(text.chars().take(80).collect::<String>().as_bytes()).to_string()
}

fn advice(term: &str) -> String {
    if term.starts_with('!') {
        return "one ! goes before the whole list, as in trace=!read,write".into();
    }
    let typed = term.chars().take(80).collect::<String>().to_lowercase();
    let classes = || CLASSES.iter().map(|(name, _)| format!("%{name}"));
    let calls =
        ABIS.iter().flat_map(|abi| (0..SLOTS).filter_map(|slot| names::entry(*abi, slot).name));
    let nearest = calls
        .map(String::from)
        .chain(classes())
        .map(|name| (strsim::osa_distance(&typed, &name), name))
        .min_by_key(|(distance, _)| *distance);
    match nearest {
        Some((..=2, name)) => format!("did you mean '{name}'?"),
        _ => format!("name a call, or one of {}", classes().collect::<Vec<_>>().join(" ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_with_its_fix() {
        for (expression, advice) in [
            ("trace=opnat", "did you mean 'openat'?"),
            ("READ", "did you mean 'read'?"),
            ("%files", "did you mean '%file'?"),
            ("everything", "or one of %file %desc"),
            ("read,!write", "before the whole list"),
            ("signal=none", "choose calls with trace="),
            ("/(", "not a regular expression"),
            ("/^zz", "write ?/^zz"),
            ("trace=", "names no call"),
            (&"read,".repeat(4000), "longer than"),
        ] {
            let error = Filter::parse(&[expression]).unwrap_err().to_string();
            assert!(error.contains(advice), "{error}");
        }
    }

    #[test]
    fn spaces_do_not_matter_and_the_last_expression_holds() {
        assert_eq!(
            Filter::parse(&["close", " trace = read, write,"]),
            Filter::parse(&["read,write"])
        );
        assert_eq!(Filter::parse(&[""; 0]), Ok(Filter::all()));
    }

    #[test]
    fn a_call_behind_socketcall_is_chosen_by_its_own_name() {
        let filter = Filter::parse(&["connect"]).unwrap();
        let socketcall = |which| Invocation {
            abi: Abi::I386,
            number: names::SOCKETCALL,
            args: [which, 0, 0, 0, 0, 0],
            ..Default::default()
        };
        assert!(filter.contains(Abi::I386, names::SOCKETCALL));
        assert!(filter.matches(&socketcall(3)) && !filter.matches(&socketcall(2)));
    }
}
