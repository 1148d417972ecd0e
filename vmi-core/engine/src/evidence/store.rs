//! The evidence that the session's thread shares with its readers.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use uw_proto::vault;

use super::allowed_folders::AllowedFolders;
use super::blame::{self, Blame};
use super::case::{Artifact, OpenCase};
use super::guest_files::LiveFiles;
use super::journal::Journal;
use crate::lock::lock;
use crate::watch::Watch;

/// One guest's journal of file operations, and its open cases by the id of their alarm.
#[derive(Default)]
pub struct EvidenceStore {
    journal: Mutex<Journal>,
    cases: Mutex<HashMap<String, OpenCase>>,
    /// It is locked after the journal, if both are.
    allowed: Mutex<AllowedFolders>,
}

impl EvidenceStore {
    /// What is known of an alarm's family by now.
    pub fn case(&self, id: &str) -> Option<vault::Case> {
        let family = self.cases().get(id)?.family.clone();
        let history = self.journal().history(family.root, family.opened);
        Some(family.case(&history))
    }

    /// The family's trace, programs and memory, by file name. They are handed over once.
    pub fn artifacts(&self, id: &str) -> Vec<Artifact> {
        let taken = self.cases().get_mut(id).map(OpenCase::take_artifacts);
        let (artifacts, trace) = taken.unwrap_or_default();
        artifacts.into_iter().chain(trace.and_then(|trace| trace.encode())).collect()
    }

    /// The process or family, with no alarm yet, that is tied to `damaged` files and to the files
    /// `made` for their ciphertext. It reads the guest on the caller's thread.
    pub fn find_blame(
        &self,
        watch: &Watch,
        damaged: &[Vec<u8>],
        made: &[Vec<u8>],
    ) -> Option<Blame> {
        let (guest, actors) = (watch.guest()?, self.journal().actors());
        let files = LiveFiles::new(&guest.kernel, watch.poll_control().seen_writers());
        blame::find(&actors, damaged, made, &files)
    }

    /// The folders in which allowed processes have changed files in the last 15 minutes.
    pub fn allowed_folders(&self) -> Vec<Vec<u8>> {
        self.allowed().folders(Instant::now())
    }

    /// Forgets a case, and lets the journal drop what it holds of the family.
    pub fn close(&self, id: &str) {
        let Some(case) = self.cases().remove(id) else { return };
        self.journal().unpin(case.family.root);
    }

    pub(super) fn journal(&self) -> MutexGuard<'_, Journal> {
        lock(&self.journal)
    }

    pub(super) fn allowed(&self) -> MutexGuard<'_, AllowedFolders> {
        lock(&self.allowed)
    }

    pub(super) fn cases(&self) -> MutexGuard<'_, HashMap<String, OpenCase>> {
        lock(&self.cases)
    }
}
