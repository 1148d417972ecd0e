//! Which container a process is in, from how container runtimes name their cgroups.

/// What precedes a container's name in its cgroup's, with LXC and with systemd's machines.
const NAMED: [&str; 2] = ["lxc.payload.", "machine-"];
/// The cgroups of the monitors that Podman and CRI-O run beside a container.
const MONITOR: &str = "conmon";
const ID_DIGITS: usize = 64;
/// As `docker ps` and its like show an id.
const SHOWN_DIGITS: usize = 12;

/// The id or the name of the outermost container on a cgroup's path, which is escaped.
pub fn of_cgroup(path: &str) -> Option<&str> {
    path.split('/').find_map(|part| {
        let part = part.strip_suffix(".scope").unwrap_or(part);
        let (runtime, id) = part.rsplit_once('-').unwrap_or(("", part));
        if id.len() == ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return (!runtime.ends_with(MONITOR)).then(|| &id[..SHOWN_DIGITS]);
        }
        NAMED.iter().find_map(|prefix| part.strip_prefix(prefix))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_cgroup_gives_its_container() {
        let (id, short) = ("0123456789abcdef".repeat(4), Some("0123456789ab"));
        for (path, expected) in [
            (format!("/system.slice/docker-{id}.scope"), short),
            (format!("/docker/{id}/init.scope"), short),
            (format!("/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{id}.scope"), short),
            (format!("/machine.slice/libpod-{id}.scope/container"), short),
            (format!("/machine.slice/libpod-conmon-{id}.scope"), None),
            ("/lxc.payload.web-1/system.slice/cron.service".into(), Some("web-1")),
            ("/machine.slice/machine-db.scope".into(), Some("db")),
            ("/system.slice/docker.service".into(), None),
            ("/".into(), None),
        ] {
            assert_eq!(of_cgroup(&path), expected, "{path}");
        }
    }
}
