//! Which files of a folder belong to its table. One that holds data is never left out in silence.

use std::io::{self, Read, Seek, SeekFrom};

use datafusion::error::Result;
use rayon::prelude::*;
use swathe_core::fail;

use crate::Format;
use crate::format::{compression, extension};
use crate::store::{ListedFile, Place};

const PARQUET_MAGIC: &[u8; 4] = b"PAR1";
const HEAD_BYTES: u64 = 64 << 10;
/// Extensions of tables that Swathe does not read, and of archives that may hold some.
const UNREAD_DATA: [&str; 10] = ["avro", "orc", "xls", "xlsx", "zip", "bz2", "xz", "lz4", "snappy", "deflate"];
/// Words in the names of the JSON files with which writers describe their other files.
const DESCRIPTIONS: [&str; 10] =
    ["schema", "meta", "metadata", "manifest", "info", "config", "stats", "summary", "description", "datapackage"];

/// What a file holds, if it is data.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Data {
    Of(Format),
    Unread,
}

/// The format of a folder's table, and its files. `asked` is the format that the user chose, and then files that are
/// named for other formats are left out.
pub(crate) fn choose(asked: Option<Format>, root: &Place, files: Vec<ListedFile>) -> Result<(Format, Vec<ListedFile>)> {
    let named = || files.iter().filter(|file| file.size > 0).filter_map(|file| Format::of_file(file.name()));
    // JSON is the last choice, since it is what writers describe their other files in.
    let rank = |format: &Format| (*format != Format::Parquet, *format == Format::Json);
    let format = asked.or_else(|| named().min_by_key(rank)).unwrap_or(Format::Parquet);
    let has_named = named().any(|found| found == format);
    let (mut members, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| match format {
        Format::Parquet => format.may_hold(file.name()),
        _ => Format::of_file(file.name()) == has_named.then_some(format),
    });

    let may_be_missed =
        |file: &ListedFile| file.size > 0 && (asked.is_none() || Format::of_file(file.name()).is_none());
    let examined = |file: ListedFile| {
        let place = file.place(root);
        Ok((data_in(&place, &file).map_err(|error| place.unreadable(error))?, file))
    };
    for (data, other) in others.into_par_iter().filter(may_be_missed).map(examined).collect::<Result<Vec<_>>>()? {
        match data {
            Some(data) if asked.is_some() => members.extend((data == Data::Of(format)).then_some(other)),
            Some(_) => return left_out(root, &other, members.first()),
            None => {}
        }
    }
    members.sort_by(|a, b| a.path.cmp(&b.path));
    Ok((format, members))
}

fn left_out<T>(root: &Place, other: &ListedFile, member: Option<&ListedFile>) -> Result<T> {
    let other = root.join(&other.path);
    let what = match member {
        Some(member) => format!("'{}' and '{other}' have different formats or extensions", root.join(&member.path)),
        None => format!("'{other}' does not have the extension of a format that Swathe reads"),
    };
    fail!(BadData, "{what}; choose with a glob, or with read_parquet, read_csv, read_json or read_arrow")
}

/// Goes by the file's name where that is enough, and else by its first and last bytes.
fn data_in(place: &Place, file: &ListedFile) -> io::Result<Option<Data>> {
    let (name, extension) = (file.name(), extension(file.name()));
    match (Format::of_file(name), extension.as_deref()) {
        (Some(format), _) if extension.as_deref() != Some("json") => return Ok(Some(Data::Of(format))),
        (Some(format), _) if !describes_other_files(name) => return Ok(Some(Data::Of(format))),
        (_, Some(extension)) if UNREAD_DATA.contains(&extension) && !is_parquet(place, file)? => {
            return Ok(Some(Data::Unread));
        }
        _ if compression(name).1.is_some() => {
            return Ok(Some(Data::Of(if extension.as_deref() == Some("json") { Format::Json } else { Format::Csv })));
        }
        _ => {}
    }
    let mut head = Vec::new();
    place.open(file.size)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    let may_be_csv = extension.is_none_or(|extension| ["txt", "tab", "dat"].contains(&extension.as_str()))
        || name.split('.').skip(1).any(|part| Format::named(part) == Some(Format::Csv));
    Ok(match head.as_slice() {
        head if head.starts_with(PARQUET_MAGIC) => is_parquet(place, file)?.then_some(Data::Of(Format::Parquet)),
        head if head.starts_with(b"ARROW1") => Some(Data::Of(Format::Arrow)),
        head => format_of_text(head, may_be_csv).map(Data::Of),
    })
}

/// One JSON value may be a row as well as a description, so only its name can tell.
fn describes_other_files(name: &str) -> bool {
    name.to_lowercase().split(|letter: char| !letter.is_alphabetic()).any(|word| DESCRIPTIONS.contains(&word))
}

/// Whether it is a whole Parquet file, and not one that is still being written.
fn is_parquet(place: &Place, file: &ListedFile) -> io::Result<bool> {
    let (mut bytes, mut tail) = (place.open(file.size)?, Vec::new());
    bytes.seek(SeekFrom::Start(file.size.saturating_sub(PARQUET_MAGIC.len() as u64)))?;
    bytes.read_to_end(&mut tail)?;
    Ok(tail == PARQUET_MAGIC)
}

/// Text is data if it starts with two JSON objects on lines of their own, or with two lines of as many cells.
fn format_of_text(head: &[u8], may_be_csv: bool) -> Option<Format> {
    let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let (first, second) = (lines.next()?, lines.next()?);
    if first.starts_with(b"{") && first.ends_with(b"}") && second.starts_with(b"{") {
        return Some(Format::Json);
    }
    let separates = |separator: &u8| {
        let count = |line| memchr::memchr_iter(*separator, line).count();
        count(first) > 0 && count(first) == count(second)
    };
    (may_be_csv && b",;\t|".iter().any(separates)).then_some(Format::Csv)
}
