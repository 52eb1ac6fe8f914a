//! Names the build after its commit, such as `0.1.0+20270101.021356.e50abbf`. Later commits' names sort later, also for
//! dpkg. Outside a checkout the name is the version.

use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").env("TZ", "UTC").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
    Some(text.trim().into())
}

fn commit() -> Option<String> {
    // An unpacked crate may lie in some other project's checkout.
    git(&["ls-files", "--error-unmatch", "Cargo.toml"])?;
    // One of these changes whenever the checkout moves to another commit. For a missing one Cargo would always rebuild.
    let paths = git(&["rev-parse", "--git-path", "HEAD", "--git-path", "logs/HEAD"])?;
    for path in paths.lines().filter(|path| Path::new(path).exists()) {
        println!("cargo::rerun-if-changed={path}");
    }
    let date = "--date=format-local:%Y%m%d.%H%M%S";
    git(&["log", "-1", "--no-show-signature", date, "--format=+%cd.%h"])
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let (version, commit) = (env!("CARGO_PKG_VERSION"), commit().unwrap_or_default());
    println!("cargo::rustc-env=CUZK_BUILD={version}{commit}");
}
