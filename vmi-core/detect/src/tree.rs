//! The tree of processes, and the subjects of each.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use uw_record::{Comm, Process, ProcessKey};

use crate::Scope;
use crate::model::WindowSpec;
use crate::subject::Subject;

/// An operation counts for this many ancestors at most.
const MAX_ANCESTORS: usize = 12;
/// Past this many processes, the idler half is taken to have ended unseen.
const MAX_PROCESSES: usize = 32_768;

/// How a verdict names a process.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ProcessLabel {
    pub process: ProcessKey,
    pub pid: u32,
    pub comm: Comm,
}

/// One process, with its own subject and that of its family.
#[derive(Default)]
pub(crate) struct ProcessNode {
    pub label: ProcessLabel,
    pub session_leader: bool,
    /// The widest scope in which it has been blamed.
    pub blamed: Option<Scope>,
    /// Whether the operator allows what it was blamed for.
    pub allowed: bool,
    /// Whether its parent has been told that some of its calls were missed.
    pub gap_shared: bool,
    pub own: Option<Box<Subject>>,
    pub family: Option<Box<Subject>>,
    /// Whether its parent had been blamed before it was born.
    pub born_after_blame: bool,
    uid: u32,
    parent: Option<ProcessKey>,
    children: u32,
    ended: bool,
    last_active: u64,
}

impl ProcessNode {
    /// Forgets that the process was allowed, with its blame and evidence, so that it is judged
    /// afresh.
    fn revoke(&mut self) {
        if std::mem::take(&mut self.allowed) {
            (self.blamed, self.own, self.family) = (None, None, None);
        }
    }

    /// The subject of this scope, which is created when it is first needed.
    #[inline]
    pub fn subject_or_new(
        &mut self,
        scope: Scope,
        spec: &WindowSpec,
    ) -> (&ProcessLabel, &mut Subject) {
        if self.subject(scope).is_none() {
            self.create_subject(scope, spec);
        }
        let subject = if scope == Scope::Process { &mut self.own } else { &mut self.family };
        (&self.label, subject.as_mut().expect("it has just begun"))
    }

    #[cold]
    fn create_subject(&mut self, scope: Scope, spec: &WindowSpec) {
        let mut subject = Box::new(Subject::new(spec));
        // Up to now the parent was the whole family.
        if let (Scope::Family, Some(own)) = (scope, &self.own) {
            subject.history = own.history.clone();
        }
        *self.subject(scope) = Some(subject);
    }

    /// The slot of its own subject or its family's.
    #[inline]
    pub fn subject(&mut self, scope: Scope) -> &mut Option<Box<Subject>> {
        if scope == Scope::Process { &mut self.own } else { &mut self.family }
    }
}

/// The live processes, and the ended ones that still have descendants.
#[derive(Default)]
pub(crate) struct ProcessTree {
    nodes: IndexMap<ProcessKey, ProcessNode, FxBuildHasher>,
    /// The index of the last node that was active, unless another has taken it.
    last: usize,
    clock: u64,
    /// Rises whenever a node comes or goes, or its parent or its blame may have changed.
    pub revision: u64,
}

impl ProcessTree {
    /// How many processes it holds.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The node of a process.
    pub fn get(&self, key: ProcessKey) -> Option<&ProcessNode> {
        self.nodes.get(&key)
    }

    /// The node of a process, for changing.
    pub fn get_mut(&mut self, key: ProcessKey) -> Option<&mut ProcessNode> {
        self.nodes.get_mut(&key)
    }

    /// The node at an index, which is quicker than a key and holds until the revision changes.
    #[inline]
    pub fn at_index(&mut self, index: usize) -> &mut ProcessNode {
        &mut self.nodes[index]
    }

    /// The slot of a subject, which is empty until it has done something.
    pub fn subject(&mut self, key: ProcessKey, scope: Scope) -> Option<&mut Option<Box<Subject>>> {
        self.get_mut(key).map(|node| node.subject(scope))
    }

    /// Every subject, with its process and scope.
    pub fn subjects(&self) -> impl Iterator<Item = (&ProcessLabel, Scope, &Subject)> {
        self.nodes.values().flat_map(|node| {
            [(Scope::Process, &node.own), (Scope::Family, &node.family)]
                .into_iter()
                .filter_map(|(scope, subject)| Some((&node.label, scope, subject.as_deref()?)))
        })
    }

    /// Every subject, for changing.
    pub fn subjects_mut(&mut self) -> impl Iterator<Item = &mut Box<Subject>> {
        self.nodes.values_mut().flat_map(|node| node.own.iter_mut().chain(&mut node.family))
    }

    /// The node for a process that has just done something, known before or not.
    pub fn active(&mut self, key: ProcessKey) -> &mut ProcessNode {
        if self.nodes.len() >= MAX_PROCESSES {
            self.evict_idle();
        }
        self.clock += 1;
        if self.nodes.get_index(self.last).is_none_or(|(last, _)| *last != key) {
            let entry = self.nodes.entry(key);
            self.last = entry.index();
            entry.or_insert_with(|| {
                self.revision += 1;
                ProcessNode::default()
            });
        }
        let node = &mut self.nodes[self.last];
        (node.label.process, node.last_active) = (key, self.clock);
        node
    }

    /// Has every allowed process judged afresh.
    pub fn clear_allowed(&mut self) {
        self.revision += 1;
        self.nodes.values_mut().for_each(ProcessNode::revoke);
    }

    /// Adds a process, or updates one that is known.
    pub fn add(&mut self, process: &Process) {
        self.revision += 1;
        let node = self.active(process.key);
        // It may be another program now.
        node.revoke();
        node.label = ProcessLabel { process: process.key, pid: process.pid, comm: process.comm };
        (node.session_leader, node.uid) = (process.session_leader, process.uid);
        // Only a process with no relatives yet is given a parent, so no stream can make a cycle.
        let unrelated = node.parent.is_none() && node.children == 0;
        let parent = process.parent.filter(|parent| unrelated && *parent != process.key);
        if let Some(ancestor) = parent.and_then(|parent| self.nodes.get_mut(&parent)) {
            ancestor.children += 1;
            let blamed = ancestor.blamed.is_some();
            if let Some(node) = self.get_mut(process.key) {
                (node.parent, node.born_after_blame) = (parent, blamed);
            }
        }
        if let Some(parent) = parent {
            self.bypass_ended_parent(parent);
        }
    }

    /// Removes the parent of `key` if it has ended and has no other child. Otherwise a chain in
    /// which each process starts the next and ends would grow without bound.
    fn bypass_ended_parent(&mut self, key: ProcessKey) {
        let Some(parent) = self.get(key).and_then(|node| node.parent) else { return };
        let Some(ancestor) = self.get(parent) else { return };
        if ancestor.ended && ancestor.children == 1 && ancestor.blamed.is_none() {
            let grandparent = self.nodes.swap_remove(&parent).and_then(|ancestor| ancestor.parent);
            self.nodes.entry(key).and_modify(|node| node.parent = grandparent);
        }
    }

    /// Marks a process as ended. It stays for as long as its family goes on.
    pub fn end(&mut self, mut key: ProcessKey) {
        self.revision += 1;
        let Some(node) = self.get_mut(key) else { return };
        (node.ended, node.own) = (true, None);
        while self.get(key).is_some_and(|node| node.ended && node.children == 0) {
            let Some(parent) = self.nodes.swap_remove(&key).and_then(|it| it.parent) else { break };
            self.nodes.entry(parent).and_modify(|ancestor| ancestor.children -= 1);
            key = parent;
        }
    }

    /// Removes the half of the processes that has been idle longest, and live parents last.
    fn evict_idle(&mut self) {
        self.revision += 1;
        let idleness = |(key, node): (&ProcessKey, &ProcessNode)| {
            (node.children > 0 && !node.ended, node.last_active, *key)
        };
        let mut order: Vec<_> = self.nodes.iter().map(idleness).collect();
        order.sort_unstable();
        for (.., key) in &order[..order.len() / 2] {
            self.nodes.swap_remove(key);
        }
        let parents: Vec<_> = self.nodes.iter().map(|(key, m)| (*key, m.parent)).collect();
        self.nodes.values_mut().for_each(|node| node.children = 0);
        for (key, parent) in parents {
            match parent.and_then(|parent| self.nodes.get_mut(&parent)) {
                Some(ancestor) => ancestor.children += 1,
                None => _ = self.nodes.entry(key).and_modify(|node| node.parent = None),
            }
        }
    }

    /// Whether a process is a session leader, or a leader's child that has changed user, as sshd's
    /// does for a connection.
    fn serves_sessions(&self, node: &ProcessNode) -> bool {
        let parent = node.parent.and_then(|parent| self.get(parent));
        node.session_leader || parent.is_some_and(|it| it.session_leader && it.uid != node.uid)
    }

    /// The process, then each ancestor whose family it counts for.
    ///
    /// That is never init, nor a daemon such as sshd or cron that leads one session and starts
    /// others. A script that gives each child a session of its own is still their family.
    pub fn ancestry(&self, key: ProcessKey) -> impl Iterator<Item = &ProcessNode> {
        self.indexed_ancestry(key).map(|(_, node)| node)
    }

    /// Like `ancestry`, with each node's index.
    pub fn indexed_ancestry(&self, key: ProcessKey) -> impl Iterator<Item = (usize, &ProcessNode)> {
        let find = |key| self.nodes.get_full(&key).map(|(index, _, node)| (index, node));
        let mut past_leader = false;
        std::iter::successors(find(key), move |(_, node)| {
            past_leader |= node.session_leader;
            find(node.parent?).filter(|(_, ancestor)| {
                ancestor.label.pid != 1 && !(past_leader && self.serves_sessions(ancestor))
            })
        })
        .take(1 + MAX_ANCESTORS)
    }
}
