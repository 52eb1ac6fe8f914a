//! How much memory this process may use, and how much of that others have left.

use std::fs;
use std::path::{Path, PathBuf};

/// The smallest of the machine's memory, less any huge pages that are set aside, and the limits of the process's cgroup and its ancestors.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryLimit {
    /// The limit, in bytes.
    pub bytes: u64,
    /// The path of the file that sets the limit.
    pub source: String,
}

impl MemoryLimit {
    /// Reads Linux's `/proc` and `/sys/fs/cgroup`. Returns `None` if neither says anything.
    pub fn detect() -> Option<Self> {
        Self::detect_under(Path::new("/"))
    }

    /// The bytes that the process could take now without making the machine or one of its cgroups swap or kill.
    /// The page cache counts as available, and so does what ZFS's cache would give back.
    #[doc(hidden)]
    pub fn available() -> Option<u64> {
        KernelFiles { root: Path::new("/") }.available()
    }

    fn detect_under(root: &Path) -> Option<Self> {
        let files = KernelFiles { root };
        let limit = |file: &Path, bytes| Self { bytes, source: format!("/{}", file.display()) };
        let huge_pages = files.meminfo("Hugetlb:").unwrap_or(0);
        let machine = files.meminfo("MemTotal:").map(|bytes| bytes.saturating_sub(huge_pages));
        let machine = machine.map(|bytes| limit(Path::new(MEMINFO), bytes));
        let cgroups =
            files.cgroup_limits().into_iter().map(|cgroup| limit(&cgroup.file, cgroup.bytes));
        machine.into_iter().chain(cgroups).min_by_key(|limit| limit.bytes)
    }
}

const MEMINFO: &str = "proc/meminfo";
const ZFS_CACHE: &str = "proc/spl/kstat/zfs/arcstats";

/// The names of the memory controller's files in one version of cgroups.
struct CgroupLayout {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// The rows of `memory.stat` that count page cache.
    cache: [&'static str; 2],
}

const CGROUP_V1: CgroupLayout = CgroupLayout {
    mount: "sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};
const CGROUP_V2: CgroupLayout = CgroupLayout {
    mount: "sys/fs/cgroup",
    // Above memory.high the process is throttled, which also misses deadlines.
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};

/// One limit of the process's cgroup, or of an ancestor.
struct CgroupLimit {
    layout: &'static CgroupLayout,
    file: PathBuf,
    bytes: u64,
}

/// The kernel's files in `proc` and `sys`.
struct KernelFiles<'a> {
    /// `/`, except in tests.
    root: &'a Path,
}

impl KernelFiles<'_> {
    /// A file's text, which is empty if the file cannot be read.
    fn read(&self, file: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(file)).unwrap_or_default()
    }

    /// The last number on the line of a file that starts with `name`.
    fn row(&self, file: impl AsRef<Path>, name: &str) -> Option<u64> {
        self.read(file).lines().find_map(|line| {
            let mut words = line.split_whitespace();
            if words.next() != Some(name) {
                return None;
            }
            words.rev().find_map(|word| word.parse().ok())
        })
    }

    /// A row of `/proc/meminfo`, in bytes.
    fn meminfo(&self, name: &str) -> Option<u64> {
        self.row(MEMINFO, name).map(|kibibytes| kibibytes << 10)
    }

    /// Every memory limit on the process's cgroups and their ancestors.
    fn cgroup_limits(&self) -> Vec<CgroupLimit> {
        let mut limits = Vec::new();
        for line in self.read("proc/self/cgroup").lines() {
            let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            let layout = match controllers {
                "" => &CGROUP_V2,
                _ if controllers.split(',').any(|name| name == "memory") => &CGROUP_V1,
                _ => continue,
            };
            // In a container the mount may be the group itself, and the last ancestor finds that.
            for dir in Path::new(group.trim_start_matches('/')).ancestors() {
                for name in layout.limits {
                    let file = Path::new(layout.mount).join(dir).join(name);
                    if let Ok(bytes) = self.read(&file).trim().parse() {
                        limits.push(CgroupLimit { layout, file, bytes });
                    }
                }
            }
        }
        limits
    }

    fn available(&self) -> Option<u64> {
        let left_in = |CgroupLimit { layout, file, bytes }| {
            let usage: u64 = self.read(file.with_file_name(layout.usage)).trim().parse().ok()?;
            let stat = file.with_file_name("memory.stat");
            let cache = layout.cache.iter().filter_map(|name| self.row(&stat, name)).sum();
            Some(bytes.saturating_sub(usage.saturating_sub(cache)))
        };
        // The kernel counts ZFS's cache as used, although that shrinks to `c_min` on demand.
        let [size, least] = ["size", "c_min"].map(|name| self.row(ZFS_CACHE, name).unwrap_or(0));
        let machine = self.meminfo("MemAvailable:").map(|bytes| bytes + size.saturating_sub(least));
        self.cgroup_limits().into_iter().filter_map(left_in).chain(machine).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RAM: (u64, &str) = (8 << 30, "/proc/meminfo");

    fn machine(groups: &str, files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write(
            "proc/meminfo".into(),
            "MemTotal:        8388608 kB\nMemFree: 5 kB\nMemAvailable: 9 kB",
        );
        write("proc/self/cgroup".into(), groups);
        for (file, text) in files {
            write(format!("sys/fs/cgroup/{file}"), text);
        }
        root
    }

    #[track_caller]
    fn assert_limit(groups: &str, files: &[(&str, &str)], (bytes, source): (u64, &str)) {
        assert_eq!(
            MemoryLimit::detect_under(machine(groups, files).path()),
            Some(MemoryLimit { bytes, source: source.into() })
        );
    }

    #[test]
    fn what_is_available_is_the_least_that_the_machine_or_a_group_has_left_beside_its_cache() {
        let available =
            |groups, files: &[_]| KernelFiles { root: machine(groups, files).path() }.available();
        assert_eq!(available("0::/a", &[("a/memory.max", "max")]), Some(9 << 10));
        let stat = ("a/memory.stat", "anon 1\ninactive_file 200\nactive_file 30");
        let files = [("a/memory.max", "7000"), ("a/memory.current", "6000"), stat];
        assert_eq!(available("0::/a", &files), Some(1230));
        let files =
            [("memory/memory.limit_in_bytes", "7000"), ("memory/memory.usage_in_bytes", "8000")];
        assert_eq!(available("4:memory:/", &files), Some(0));
    }

    #[test]
    fn huge_pages_are_not_the_machines_memory() {
        let root = machine("", &[]);
        let meminfo = format!("MemTotal: {} kB\nHugetlb: {} kB", 64 << 20, 36 << 20);
        fs::write(root.path().join(MEMINFO), meminfo).unwrap();
        assert_eq!(MemoryLimit::detect_under(root.path()).unwrap().bytes, 28 << 30);
    }

    #[test]
    fn the_cache_of_zfs_is_available_down_to_its_least_size() {
        let root = machine("", &[]);
        let path = root.path().join(ZFS_CACHE);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "name type data\nc_min 4 2000\nc_max 4 90000\nsize 4 48000").unwrap();
        assert_eq!(KernelFiles { root: root.path() }.available(), Some((9 << 10) + 46000));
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
