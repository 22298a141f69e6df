//! Finds the other programs that `ssc` runs.

use std::env;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

/// Looks beside this program as it was invoked, since that may be a link in a folder of tools.
pub fn find(program: &str) -> Option<PathBuf> {
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let runnable = |file: &PathBuf| file.is_file() && access(file, Access::EXEC_OK).is_ok();
    let invoked = PathBuf::from(env::args_os().next().unwrap_or_default());
    let own_folder = match invoked.parent() {
        Some(folder) if folder != Path::new("") => Some(folder),
        _ => path.iter().find(|folder| runnable(&folder.join(&invoked))).map(PathBuf::as_path),
    };
    let folders = own_folder.into_iter().chain(path.iter().map(PathBuf::as_path));
    // An ordinary user's PATH lacks it.
    let mut files = folders.chain([Path::new("/usr/sbin")]).map(|folder| folder.join(program));
    files.find(runnable)
}
