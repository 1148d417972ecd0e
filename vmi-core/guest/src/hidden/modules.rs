//! Modules that are missing from one of the places in which the kernel keeps them.

use std::collections::HashSet;

use uw_record::Escaped;

use super::{Concealment, HiddenObject, HiddenObjects};
use crate::{Budget, Kernel, ModuleState, ReadError};

pub(super) fn check(
    kernel: &Kernel,
    budget: &mut Budget,
    hidden: &mut HiddenObjects,
) -> Result<(), ReadError> {
    let Some(views) = kernel.module_views()? else { return Ok(()) };
    let all = views.all();
    let mut places = Vec::new();
    // A module has its folder only from late in its loading until early in its unloading.
    for (name, view, only_if_live) in [
        ("the list of modules", Some(views.list), false),
        ("/sys/module", views.folders, true),
        ("the tree of modules' addresses", views.tree, false),
    ] {
        match view {
            Some(Ok(found)) => places.push((name, HashSet::<u64>::from_iter(found), only_if_live)),
            Some(Err(error)) => hidden.note(name, Err(error)),
            None => {}
        }
    }
    for address in all {
        let module = match kernel.module(address, budget) {
            Err(error) if error != ReadError::OverBudget => {
                hidden.note("a module", Err(error));
                continue;
            }
            module => module?,
        };
        let is_live = module.state == ModuleState::Live;
        let expected = places.iter().filter(|(.., only_if_live)| is_live || !only_if_live);
        let missing = expected.filter(|(_, found, _)| !found.contains(&address));
        let reason = match missing.map(|(name, ..)| *name).collect::<Vec<_>>().join(" and ") {
            places if !places.is_empty() => format!("it is missing from {places}"),
            _ if module.state != ModuleState::Unformed => continue,
            _ => "it is marked as not loaded yet, so /proc/modules leaves it out".into(),
        };
        let (how, name) = (Concealment::UnlinkedModule, Escaped(&module.name).to_string());
        hidden.add(HiddenObject { how, pid: None, name, reason, address }, budget)?;
    }
    Ok(())
}
