//! The installed strace is the oracle: a program runs once under it and once under our decoders.

mod ptrace;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use regex_lite::Regex;
use tempfile::TempDir;
use uw_calls::{Filter, Style};
use uw_record::Call;

const PATHS: Style = Style { string_limit: 32, paths: true };
const BITS: [&str; 2] = ["-m64", "-m32"];

/// What differs between two runs, whoever traces them: a line that matches is compared without its
/// numbers. Process ids and the inodes of pipes and sockets are dealt with apart.
const VARIES: &str = "^(getrandom|sysinfo|f?statfs|times?\\(|getrusage|clock_gettime|gettimeofday|\
    [gs]etitimer|timer(fd)?_[gs]ettime|getcpu|io_|shm|sem|msg|getpgrp|wait)|left \\{|ERESTART_";

/// Calls of which strace decodes more than we do.
const PARTLY_DECODED: &str = "ptrace swapon quotactl quotactl_fd keyctl add_key request_key kcmp \
    kexec_load kexec_file_load fanotify_init landlock_add_rule restart_syscall \
    landlock_create_ruleset";

struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn compile(&self, source: &str, bits: &str) -> String {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(source);
        let program = self.0.path().join("program");
        let mut gcc = Command::new("gcc");
        let status = gcc.args([bits, "-static", "-w", "-o"]).args([&program, &source]).status();
        assert!(status.expect("gcc is needed").success());
        program.to_str().unwrap().into()
    }

    fn log(&self) -> PathBuf {
        self.0.path().join("log")
    }

    /// Runs in a fresh folder of the same name each time, at the same addresses.
    fn command(&self, words: &[&str]) -> Command {
        let folder = self.0.path().join("work");
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).unwrap();
        let mut command = Command::new("/usr/bin/setarch");
        command.arg("-R").args(words).current_dir(folder).env_clear();
        command.envs([("PATH", "/usr/bin:/bin"), ("TZ", "UTC"), ("PYTHONHASHSEED", "0")]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn strace(&self, options: &[&str], program: &[&str]) -> Vec<String> {
        let log = self.log();
        let strace = ["strace", "-qq", "-e", "signal=none", "-o", log.to_str().unwrap()];
        assert!(self.command(&[&strace, options, program].concat()).status().unwrap().success());
        std::fs::read_to_string(log).unwrap().lines().skip(1).map(String::from).collect()
    }

    fn trace(&self, style: Style, program: &[&str]) -> Vec<Call> {
        let calls = ptrace::trace(&mut self.command(program), style);
        let execve = |call: &Call| call.invocation.number == 59 && call.invocation.ret == Some(0);
        calls[calls.iter().position(execve).unwrap() + 1..].to_vec()
    }

    /// Pairs of strace's line and ours, where they differ.
    fn differences(&self, style: Style, program: &[&str]) -> Vec<(String, String)> {
        let limit = format!("-s{}", style.string_limit);
        let theirs = self.strace(&[&limit, if style.paths { "-y" } else { "-q" }], program);
        let ours: Vec<_> = self.trace(style, program).iter().map(|c| line(c, style)).collect();
        assert!(theirs.len() > 20);
        assert_eq!(theirs.len(), ours.len(), "{}", program[0]);
        unequal(theirs, ours)
    }
}

fn line(call: &Call, style: Style) -> String {
    let mut line = String::new();
    uw_calls::render(call, style, &mut line);
    line
}

fn name(line: &str) -> &str {
    line.split('(').next().unwrap()
}

/// The pairs of lines that differ in more than what differs from run to run.
fn unequal(theirs: Vec<String>, ours: Vec<String>) -> Vec<(String, String)> {
    let [varies, number, inode, gives_id, token] = [
        VARIES,
        r"(\\x..)+|0x[0-9a-f]+|\d+( /\* [\d.]+ s \*/)?",
        r":\[\d+\]|/#\d+",
        r"^(?:set_tid_address|getp?pid|clone3?|v?fork)\(.* = (\d+)$",
        r"\d+| +=|.",
    ]
    .map(|pattern| Regex::new(pattern).unwrap());
    let id = |line: &String| Some(gives_id.captures(line)?[1].to_owned());
    let ids: Vec<_> = theirs.iter().filter_map(id).zip(ours.iter().filter_map(id)).collect();
    let tokens = |line: &str| -> Vec<String> {
        let plain = inode.replace_all(line, "N");
        let plain = if varies.is_match(line) { number.replace_all(&plain, "N") } else { plain };
        token.find_iter(&plain).map(|found| found.as_str().into()).collect()
    };
    let alike = |theirs: &str, ours: &str| {
        let pairs: Vec<_> = tokens(theirs).into_iter().zip(tokens(ours)).collect();
        let same = |pair: &(String, String)| pair.0.trim() == pair.1.trim() || ids.contains(pair);
        // Padding may differ only where a number does.
        let spacing_alone = theirs.split_whitespace().eq(ours.split_whitespace());
        tokens(theirs).len() == tokens(ours).len() && pairs.iter().all(same) && !spacing_alone
    };
    theirs.into_iter().zip(ours).filter(|(a, b)| a != b && !alike(a, b)).collect()
}

fn assert_none(differences: Vec<(String, String)>) {
    let shown =
        differences.iter().map(|(theirs, ours)| format!("strace {theirs}\nours   {ours}\n"));
    assert!(differences.is_empty(), "\n{}", shown.collect::<String>());
}

#[test]
fn calls_that_really_run_read_as_in_strace_in_both_abis() {
    let mut differences = Vec::new();
    for bits in BITS {
        for source in ["files.c", "processes.c", "sockets.c"] {
            let workspace = Workspace::new();
            let program = workspace.compile(source, bits);
            for style in [PATHS, Style { string_limit: 2, paths: false }] {
                differences.extend(workspace.differences(style, &[&program]));
            }
        }
    }
    assert_none(differences);
}

#[test]
fn everyday_programs_read_as_in_strace() {
    let programs: [&[&str]; 4] = [
        &["ls", "-l", "/usr/share/common-licenses"],
        &["tar", "cf", "out.tar", "/usr/share/common-licenses"],
        &["git", "hash-object", "/usr/share/common-licenses/Apache-2.0"],
        &["/usr/bin/python3", "-B", "-c", "import asyncio; asyncio.run(asyncio.sleep(0))"],
    ];
    assert_none(
        programs.iter().flat_map(|words| Workspace::new().differences(PATHS, words)).collect(),
    );
}

#[test]
fn every_call_of_both_tables_has_the_name_and_the_arguments_that_strace_gives_it() {
    for bits in BITS {
        let workspace = Workspace::new();
        let program = workspace.compile("refused.c", bits);
        let mut differences = workspace.differences(Style::default(), &[&program]);
        differences.retain(|(theirs, ours)| {
            let partly = PARTLY_DECODED.split(' ').any(|known| known == name(theirs));
            !partly || name(theirs) != name(ours)
        });
        assert_none(differences);
    }
}

#[test]
fn arguments_are_counted_as_strace_counts_them() {
    for bits in BITS {
        let workspace = Workspace::new();
        let program = workspace.compile("refused.c", bits);
        let raw = workspace.strace(&["-e", "raw=all"], &[&program]);
        let mut differences = Vec::new();
        for (theirs, call) in raw.iter().zip(workspace.trace(Style::default(), &[&program])) {
            let (abi, number) = (call.invocation.abi, call.invocation.number);
            let count = if theirs.contains("()") { 0 } else { theirs.matches(", ").count() + 1 };
            let ours = uw_calls::argument_count(abi, number);
            if uw_calls::name(abi, number) == Some(name(theirs)) && count != ours {
                differences.push((theirs.clone(), ours.to_string()));
            }
        }
        assert_none(differences);
    }
}

#[test]
fn a_filter_picks_the_calls_that_it_picks_in_strace() {
    for bits in BITS {
        let workspace = Workspace::new();
        let program = workspace.compile("refused.c", bits);
        let calls = workspace.trace(Style::default(), &[&program]);
        // strace shows a call without a name whatever the filter, and classes a socketcall or ipc whose
        // arguments cannot be read apart from the call that it stands for.
        let compared =
            |name: &String| !name.contains("_0x") && !["socketcall", "ipc"].contains(&&**name);
        let named = |line: String| Some(name(&line).to_owned()).filter(compared);
        for expression in [
            "trace=execve,%file",
            "execve,desc,%ipc,signal",
            "execve,%%stat,%statfs,stat,?nothing",
            "!%memory,%creds,/^sched_.*(max|min)$",
            "t=execve,%clock,%pure,semop,read@32,write@64",
        ] {
            let filter = Filter::parse(&[expression]).unwrap();
            let kept = calls.iter().filter(|call| filter.matches(&call.invocation));
            let ours: Vec<_> = kept.map(|c| line(c, Style::default())).filter_map(named).collect();
            let theirs = workspace.strace(&["-e", expression], &[&program]);
            let theirs: Vec<_> = theirs.into_iter().filter_map(named).collect();
            let first = theirs.iter().zip(&ours).find(|(theirs, ours)| theirs != ours);
            assert_eq!((first, theirs.len()), (None, ours.len()), "{expression}");
        }
    }
}
