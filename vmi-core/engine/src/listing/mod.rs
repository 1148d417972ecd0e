//! What `ps` and the API list of a guest. The guest runs on meanwhile.

mod container;
mod message;
mod words;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use uw_guest::{Budget, Identity, Kernel, MappedFiles, ReadError, Task};
use uw_proto::Message;
use uw_proto::guest::{Gap, Listing, ProcessSummary};

use self::words::WordBudget;
use crate::error::Error;

const LISTING_BYTES: usize = 128 << 20;
const LISTING_TIME: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 8;
/// Time for a vCPU that is halfway through a change to finish it.
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(2);

/// What a listing is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListingKind {
    Processes,
    Environments,
    OpenFiles,
    Sockets,
    Mappings,
    Modules,
    Hidden,
}

/// What one listing or one core file may take.
pub(crate) fn budget() -> Budget {
    Budget::new(LISTING_BYTES, LISTING_TIME)
}

/// Reads again what may have changed under the walk.
pub(crate) fn retried<T>(mut read: impl FnMut() -> Result<T, ReadError>) -> Result<T, ReadError> {
    use ReadError::{Absent, OverBudget, Swapped, TooLarge, Unsupported};
    for _ in 1..ATTEMPTS {
        match read() {
            Err(error)
                if !matches!(
                    error,
                    Absent(_) | OverBudget | Swapped(_) | TooLarge(_) | Unsupported(_)
                ) =>
            {
                std::thread::sleep(BETWEEN_ATTEMPTS);
            }
            outcome => return outcome,
        }
    }
    read()
}

/// Lists a subject. With `pids`, other processes are left out, and sockets that none has open.
pub(crate) fn list(kernel: &Kernel, subject: ListingKind, pids: &[u32]) -> Result<Listing, Error> {
    let mut lister = Lister { kernel, pids, budget: budget(), gaps: Vec::new() };
    let (mut it, mut words) = (Listing::default(), WordBudget::new());
    if matches!(subject, ListingKind::Modules | ListingKind::Hidden) && !pids.is_empty() {
        Lister { kernel, pids, budget: budget(), gaps: Vec::new() }.processes()?;
    }
    match subject {
        ListingKind::Processes => {
            it.processes =
                lister.rows("state", |task, who| Ok([message::process(task, who, &mut words)]))?;
            lister.add_cuts("command line", &words);
        }
        ListingKind::Environments => {
            it.environments = lister.rows("environment", |task, who| {
                let variables = words.take(who.pid, &task.live_thread().environment()?);
                Ok([Ok(message::environment(who, variables))])
            })?;
            lister.add_cuts("environment", &words);
        }
        ListingKind::OpenFiles => {
            it.open_files = lister.rows("open files", |task, who| {
                let files = task.live_thread().open_files()?;
                Ok(files.map(move |file| file.map(|file| message::open_file(who, file))))
            })?;
        }
        ListingKind::Mappings => {
            let files = &MappedFiles::default();
            it.mappings = lister.rows("mappings", |task, who| {
                let areas = task.live_thread().memory_map(files)?;
                Ok(areas.map(move |area| area.map(|area| message::mapping(who, area))))
            })?;
        }
        ListingKind::Sockets => it.sockets = lister.sockets()?,
        ListingKind::Modules => {
            let modules = retried(|| kernel.modules(&mut lister.budget));
            let modules = lister.or_gap("the modules", modules);
            it.modules = modules.into_iter().map(message::module).collect();
        }
        ListingKind::Hidden => {
            let hidden = kernel.hidden_objects(budget);
            hidden.unchecked.iter().for_each(|&(what, error)| lister.add_gap(None, what, error));
            // What hides in the kernel concerns every process.
            let is_wanted =
                |pid: Option<u32>| pids.is_empty() || pid.is_none_or(|it| pids.contains(&it));
            let found = hidden.found.into_iter().filter(|it| is_wanted(it.pid));
            it.hidden = found.map(message::hidden).collect();
        }
    }
    Ok(Listing { gaps: lister.gaps, ..it })
}

/// Every process, by PID, without the command lines, paths and cgroups that make a listing slow.
pub(crate) fn summaries(kernel: &Kernel) -> Result<Vec<ProcessSummary>, Error> {
    let views = retried(|| {
        let views = kernel.task_views(&mut budget())?;
        views.check_whole().map(|()| views)
    });
    let views = views.map_err(uw_guest::DiscoveryError::from)?;
    // A task whose identity cannot be read has ended.
    let summary = |task: Task<'_>| Some(message::summary(task, task.identity().ok()?));
    let mut summaries: Vec<_> = views.processes().filter_map(summary).collect();
    summaries.sort_by_key(|it| it.pid);
    Ok(summaries)
}

/// The leader of the process with this PID, whichever of the kernel's lists it is missing from.
pub(crate) fn process(kernel: &Kernel, pid: u32) -> Result<Task<'_>, Error> {
    let mut lister = Lister { kernel, pids: &[pid], budget: budget(), gaps: Vec::new() };
    lister.processes()?.pop().map(|(task, _)| task).ok_or(Error::NoProcess(pid))
}

struct Lister<'k, 'a> {
    kernel: &'k Kernel,
    pids: &'a [u32],
    budget: Budget,
    gaps: Vec<Gap>,
}

impl<'k> Lister<'k, '_> {
    fn add_gap(&mut self, pid: Option<u32>, what: &str, error: ReadError) {
        self.gaps.push(Gap { pid, reason: format!("{what} could not be read: {error}") });
    }

    fn add_cuts(&mut self, what: &str, words: &WordBudget) {
        for &(pid, error) in &words.cut {
            let part = if error == ReadError::OverBudget { "the end of " } else { "" };
            self.add_gap(Some(pid), &format!("{part}the {what} of process {pid}"), error);
        }
    }

    fn or_gap<T: Default>(&mut self, what: &str, outcome: Result<T, ReadError>) -> T {
        outcome.map_err(|error| self.add_gap(None, what, error)).unwrap_or_default()
    }

    /// The wanted processes, by PID.
    fn processes(&mut self) -> Result<Vec<(Task<'k>, Identity)>, Error> {
        let views = self.kernel.task_views(&mut self.budget);
        let views = views.map_err(uw_guest::DiscoveryError::from)?;
        self.or_gap("the list of processes", views.list_failure().map_or(Ok(()), Err));
        let mut processes: Vec<_> =
            views.processes().filter_map(|task| Some((task, task.identity().ok()?))).collect();
        if !self.pids.is_empty() {
            let wanted = HashSet::<_>::from_iter(self.pids);
            processes.retain(|(_, who)| wanted.contains(&who.pid));
            let found: HashSet<_> = processes.iter().map(|(_, who)| who.pid).collect();
            if let Some(&pid) = self.pids.iter().find(|pid| !found.contains(pid)) {
                return Err(Error::NoProcess(pid));
            }
        }
        processes.sort_by_key(|(_, who)| who.pid);
        Ok(processes)
    }

    /// The rows of each process. One that has ended meanwhile has none, and one that cannot be read
    /// whole has those that can, and a gap.
    fn rows<R: Message, F: Into<Option<R>>, I: IntoIterator<Item = Result<F, ReadError>>>(
        &mut self,
        what: &str,
        mut walk: impl FnMut(Task<'k>, Identity) -> Result<I, ReadError>,
    ) -> Result<Vec<R>, Error> {
        let mut rows = Vec::new();
        for (task, who) in self.processes()? {
            let start = rows.len();
            let outcome = retried(|| {
                rows.truncate(start);
                self.budget.spend(0)?;
                self.add_rows(walk(task, who)?, &mut rows)
            });
            let is_same = |now: Identity| (now.pid, now.start_time) == (who.pid, who.start_time);
            match outcome {
                Err(error @ (ReadError::OverBudget | ReadError::Unsupported(_))) => {
                    let what = format!("the {what} of process {} and of those after it", who.pid);
                    self.add_gap(None, &what, error);
                    break;
                }
                _ if !task.identity().is_ok_and(is_same) => rows.truncate(start),
                Ok(()) | Err(ReadError::Absent(_)) => {}
                // What an ending process had may be freed under the walk.
                Err(_) if task.live_thread().identity().is_ok_and(|now| now.exiting) => {
                    rows.truncate(start);
                }
                Err(error) => {
                    self.add_gap(
                        Some(who.pid),
                        &format!("the {what} of process {}", who.pid),
                        error,
                    );
                }
            }
        }
        Ok(rows)
    }

    /// Adds the rows that can be read, and then returns the first error. Each step is charged to
    /// the budget, even one that finds no row.
    fn add_rows<R: Message>(
        &mut self,
        found: impl IntoIterator<Item = Result<impl Into<Option<R>>, ReadError>>,
        rows: &mut Vec<R>,
    ) -> Result<(), ReadError> {
        let mut outcome = Ok(());
        for row in found {
            let row = row.map_err(|error| outcome = outcome.and(Err(error))).ok();
            let row: Option<R> = row.and_then(Into::into);
            self.budget.spend(row.as_ref().map_or(0, |row| size_of::<R>() + row.encoded_len()))?;
            rows.extend(row);
        }
        outcome
    }

    /// The sockets of processes, then the TCP connections that no process has open.
    fn sockets(&mut self) -> Result<Vec<uw_proto::guest::Socket>, Error> {
        let kernel = self.kernel;
        // These come first, so that a connection which is made meanwhile is not taken for unowned.
        let connections = match self.pids {
            [] => kernel.tcp_connections(&mut self.budget),
            _ => Ok(Vec::new()),
        };
        let connections = self.or_gap("the table of TCP connections", connections);
        let unowned = &std::cell::RefCell::new(BTreeSet::from_iter(connections));
        let mut rows: Vec<uw_proto::guest::Socket> = self.rows("sockets", |task, who| {
            Ok(task.live_thread().sockets()?.map(move |found| {
                let Some((fd, socket)) = found? else { return Ok(None) };
                unowned.borrow_mut().remove(&socket.address);
                Ok(Some(message::socket(Some((who, fd)), &socket)))
            }))
        })?;
        let open = unowned.take().into_iter().filter_map(|at| kernel.socket(at).ok());
        let open = open.filter(|socket| !socket.is_closed());
        let outcome =
            self.add_rows(open.map(|socket| Ok(message::socket(None, &socket))), &mut rows);
        self.or_gap("the connections that no process has open", outcome);
        Ok(rows)
    }
}
