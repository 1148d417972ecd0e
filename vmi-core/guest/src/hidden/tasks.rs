//! Tasks that are missing from a list, pose as kernel threads, or are covered in `/proc`.

use std::collections::{BTreeSet, HashSet};

use uw_record::Escaped;

use super::{Concealment, HiddenObject, HiddenObjects};
use crate::objects::TaskView::{self, Children, PidTable, ProcessList, Threads};
use crate::{Budget, Identity, Kernel, ReadError, Task, TaskViews};

/// `kthreadd`, which starts every other kernel thread.
const KERNEL_THREADS_PARENT: u32 = 2;

pub(super) fn check(
    kernel: &Kernel,
    budget: &mut Budget,
    hidden: &mut HiddenObjects,
) -> Result<(), ReadError> {
    let views = kernel.task_views(budget)?;
    views.failures.iter().for_each(|&(view, error)| hidden.note(view.name(), Err(error)));
    let tasks = views.tasks().filter(Task::can_run);
    let tasks: Vec<_> = tasks.filter_map(|task| Some((task, task.identity().ok()?))).collect();
    let kernel_threads = tasks.iter().filter(|(task, who)| is_kernel_thread(*task, who));
    let kernel_names: HashSet<_> = kernel_threads.map(|(_, who)| name_prefix(who)).collect();
    for (task, who) in &tasks {
        budget.spend(0)?;
        if let Some(reason) = unlinked_reason(&views, *task, who) {
            hidden.add(object(Concealment::UnlinkedTask, *task, who, reason), budget)?;
        }
        if let Some(reason) = false_kernel_thread_reason(&kernel_names, *task, who) {
            hidden.add(object(Concealment::FalseKernelThread, *task, who, reason), budget)?;
        }
    }
    let namespaces = tasks.iter().filter_map(|(task, _)| task.mount_namespace().ok());
    let outcome = check_mounts(kernel, namespaces.collect(), budget, hidden);
    hidden.note("the mounts", outcome);
    Ok(())
}

fn object(how: Concealment, task: Task<'_>, who: &Identity, reason: String) -> HiddenObject {
    let (pid, name) = (Some(who.pid), who.comm.to_string());
    HiddenObject { how, pid, name, reason, address: task.address().0 }
}

fn unlinked_reason(views: &TaskViews<'_>, task: Task<'_>, who: &Identity) -> Option<String> {
    let is_leader = task.leader() == Ok(task);
    let expected: &[TaskView] =
        if is_leader { &[ProcessList, PidTable, Children, Threads] } else { &[PidTable, Threads] };
    let was_read = |view: &TaskView| views.failures.iter().all(|(failed, _)| failed != view);
    let missing = expected.iter().filter(|view| was_read(view) && !views.has(**view, task));
    let places: Vec<_> = missing.map(|view| view.name()).collect();
    let subject = || if is_leader { "it".into() } else { format!("its thread {}", who.tid) };
    (!places.is_empty()).then(|| format!("{} is missing from {}", subject(), places.join(" and ")))
}

fn is_kernel_thread(task: Task<'_>, who: &Identity) -> bool {
    let parent = || task.parent().and_then(|parent| parent.identity());
    who.kernel_thread
        && (who.pid == KERNEL_THREADS_PARENT
            || parent().is_ok_and(|parent| parent.pid == KERNEL_THREADS_PARENT))
}

/// A name up to and with its first slash: `kworker/` of `kworker/0:1`.
fn name_prefix(who: &Identity) -> &[u8] {
    who.comm.as_bytes().split_inclusive(|&byte| byte == b'/').next().unwrap_or_default()
}

fn false_kernel_thread_reason(
    kernel_names: &HashSet<&[u8]>,
    task: Task<'_>,
    who: &Identity,
) -> Option<String> {
    if task.leader() != Ok(task) || is_kernel_thread(task, who) {
        return None;
    } else if who.kernel_thread {
        return Some("it is marked as a kernel thread, but kthreadd did not start it".into());
    }
    // What the kernel starts has its starter's name, and no program, until it executes one.
    let task = task.live_thread();
    task.user_space().ok()?;
    let program = task.executable().unwrap_or_else(|_| b"?".into());
    let is_bracketed =
        |word: &[u8]| matches!(word, [b'[', name @ .., b']'] if !name.contains(&b' '));
    let words = task.command_line().unwrap_or_default();
    let sign = if kernel_names.contains(name_prefix(who)) || is_bracketed(who.comm.as_bytes()) {
        "it has a kernel thread's name"
    } else if words.first().is_some_and(|word| is_bracketed(word.trim_ascii())) {
        "its command line is in brackets, as ps shows a kernel thread"
    } else if !words.is_empty() && words.iter().all(Vec::is_empty) {
        "its command line is wiped, so that ps shows it as a kernel thread"
    } else {
        return None;
    };
    Some(format!("{sign}, but it runs {}", Escaped(&program)))
}

/// Reports the processes whose folder in `/proc` is covered by a mount. A new namespace copies
/// every mount, so each is reported only for the namespace with the lowest number.
fn check_mounts(
    kernel: &Kernel,
    namespaces: BTreeSet<u64>,
    budget: &mut Budget,
    hidden: &mut HiddenObjects,
) -> Result<(), ReadError> {
    kernel.layout.mount_tree?;
    let (mut covered, mut outcome, mut seen) = (Vec::new(), Ok(()), HashSet::new());
    for namespace in namespaces {
        budget.spend(0)?;
        outcome =
            outcome.and(kernel.covered_processes(namespace, budget).map(|it| covered.extend(it)));
    }
    covered.sort_by_key(|it| it.namespace);
    for it in covered.iter().filter(|it| seen.insert((it.task.address(), &it.path))) {
        let (path, namespace, who) = (Escaped(&it.path), it.namespace, it.task.identity()?);
        let reason = format!("a mount covers /proc{path} in the namespace mnt:[{namespace}]");
        hidden.add(object(Concealment::CoveredByMount, it.task, &who, reason), budget)?;
    }
    outcome
}
