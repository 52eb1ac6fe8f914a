//! How much memory this process may use.

use std::fs;
use std::path::Path;

/// The smallest of the machine's memory and the limits of the process's cgroup and its ancestors.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryLimit {
    /// The limit.
    pub bytes: u64,
    /// The file that sets it.
    pub source: String,
}

impl MemoryLimit {
    /// Reads Linux's `/proc` and `/sys/fs/cgroup`. Returns `None` if neither says anything.
    pub fn detect() -> Option<Self> {
        Self::under(Path::new("/"))
    }

    fn under(root: &Path) -> Option<Self> {
        let read = |file: &Path| fs::read_to_string(root.join(file)).unwrap_or_default();
        let limit = |file: &Path, bytes| Self { bytes, source: format!("/{}", file.display()) };

        let meminfo = Path::new("proc/meminfo");
        let kibibytes = read(meminfo).lines().find_map(|line| {
            line.strip_prefix("MemTotal:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok()
        });
        let mut limits = Vec::from_iter(kibibytes.map(|total| limit(meminfo, total << 10)));

        for line in read(Path::new("proc/self/cgroup")).lines() {
            let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            // Above memory.high the process is throttled, which also misses deadlines.
            let (mount, names): (_, &[_]) = match controllers {
                "" => ("sys/fs/cgroup", &["memory.max", "memory.high"]),
                _ if controllers.split(',').any(|name| name == "memory") => {
                    ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"])
                }
                _ => continue,
            };
            // In a container the mount may be the group itself, and the last ancestor finds that.
            for dir in Path::new(group.trim_start_matches('/')).ancestors() {
                for file in names.iter().map(|name| Path::new(mount).join(dir).join(name)) {
                    limits.extend(read(&file).trim().parse().ok().map(|bytes| limit(&file, bytes)));
                }
            }
        }
        limits.into_iter().min_by_key(|limit| limit.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RAM: (u64, &str) = (8 << 30, "/proc/meminfo");

    #[track_caller]
    fn assert_limit(groups: &str, files: &[(&str, &str)], (bytes, source): (u64, &str)) {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("proc/meminfo".into(), "MemTotal:        8388608 kB\nMemFree: 5 kB");
        write("proc/self/cgroup".into(), groups);
        files.iter().for_each(|(file, text)| write(format!("sys/fs/cgroup/{file}"), text));
        assert_eq!(
            MemoryLimit::under(root.path()),
            Some(MemoryLimit { bytes, source: source.into() })
        );
    }

    #[test]
    fn an_unlimited_or_generous_group_leaves_the_machines_memory() {
        assert_limit("0::/a", &[("a/memory.max", "max")], RAM);
        assert_limit("0::/a", &[("a/memory.max", "99000000000")], RAM);
        assert_limit("4:memory:/", &[("memory/memory.limit_in_bytes", "9223372036854771712")], RAM);
        assert_limit("", &[], RAM);
    }

    #[test]
    fn the_smallest_limit_of_nested_version_2_groups_counts() {
        let files =
            [("a/b/c/memory.max", "max"), ("a/b/memory.max", "7000"), ("a/memory.max", "9000")];
        assert_limit("0::/a/b/c", &files, (7000, "/sys/fs/cgroup/a/b/memory.max"));
        let files = [("a/memory.max", "9000"), ("a/memory.high", "8000"), ("b/memory.max", "1")];
        assert_limit("0::/a", &files, (8000, "/sys/fs/cgroup/a/memory.high"));
        assert_limit("0::/", &[("memory.max", "6000")], (6000, "/sys/fs/cgroup/memory.max"));
    }

    #[test]
    fn a_version_1_limit_is_found_on_the_host_and_inside_a_container() {
        let groups = "5:cpu,cpuacct:/other\n4:memory:/docker/1f\n0::/";
        let on_host = "memory/docker/1f/memory.limit_in_bytes";
        assert_limit(groups, &[(on_host, "5000")], (5000, &format!("/sys/fs/cgroup/{on_host}")));
        let inside = "memory/memory.limit_in_bytes";
        assert_limit(groups, &[(inside, "4000")], (4000, &format!("/sys/fs/cgroup/{inside}")));
    }
}
