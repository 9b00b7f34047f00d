//! How much host memory this process can take without being killed for it.

use std::fs;
use std::path::Path;

use bytesize::ByteSize;
use procfs::{Current, Meminfo};

use crate::model::{Cause, Fault};

/// Free and total bytes: the host's, or what the tightest enclosing control group leaves and allows.
pub fn host_memory() -> Result<(u64, u64), Fault> {
    let host = Meminfo::current().map_err(|error| Fault::untestable(format!("cannot read /proc/meminfo: {error}")))?;
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = group_limits(Path::new("/sys/fs/cgroup"), &membership);
    let whole = (host.mem_available.unwrap_or(host.mem_free), host.mem_total);
    Ok(groups.into_iter().fold(whole, |tightest, group| (tightest.0.min(group.0), tightest.1.min(group.1))))
}

/// Refuses to go on unless `bytes` are free. Linux grants more than it has, and kills the process later.
pub fn ensure_host_memory(bytes: u64) -> Result<(), Fault> {
    let (free, _) = host_memory()?;
    if bytes <= free {
        return Ok(());
    }
    let (needed, free) = (ByteSize(bytes), ByteSize(free));
    Err(Fault::untestable(format!("this needs {needed} of host memory, and {free} is free. Ask for a smaller size"))
        .blame(Cause::Setup))
}

/// Free and allowed bytes of each group with a limit, from this process's own up to the root.
fn group_limits(root: &Path, membership: &str) -> Vec<(u64, u64)> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let (mount, path, [limit, usage, cache]) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("", path, ["memory.max", "memory.current", "inactive_file "]),
            [_, "memory", path] => {
                ("memory", path, ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file "])
            }
            _ => continue,
        };
        for group in Path::new(path.trim_start_matches('/')).ancestors() {
            let number = |file: &str, prefix: &str| -> Option<u64> {
                let text = fs::read_to_string(root.join(mount).join(group).join(file)).ok()?;
                text.lines().find_map(|line| line.strip_prefix(prefix))?.parse().ok()
            };
            if let (Some(limit), Some(usage)) = (number(limit, ""), number(usage, "")) {
                // Cached files count as used, but give way.
                let held = usage.saturating_sub(number("memory.stat", cache).unwrap_or(0));
                limits.push((limit.saturating_sub(held), limit));
            }
        }
    }
    limits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parents_limit_counts_and_cached_files_do_not() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "900\n"),
            ("job/memory.stat", "anon 300\ninactive_file 600\n"),
            ("job/task/memory.max", "max\n"),
            ("job/task/memory.current", "5\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
            ("memory/memory.usage_in_bytes", "100\n"),
        ] {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        assert_eq!(group_limits(root.path(), "0::/job/task\n"), [(700, 1000)]);
        assert_eq!(group_limits(root.path(), "5:cpu:/x\n4:memory:/docker/abc\n"), [(400, 500)]);
    }
}
