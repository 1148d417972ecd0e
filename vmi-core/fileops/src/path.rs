//! Absolute, normalised paths.

pub(crate) const PATH_MAX: usize = 4096;

/// Where `name` leads from `folder`, for a process whose root is `root`.
///
/// `..` stops at the root, as it does in the kernel. Symbolic links are not followed. A relative
/// `folder` gives a relative result.
pub fn resolve(root: &[u8], folder: &[u8], name: &[u8]) -> Vec<u8> {
    let root = root.strip_suffix(b"/").unwrap_or(root);
    let start = if name.starts_with(b"/") { root } else { folder };
    let mut path = Vec::with_capacity(start.len() + name.len() + 1);
    path.extend_from_slice(start.strip_suffix(b"/").unwrap_or(start));
    for part in name.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." if path == root => {}
            b".." if path.contains(&b'/') && !path.ends_with(b"/..") || path.is_empty() => {
                path.truncate(path.iter().rposition(|&byte| byte == b'/').unwrap_or(0));
            }
            _ => {
                path.push(b'/');
                path.extend_from_slice(part);
            }
        }
    }
    if path.is_empty() {
        path.push(b'/');
    }
    path
}

/// Whether a path lies where Linux shows devices and its own state. For use when only a name is known.
pub fn is_kernel_path(path: &[u8]) -> bool {
    [&b"/dev/"[..], b"/proc/", b"/sys/"].iter().any(|folder| path.starts_with(folder))
        && !path.starts_with(b"/dev/shm/")
}

/// A path without the kernel's mark of deletion. A file keeps its path when it is unlinked, so that
/// operations before and after can be matched.
pub fn undeleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

/// Whether a path is one of the regular files, in no folder, that back shared memory.
pub(crate) fn is_shared_memory(path: &[u8]) -> bool {
    path.strip_suffix(b" (deleted)").is_some_and(|name| {
        name == b"/dev/zero"
            || name == b"/[aio]"
            || [&b"/memfd:"[..], b"/SYSV"]
                .iter()
                .any(|prefix| name.strip_prefix(*prefix).is_some_and(|rest| !rest.contains(&b'/')))
    })
}

/// Whether a path is one that the loader or the C library maps into every program. This goes by the
/// name, since a program could copy the loader's flags to hide any read.
pub(crate) fn is_runtime(path: &[u8]) -> bool {
    let holds = |text: &[u8], part: &[u8]| text.windows(part.len()).any(|window| window == part);
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    name.ends_with(b".so")
        || holds(name, b".so.")
        || name == b"gconv-modules.cache"
        || holds(path, b"/usr/lib/locale/")
        || holds(path, b"/usr/share/locale/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_resolve_as_in_the_kernel() {
        for (root, folder, name, expected) in [
            ("/", "/home/a", "x", "/home/a/x"),
            ("/", "/", "./x//y/", "/x/y"),
            ("/", "/home/a", "../../../x", "/x"),
            ("/", "/home", "..", "/"),
            ("/jail", "/jail/a", "/etc/../../x", "/jail/x"),
            ("/jail", "/jail/a", "../../x", "/jail/x"),
            ("/jail", "/outside/a", "../../x", "/x"),
            ("/", ".", "a/../../../x", "./../../x"),
        ] {
            let path = resolve(root.as_bytes(), folder.as_bytes(), name.as_bytes());
            assert_eq!(String::from_utf8(path).unwrap(), expected);
        }
    }
}
