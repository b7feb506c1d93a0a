//! The sizes that depend on the hardware. `SWATHE_GPU_TUNING=block_threads=128,tile_rows=4096` changes them without a
//! rebuild. They are read once for the process.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

const VARIABLE: &str = "SWATHE_GPU_TUNING";

struct Setting {
    name: &'static str,
    range: RangeInclusive<usize>,
    power_of_two: bool,
    #[cfg(test)]
    meaning: &'static str,
    field: fn(&mut Sizes) -> &mut usize,
}

macro_rules! sizes {
    ($(#[doc = $meaning:literal] $name:ident = $default:expr, $range:expr, $power_of_two:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct Sizes {
            $(#[doc = $meaning] pub $name: usize,)*
        }

        const DEFAULTS: Sizes = Sizes { $($name: $default),* };

        const SETTINGS: &[Setting] = &[$(Setting {
            name: stringify!($name),
            range: $range,
            power_of_two: $power_of_two,
            #[cfg(test)]
            meaning: $meaning,
            field: |sizes| &mut sizes.$name,
        }),*];
    };
}

const POWER_OF_TWO: bool = true;
const ANY: bool = false;

// The upper bounds of the tiles and of the cache keep a block within the 48 KiB of shared memory that every device has.
sizes! {
    /// Threads in a block
    block_threads = 256, 32..=1024, POWER_OF_TWO;
    /// Blocks that must fit on a multiprocessor at once, which bounds a thread's registers
    resident_blocks = 2, 1..=16, ANY;
    /// The most blocks in a launch, for each multiprocessor
    blocks_per_multiprocessor = 8, 1..=1024, ANY;
    /// The most rows that a block takes at a time; at least `block_threads`
    tile_rows = 2048, 32..=8192, POWER_OF_TWO;
    /// The fewest rows that a thread aggregates
    rows_per_thread = 16, 1..=4096, ANY;
    /// Consecutive rows that a thread aggregates before it strides on
    adjacent_rows = 4, 1..=256, POWER_OF_TWO;
    /// Shared memory for a block's aggregate states
    cache_bytes = 24 << 10, 4096..=40 << 10, ANY;
    /// Rows that a block sorts in shared memory
    sort_tile = 1024, 32..=1024, POWER_OF_TWO;
    /// Rows that a thread merges in each pass of a sort
    merge_rows = 8, 1..=256, ANY;
    /// The fewest rows for a radix sort or a radix select
    radix_rows = 1 << 16, 1..=1 << 30, ANY;
    /// The most rows that are copied to the device for one launch
    chunk_rows = 1 << 20, 1024..=1 << 30, ANY;
    /// The most bytes of Arrow batches or Parquet pages in such a chunk
    chunk_bytes = 64 << 20, 1 << 16..=1 << 32, ANY;
    /// The most bytes that a chunk of several row groups takes on the device, once it is decoded
    decoded_bytes = 1 << 30, 1 << 16..=1 << 36, ANY;
    /// Bytes in a slab of pinned host memory, and so in one copy
    slab_bytes = 4 << 20, 4096..=1 << 30, POWER_OF_TWO;
    /// Slabs that a stream fills before it waits for their copies
    slabs_in_flight = 4, 1..=64, ANY;
    /// How long a session is idle before it gives freed memory back to the device
    idle_milliseconds = 2000, 1..=86_400_000, ANY;
}

static CHOSEN: LazyLock<Result<Sizes, String>> = LazyLock::new(|| {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    parse(&text.to_string_lossy()).map_err(|problem| format!("{VARIABLE}: {problem}"))
});

/// Says what is wrong with the variable. A session does not start unless this passes.
pub(crate) fn check() -> Result<(), String> {
    CHOSEN.clone().map(drop)
}

pub(crate) fn sizes() -> &'static Sizes {
    CHOSEN.as_ref().unwrap_or(&DEFAULTS)
}

fn parse(text: &str) -> Result<Sizes, String> {
    let mut sizes = DEFAULTS;
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let setting = SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| {
            let names: Vec<_> = SETTINGS.iter().map(|setting| setting.name).collect();
            format!("there is no size '{name}'; the sizes are {}", names.join(", "))
        })?;
        let allowed =
            |value: &usize| setting.range.contains(value) && (value.is_power_of_two() || !setting.power_of_two);
        let wrong = || format!("{name} is '{value}', and must be {}", setting.values());
        *(setting.field)(&mut sizes) = value.parse().ok().filter(allowed).ok_or_else(wrong)?;
    }
    match sizes.tile_rows >= sizes.block_threads {
        true => Ok(sizes),
        false => Err(format!("tile_rows is {}, and must be at least block_threads", sizes.tile_rows)),
    }
}

impl Setting {
    fn values(&self) -> String {
        let kind = if self.power_of_two { "a power of two" } else { "a number" };
        format!("{kind} from {} to {}", self.range.start(), self.range.end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_sizes_change() {
        assert_eq!(parse(""), Ok(DEFAULTS));
        assert_eq!(
            parse("block_threads=64, merge_rows=3,"),
            Ok(Sizes { block_threads: 64, merge_rows: 3, ..DEFAULTS })
        );
    }

    #[test]
    fn a_size_that_would_break_a_kernel_is_refused() {
        for (text, problem) in [
            ("threads=64", "there is no size 'threads'; the sizes are block_threads, "),
            ("block_threads=96", "block_threads is '96', and must be a power of two from 32 to 1024"),
            ("sort_tile=2048", "sort_tile is '2048'"),
            ("merge_rows=0", "merge_rows is '0', and must be a number from 1 to 256"),
            ("merge_rows", "merge_rows is ''"),
            ("tile_rows=128", "tile_rows is 128, and must be at least block_threads"),
        ] {
            assert!(parse(text).unwrap_err().starts_with(problem), "{text}");
        }
    }

    #[test]
    fn the_manual_lists_them() {
        let row = |setting @ Setting { name, meaning, field, .. }: &Setting| {
            format!("| `{name}` | {} | {} | {} |\n", field(&mut DEFAULTS.clone()), setting.values(), meaning.trim())
        };
        let table: String = SETTINGS.iter().map(row).collect();
        assert!(include_str!("../../../docs/gpu.md").contains(&table), "docs/gpu.md should have:\n{table}");
    }
}
