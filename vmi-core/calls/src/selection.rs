//! Which of the calls that have been seen are shown: strace's `-e status=` and `-P`.

use uw_record::{Call, Item, Phase};

use crate::errors::error_of;
use crate::filter::{FilterError, shown, split_negation};
use crate::signature::Returns;
use crate::{decode, names};

const STATUSES: [&str; 5] = ["successful", "failed", "unfinished", "unavailable", "detached"];
const SUCCESSFUL: u8 = 1;
const FAILED: u8 = 1 << 1;
const UNFINISHED: u8 = 1 << 2;
const ANY: u8 = (1 << STATUSES.len()) - 1;
/// From outside, a result that never came cannot be told from one that was missed.
const NO_RESULT: u8 = ANY & !(SUCCESSFUL | FAILED);

/// The results and the paths that a call must have to be shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallSelection {
    statuses: u8,
    paths: Vec<Vec<u8>>,
}

impl CallSelection {
    /// Takes the `status=` expressions out of `expressions`. As in strace the last one holds.
    /// With no `paths`, a call needs none.
    pub fn new(expressions: &mut Vec<String>, paths: Vec<Vec<u8>>) -> Result<Self, FilterError> {
        let mut statuses = ANY;
        for expression in std::mem::take(expressions) {
            match expression.split_once('=') {
                Some((key, list)) if key.trim() == "status" => statuses = parse_statuses(list)?,
                _ => expressions.push(expression),
            }
        }
        Ok(Self { statuses, paths })
    }

    /// Whether the files behind a call's descriptors have to be fetched for [`Self::matches`].
    pub fn needs_descriptors(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Whether the call is shown.
    pub fn matches(&self, call: &Call) -> bool {
        (self.statuses == ANY || self.statuses & status(call) != 0)
            && (self.paths.is_empty() || self.has_a_path(call))
    }

    fn has_a_path(&self, call: &Call) -> bool {
        let is_wanted = |path: &[u8]| self.paths.iter().any(|wanted| wanted == path);
        let by_descriptor = call.data.of(Phase::Entry).any(|item| match item {
            Item::Descriptor { fd: 0.., file } => {
                is_wanted(file.path.strip_suffix(b" (deleted)").unwrap_or(file.path))
            }
            _ => false,
        });
        let by_name = |&address: &u64| {
            let bytes = call.data.memory(Phase::Entry, address).unwrap_or_default();
            bytes.iter().position(|&byte| byte == 0).is_some_and(|end| is_wanted(&bytes[..end]))
        };
        by_descriptor || decode::path_arguments(call).iter().any(by_name)
    }
}

fn parse_statuses(list: &str) -> Result<u8, FilterError> {
    let (is_negated, terms) = split_negation(list);
    let mut statuses = 0;
    for term in terms.split(',').map(str::trim) {
        statuses |= match STATUSES.iter().position(|name| name.eq_ignore_ascii_case(term)) {
            Some(bit) => 1 << bit,
            None if term == "all" => ANY,
            None if term == "none" => 0,
            None => return Err(FilterError::Status(shown(term))),
        };
    }
    Ok(if is_negated { ANY & !statuses } else { statuses })
}

fn status(call: &Call) -> u8 {
    let invocation = &call.invocation;
    let returns = names::entry(invocation.abi, names::resolve(invocation)).signature.returns;
    match invocation.ret.map(error_of) {
        Some(None) => SUCCESSFUL,
        Some(Some(_)) => FAILED,
        None if matches!(returns, Returns::Never) => UNFINISHED,
        None => NO_RESULT,
    }
}

#[cfg(test)]
mod tests {
    use uw_record::Invocation;

    use super::*;

    #[test]
    fn each_status_chooses_its_calls_and_other_expressions_are_left() {
        let calls =
            [(0, Some(1)), (0, Some(-2)), (231, None), (0, None)].map(|(number, ret)| Call {
                invocation: Invocation { number, ret, ..Default::default() },
                ..Default::default()
            });
        for (list, expected) in [
            ("successful", [true, false, false, false]),
            ("failed, unfinished", [false, true, true, true]),
            ("unavailable", [false, false, false, true]),
            ("!successful", [false, true, true, true]),
            ("none", [false; 4]),
        ] {
            let mut expressions =
                vec!["status=all".into(), "read".into(), format!("status={list}")];
            let selection = CallSelection::new(&mut expressions, Vec::new()).unwrap();
            assert_eq!(calls.each_ref().map(|call| selection.matches(call)), expected, "{list}");
            assert_eq!(expressions, ["read"]);
        }
        assert!(CallSelection::new(&mut vec!["status=fine".into()], Vec::new()).is_err());
    }
}
