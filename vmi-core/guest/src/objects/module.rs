//! `module`: the kernel's loaded modules, and the three places in which it keeps them.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::list;
use crate::bytes::until_nul;
use crate::layout::Modules;
use crate::{Budget, Kernel, ReadError, VirtAddr};

/// A distribution has fewer modules than this, and each is in the tree at most seven times.
const MAX_MODULES: usize = 1 << 14;
const MAX_NODES: usize = 8 * MAX_MODULES;
const NAME_LENGTH: usize = 56;
/// The letter of each bit, as in `/proc/sys/kernel/tainted`.
const TAINTS: &str = "PFSRMBUDAWCIOELKXTNJ";

/// How far a module has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModuleState {
    Live,
    Loading,
    Unloading,
    /// `/proc/modules` leaves these out. A module is so for a moment as it is loaded.
    Unformed,
}

/// One loaded module.
#[derive(Clone, Debug)]
pub struct Module {
    pub name: Vec<u8>,
    pub state: ModuleState,
    /// The parts of its memory, the code first.
    pub parts: Vec<Range<u64>>,
    /// `None` in a kernel that cannot unload modules.
    pub references: Option<i32>,
    /// The names of the modules that use it.
    pub users: Vec<Vec<u8>>,
    /// The letters of the taints that it has caused.
    pub taints: String,
}

/// The addresses of the modules in each place. A kernel may be built without the last two.
pub(crate) struct ModuleViews {
    pub list: Result<Vec<u64>, ReadError>,
    pub folders: Option<Result<Vec<u64>, ReadError>>,
    pub tree: Option<Result<Vec<u64>, ReadError>>,
}

impl ModuleViews {
    /// Those in any of the places, in the order of the list.
    pub fn all(&self) -> Vec<u64> {
        let views = [Some(&self.list), self.folders.as_ref(), self.tree.as_ref()];
        let mut seen = HashSet::new();
        let found = views.into_iter().flatten().flatten().flatten();
        found.copied().filter(|&address| seen.insert(address)).collect()
    }
}

impl Kernel {
    /// Every module that the kernel has in any place, newest first.
    pub fn modules(&self, budget: &mut Budget) -> Result<Vec<Module>, ReadError> {
        let Some(views) = self.module_views()? else { return Ok(Vec::new()) };
        views.list.as_ref().map_err(|error| *error)?;
        views.all().into_iter().map(|address| self.module(address, budget)).collect()
    }

    fn module_layout(&self) -> Result<&Modules, ReadError> {
        let known = self.layout.inspection.modules.as_ref();
        known.ok_or(ReadError::Unsupported("modules"))?.as_ref().map_err(|error| *error)
    }

    /// `None` for a kernel that takes no modules.
    pub(crate) fn module_views(&self) -> Result<Option<ModuleViews>, ReadError> {
        if self.layout.inspection.modules.is_none() {
            return Ok(None);
        }
        let (memory, known) = (&self.memory, self.module_layout()?);
        let folders = known.folders.map(|(at, kset)| {
            let head = memory.field(kset, 0)?.wrapping_add(at.list);
            let folders = list::entries(memory, head, at.link)?.into_iter();
            // What is built into the kernel has a folder too, and no module.
            folders.map(|it| memory.field(it, at.module)).filter(|it| *it != Ok(0)).collect()
        });
        let tree = known.tree.map(|(at, tree)| {
            let (mut waiting, mut modules) = (vec![memory.field(tree, at.root)?], BTreeSet::new());
            for _ in 0..2 * MAX_NODES {
                match waiting.pop() {
                    None => return Ok(modules.into_iter().collect()),
                    Some(0) => {}
                    Some(node) => {
                        modules.insert(memory.field(node.wrapping_sub(at.node), at.module)?);
                        waiting.extend(memory.fields(node, [at.left, at.right])?);
                    }
                }
            }
            Err(ReadError::Inconsistent(VirtAddr(tree)))
        });
        let list = list::entries(memory, known.list, known.at.link);
        Ok(Some(ModuleViews { list, folders, tree }))
    }

    pub(crate) fn module(&self, address: u64, budget: &mut Budget) -> Result<Module, ReadError> {
        let (memory, known) = (&self.memory, self.module_layout()?);
        let at = known.at;
        let mut name_of = |module: u64| {
            let mut name = [0; NAME_LENGTH];
            budget.spend(size_of::<Module>() + NAME_LENGTH)?;
            memory.read(module.wrapping_add(at.name), &mut name)?;
            Ok::<_, ReadError>(until_nul(&name).to_vec())
        };
        let part = |&part: &u64| {
            let [base, size] = memory.fields(address.wrapping_add(part), [at.base, at.size])?;
            Ok::<_, ReadError>(base..base.saturating_add(u64::from(size as u32)))
        };
        let [state, taints] = memory.fields(address, [at.state, at.taints])?;
        let letters = TAINTS.chars().enumerate().filter(|(bit, _)| taints >> bit & 1 != 0);
        let mut module = Module {
            name: name_of(address)?,
            state: match state as u32 {
                0 => ModuleState::Live,
                1 => ModuleState::Loading,
                2 => ModuleState::Unloading,
                _ => ModuleState::Unformed,
            },
            parts: known.parts.iter().map(part).collect::<Result<_, _>>()?,
            references: None,
            users: Vec::new(),
            taints: letters.map(|(_, letter)| letter).collect(),
        };
        if let Some(uses) = known.uses.filter(|_| module.state != ModuleState::Unformed) {
            // The kernel holds one reference itself.
            module.references =
                Some((memory.field(address, uses.references)? as i32).wrapping_sub(1));
            for entry in list::entries(memory, address.wrapping_add(uses.users), uses.link)? {
                module.users.push(name_of(memory.field(entry, uses.user)?)?);
            }
        }
        Ok(module)
    }
}
