//! The hand-written CUDA in `kernels/`, which is built into the binary. A file of the same name in the folder
//! `SWATHE_GPU_KERNELS` replaces one without a rebuild. The folder is read once for the process.

use std::path::Path;
use std::sync::LazyLock;

const VARIABLE: &str = "SWATHE_GPU_KERNELS";

macro_rules! sources {
    ($($name:ident),*) => {
        /// The text of each file, by its name.
        pub(crate) struct KernelSources {
            $(pub $name: String,)*
        }

        impl KernelSources {
            fn built_in() -> Self {
                Self { $($name: include_str!(concat!("../kernels/", stringify!($name), ".cu")).into()),* }
            }

            fn named(&mut self, name: &str) -> Option<&mut String> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)*
                    _ => None,
                }
            }
        }
    };
}

#[rustfmt::skip]
sources!(
    aggregate, boundaries, columns, decompress, emit, hashes, indexes, ordering, pages, parsing, probes, radix, reduce, scan,
    sizing, sort, states, strings, tables, text, tiles, time, tree, values, visit, windows
);

static CHOSEN: LazyLock<(KernelSources, Result<(), String>)> = LazyLock::new(|| {
    let mut sources = KernelSources::built_in();
    let folder = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty());
    let replaced = folder.map_or(Ok(()), |folder| sources.replace_from(folder.as_ref()));
    (sources, replaced.map_err(|problem| format!("{VARIABLE}: {problem}")))
});

/// Says what is wrong with the folder. A session does not start unless this passes.
pub(crate) fn check() -> Result<(), String> {
    CHOSEN.1.clone()
}

pub(crate) fn kernel_sources() -> &'static KernelSources {
    &CHOSEN.0
}

impl KernelSources {
    fn replace_from(&mut self, folder: &Path) -> Result<(), String> {
        let unreadable = |path: &Path, error| format!("cannot read '{}': {error}", path.display());
        for entry in std::fs::read_dir(folder).map_err(|error| unreadable(folder, error))? {
            let path = entry.map_err(|error| unreadable(folder, error))?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".cu")) {
                let text = self.named(name).ok_or_else(|| format!("'{}' replaces no built-in file", path.display()))?;
                *text = std::fs::read_to_string(&path).map_err(|error| unreadable(&path, error))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_replaces_the_files_that_it_has_and_may_have_no_other_kernel() {
        let (folder, mut sources) = (tempfile::tempdir().unwrap(), KernelSources::built_in());
        std::fs::write(folder.path().join("scan.cu"), "changed").unwrap();
        std::fs::write(folder.path().join("scan.cu~"), "an editor's backup").unwrap();
        sources.replace_from(folder.path()).unwrap();
        assert!(sources.scan == "changed" && sources.sort.contains("merge_runs"));

        std::fs::write(folder.path().join("scans.cu"), "").unwrap();
        assert!(sources.replace_from(folder.path()).unwrap_err().contains("scans.cu' replaces no built-in file"));
        assert!(sources.replace_from(&folder.path().join("none")).unwrap_err().contains("cannot read"));
    }
}
