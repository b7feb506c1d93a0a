//! The columns of a table of CSV files, from each file's header and a sample of its rows.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use rayon::prelude::*;

use super::rows::RowReader;
use super::types::{InferredType, Spelling, TypeEvidence, TypeInference};
use super::{CsvFile, CsvOptions, CsvTable, footer, header, options};
use crate::read::bad_rows::{Rejected, check_count};
use crate::read::numbers::NumberRange;
use crate::read::text::TextFile;
use crate::read::text_cause::{Example, TextCause, TextReason};
use crate::read::{Decoder, FormatDecoder, Inspected};
use crate::schema::{find_name, wider};
use crate::store::{ListedFile, Place};

/// A table of up to the first size is read whole to infer its types. A larger one gives a sample of the second size.
const WHOLE_BYTES: u64 = 64 << 20;
const SAMPLE_BYTES: u64 = 8 << 20;
/// A file's sample is spread over it, from its first rows to its last, in windows of this size.
const WINDOW_BYTES: u64 = 256 << 10;
const PIECE_BYTES: u64 = 4 << 20;
/// The assumed compression ratio, for estimating a file's rows.
const COMPRESSION_RATIO: u64 = 4;
const BLOCK_ROWS: usize = 4096;

struct SampledFile {
    file: CsvFile,
    columns: Vec<TypeEvidence>,
    /// Whether each column has any text at all, be it only `NA`.
    filled: Vec<bool>,
    rows: u64,
    rejected: Vec<Rejected>,
}

pub(in crate::read) fn inspect(
    root: &Place,
    listed: &[ListedFile],
    options: &CsvOptions,
    rejects: bool,
) -> Result<Inspected> {
    let (inference, total) = (TypeInference::new(options), listed.iter().map(|file| file.size).sum::<u64>());
    let one = |file: &ListedFile| {
        let text = TextFile::open(file.place(root), file.size, options.encoding.as_deref())?;
        let share = |bytes: u64| (u128::from(bytes) * u128::from(file.size) / u128::from(total)) as u64;
        let budget = match total <= WHOLE_BYTES {
            _ if options.sample_all => u64::MAX,
            true => share(WHOLE_BYTES),
            false => share(SAMPLE_BYTES),
        };
        sample(text, budget.max(WINDOW_BYTES / 4), options, &inference, rejects)
    };
    let files: Vec<Result<_>> = listed.par_iter().map(one).collect();
    let mut files: Vec<Option<SampledFile>> = files.into_iter().collect::<Result<_>>()?;
    let mut rejected: Vec<_> = files.iter_mut().flatten().flat_map(|file| std::mem::take(&mut file.rejected)).collect();
    let rows = files.iter().map(|file| file.as_ref().map(|file| file.rows)).collect();
    let files = listed.iter().zip(files).filter_map(|(listed, file)| Some((listed.path.clone(), file?))).collect();
    let (schema, mut table, text_causes) = merge_samples(root, files, options, &inference)?;
    if rejects {
        let mistyped = |(path, file): (&String, &CsvFile)| Ok((path.clone(), table.mistyped(file, &schema)?));
        let mut mistyped: HashMap<_, _> = table.files.par_iter().map(mistyped).collect::<Result<_>>()?;
        for (path, file) in &mut table.files {
            rejected.extend(file.text.reject(mistyped.remove(path).unwrap_or_default())?);
        }
        check_count(root, rejected.len())?;
        rejected.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    }
    let decoder = Decoder { text_causes, rejected, ..Decoder::new(root, FormatDecoder::Csv(table)) };
    Ok(Inspected { schema: Arc::new(schema), rows, decoder })
}

fn sample(
    text: TextFile,
    budget: u64,
    options: &CsvOptions,
    inference: &TypeInference,
    rejects: bool,
) -> Result<Option<SampledFile>> {
    let Some(header) = header::read(&text, options, inference)? else { return Ok(None) };
    let (size, width) = (text.size, header.names.len());
    let rows = size * if text.is_plain() { 1 } else { COMPRESSION_RATIO } / header.row_bytes;
    let end = footer::end_of_rows(&text, header.rows, header.syntax.delimiter, options.skip_footer)?;
    if width == 1 && options.keep_blank_rows.is_none() {
        footer::check_blank_end(&text, header.rows..end)?;
    }
    let mut file = Arc::new(CsvFile {
        end,
        text,
        syntax: header.syntax,
        names: header.names,
        rows: header.rows,
        columns: BTreeMap::new(),
        null_values: options.null_values.clone(),
        pad_rows: options.pad_rows,
        keep_blank_rows: options.keep_blank_rows.unwrap_or(width == 1),
        doubts_quotes: options.quote.is_none() && options.escape.is_none() && b"\t|".contains(&header.syntax.delimiter),
        in_one_piece: options.in_one_piece,
    });
    let mut rejected = Vec::new();
    if rejects {
        let malformed = RowReader::open(&file, 0..size)?.malformed()?;
        rejected = Arc::make_mut(&mut file).text.reject(malformed)?;
    }
    let is_whole = budget >= size;
    let windows: Vec<Range<u64>> = match (budget / WINDOW_BYTES).max(2) {
        _ if !file.can_split() => std::iter::once(0..size).collect(),
        _ if is_whole => (0..size).step_by(PIECE_BYTES as usize).map(|start| start..start + PIECE_BYTES).collect(),
        count => {
            let length = budget / count;
            (0..count)
                .map(|window| size - (size - length) / (count - 1) * window)
                .rev()
                .map(|end| end - length..end)
                .collect()
        }
    };

    let observe = |window: Range<u64>, (columns, filled): &mut (Vec<TypeEvidence>, Vec<bool>)| {
        let mut rows = RowReader::open(&file, window)?;
        while let Some(block) =
            rows.next(BLOCK_ROWS)?.filter(|block| file.can_split() || block.offset < budget.saturating_add(file.rows))
        {
            for (position, (evidence, filled)) in columns.iter_mut().zip(&mut *filled).enumerate() {
                for cell in block.column(position) {
                    if evidence.is_settled() {
                        break;
                    }
                    let text = block.text[cell.start as usize..cell.end as usize].trim();
                    *filled |= !text.is_empty();
                    if !file.is_null(text) {
                        inference.observe(evidence, text, block.offset + u64::from(cell.start));
                    }
                }
            }
        }
        Result::<()>::Ok(())
    };
    let nothing = || (vec![TypeEvidence::default(); width], vec![false; width]);
    let window = |(number, window): (usize, Range<u64>)| {
        let mut seen = nothing();
        // The first window starts with the rows, and not where its share of the file would.
        let outcome = observe(if number == 0 { 0..window.end } else { window }, &mut seen);
        // A window after a gap may start inside quotes, so its error is ignored. If the error is real, the scan will
        // report it.
        outcome.or_else(|error_at| if is_whole || number == 0 { Err(error_at) } else { Ok(()) }).map(|()| seen)
    };
    let (mut columns, mut filled) = nothing();
    for seen in windows.into_par_iter().enumerate().map(window).collect::<Vec<Result<_>>>() {
        let (more, more_filled) = seen?;
        columns.iter_mut().zip(&more).for_each(|(column, more)| column.merge(more));
        filled.iter_mut().zip(more_filled).for_each(|(filled, more)| *filled |= more);
    }
    Ok(Some(SampledFile { file: Arc::unwrap_or_clone(file), columns, filled, rows, rejected }))
}

/// Matches the files' columns by name, ignoring letter case where that is unambiguous.
fn match_columns(files: &mut [(String, SampledFile)]) -> Vec<String> {
    let (mut names, mut exact, mut similar) = (Vec::<String>::new(), HashMap::new(), HashMap::new());
    for (_, SampledFile { file, filled, .. }) in files {
        // Spreadsheets add empty columns on the right.
        let has_header = file.names.iter().any(|name| !name.is_empty());
        let used =
            file.names.iter().zip(&*filled).rposition(|(name, filled)| !name.is_empty() || *filled || !has_header);
        let own = header::distinct_names(&file.names[..used.map_or(0, |last| last + 1)]);
        for (position, name) in own.iter().enumerate() {
            let twin = || similar.get(&name.to_lowercase()).filter(|column: &&usize| !own.contains(&names[**column]));
            let known = exact.get(name).or_else(twin).copied().filter(|column| !file.columns.contains_key(column));
            let column = known.unwrap_or_else(|| {
                exact.insert(name.clone(), names.len());
                similar.insert(name.to_lowercase(), names.len());
                names.push(name.clone());
                names.len() - 1
            });
            file.columns.insert(column, (position, Spelling::default()));
        }
    }
    names
}

/// One column's type in all the files so far.
struct MergedType {
    data_type: DataType,
    numbers: NumberRange,
    /// The value that made it text.
    culprit: Option<TextReason>,
}

impl MergedType {
    fn add(&mut self, found: &InferredType, evidence: &TypeEvidence, text: &TextFile) {
        let was_text = self.data_type.is_string();
        self.data_type = match found.numbers {
            Some(numbers) if self.data_type.is_null() || self.data_type.is_numeric() => {
                self.numbers.merge(&numbers);
                self.numbers.data_type(&DataType::Utf8View)
            }
            _ => wider(&self.data_type, &found.data_type).unwrap_or(DataType::Utf8View),
        };
        if self.data_type.is_string() && !was_text {
            let quoted = |value: &Example| Example { text: format!("'{}'", value.text), ..*value };
            let value = evidence.culprit.as_ref().or(evidence.first.as_ref()).map(quoted);
            self.culprit = value.map(|value| TextReason::Value(text.clone(), value));
        }
    }
}

fn merge_samples(
    root: &Place,
    mut files: Vec<(String, SampledFile)>,
    options: &CsvOptions,
    inference: &TypeInference,
) -> Result<(Schema, CsvTable, Vec<TextCause>)> {
    let names = match_columns(&mut files);
    let mut whole = vec![TypeEvidence::default(); names.len()];
    for (_, sampled) in &files {
        sampled
            .file
            .columns
            .iter()
            .for_each(|(column, (position, _))| whole[*column].merge(&sampled.columns[*position]));
    }

    let unknown = |_| MergedType { data_type: DataType::Null, numbers: NumberRange::default(), culprit: None };
    let (mut table, mut merged) = (CsvTable::default(), names.iter().map(unknown).collect::<Vec<_>>());
    let has_rows = files.iter().any(|(_, sampled)| sampled.filled.contains(&true));
    let mut ambiguities = BTreeMap::new();
    for (path, SampledFile { mut file, mut columns, .. }) in files {
        file.columns.iter().for_each(|(column, (position, _))| columns[*position].learn_dates_from(&whole[*column]));
        let mut inferred = inference.decide(&columns, file.syntax.delimiter);
        for (column, (position, spelling)) in &mut file.columns {
            let (found, evidence) = (&mut inferred[*position], &columns[*position]);
            merged[*column].add(found, evidence, &file.text);
            spelling.point = found.spelling.point.or(options.decimal.filter(|_| !found.data_type.is_numeric()));
            spelling.date = found.spelling.date.take().or(options.date_format.clone());
            if let Some((ambiguity, first)) = found.ambiguity.take().zip(evidence.first.as_ref()) {
                ambiguities.entry(*column).or_insert((path.clone(), first.offset, *position, ambiguity));
            }
        }
        table.files.insert(path, file);
    }
    for (column, (_, spelling)) in table.files.values_mut().flat_map(|file| &mut file.columns) {
        spelling.as_double = merged[*column].numbers.as_double;
    }

    let is_text = |merged: &MergedType| merged.data_type.is_null() || options.all_text;
    let mut types: Vec<_> = merged
        .iter()
        .map(|merged| if is_text(merged) { DataType::Utf8View } else { merged.data_type.clone() })
        .collect();
    for (name, declared) in &options.types {
        let found = find_name(names.iter().map(String::as_str), name)
            .and_then(|name| names.iter().position(|other| other == name));
        let column = found.ok_or_else(|| {
            plan_datafusion_err!("read_csv: types names \"{name}\", and the columns are {}", names.join(", "))
        })?;
        types[column] = options::data_type(declared).unwrap_or(DataType::Utf8View);
        table.declared.insert(column);
    }
    for (column, (path, offset, position, ambiguity)) in
        ambiguities.into_iter().filter(|(column, _)| !types[*column].is_string())
    {
        let what = format!("{ambiguity}, or types => {{'{}': 'VARCHAR'}}", names[column]);
        table.ambiguities.insert(column, table.files[&path].error_at(offset, position, &what).message().into_owned());
    }
    let mut causes = Vec::new();
    for (column, MergedType { data_type, culprit, .. }) in merged.into_iter().enumerate() {
        let (reason, advice) = match culprit {
            _ if options.all_text || table.declared.contains(&column) => continue,
            Some(reason) if whole[column].looks_typed() => {
                (reason, "mend that cell, give read_csv null_values or types, or use TRY_CAST")
            }
            _ if !data_type.is_null() => continue,
            _ if has_rows => (TextReason::NoValues(root.clone()), "give read_csv types"),
            _ => (TextReason::NoRows(root.clone()), "give read_csv types"),
        };
        causes.push(TextCause { column: names[column].clone(), field: String::new(), reason, advice });
    }
    let fields: Vec<_> =
        names.into_iter().zip(types).map(|(name, data_type)| Field::new(name, data_type, true)).collect();
    Ok((Schema::new(fields), table, causes))
}
