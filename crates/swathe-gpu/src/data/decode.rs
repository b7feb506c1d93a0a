//! From Parquet pages to packed columns, with `kernels/decompress.cu` and `kernels/pages.cu`.
//!
//! A column chunk crosses the bus as it is stored, into a buffer that also has room for its pages once they are
//! decompressed. Text points into that buffer. Three launches then serve all the chunks of all the row groups: one
//! decompresses, one finds the entries of text dictionaries, and one decodes the data pages.

use std::sync::Arc;

use datafusion::arrow::datatypes::ToByteSlice;
use swathe_cpu::encoded::{Codec, ColumnChunk, Content, EncodedGroup, EncodedPage, Levels, PageList, Storage};

use super::fixed_kernels::FixedKernels;
use super::table::Table;
use super::upload::upload;
use crate::abi::{PAGE_BIG_ENDIAN, PAGE_CODES, PAGE_KEEPS_CODES, PAGE_PLAIN, PAGE_RUNS, PAGE_SIGNED, PAGE_TEXT};
use crate::cuda::{Buffer, Column, Dictionary, Encoding, Stream};
use crate::error::GpuResult;
use crate::ir::ValueRange;
use crate::support::ValueKind;
use crate::tuning::sizes;

const WARP_THREADS: usize = 32;
/// The results start with a word for each launch that says whether it found damage, after one that stays zero.
const DAMAGE_WORDS: usize = 4;
/// Then each column has these: its greatest order key, the complement of its least, and whether it has a NULL.
const FOUND_WORDS: usize = 3;

/// A row group, and the chunks of the columns that a pipeline reads.
pub(crate) struct FetchedGroup {
    pub group: EncodedGroup,
    pub chunks: Vec<ColumnChunk>,
}

/// One table for each of `groups`, whose chunks are of `columns`. Those among `coded` get a dictionary. `None` if a page is
/// damaged, or such a column has too many values.
pub(crate) fn decode(
    stream: &Stream,
    groups: &[FetchedGroup],
    columns: &[(usize, ValueKind)],
    coded: &[usize],
) -> GpuResult<Option<Vec<Table>>> {
    let results = stream.zeroed(8 * (DAMAGE_WORDS + FOUND_WORDS * (groups.len() * columns.len() + 1)))?;
    let mut decoder = Decoder::new(stream, results);
    let (mut tables, mut from_pages, mut on_host) = (Vec::new(), Vec::new(), 0);
    for FetchedGroup { group, chunks } in groups {
        let mut table = Table { rows: group.rows(), ..Table::default() };
        for (&(position, kind), chunk) in columns.iter().zip(chunks) {
            let column = match chunk {
                ColumnChunk::Pages(list) => {
                    from_pages.push((tables.len(), position, kind));
                    Some(decoder.add(list, kind, table.rows, from_pages.len())?)
                }
                ColumnChunk::Decoded(arrays) => {
                    on_host += u64::from(group.is_in_file(position));
                    upload(stream, &arrays.iter().collect::<Vec<_>>(), coded.contains(&position))?
                }
            };
            let Some(column) = column else { return Ok(None) };
            table.columns.insert(position, column);
        }
        tables.push(table);
    }
    if !from_pages.is_empty() {
        let Some(found) = decoder.run()? else { return Ok(None) };
        for ((table, position, kind), found) in from_pages.into_iter().zip(found.chunks(FOUND_WORDS).skip(1)) {
            tables[table].columns.entry(position).and_modify(|column| fit(column, kind, found));
        }
    }
    stream.meter.lock().chunks_decoded_on_host += on_host;
    Ok(Some(tables))
}

fn is_signed(kind: ValueKind) -> bool {
    !matches!(kind, ValueKind::Boolean | ValueKind::Integer { signed: false, .. })
}

/// Notes what the kernel found in a column. The footer's statistics are not trusted, since ranges size arrays.
fn fit(column: &mut Column, kind: ValueKind, found: &[u64]) {
    if found[2] == 0 {
        column.valid = None;
    }
    if !matches!(kind, ValueKind::Text | ValueKind::Float { .. }) && column.width <= 8 {
        let [least, most] = [!found[1], found[0]].map(|key| i128::from(key) - (i128::from(is_signed(kind)) << 63));
        column.range = Some(if least <= most { ValueRange::new(least, most) } else { ValueRange::new(0, 0) });
    }
}

/// The jobs of the three launches, laid out as the kernels' `Block`, `PagedColumn` and `Page`.
struct Decoder<'a> {
    stream: &'a Stream,
    results: Buffer,
    blocks: Vec<[u64; 5]>,
    columns: Vec<[u64; 9]>,
    dictionaries: Vec<[u64; 9]>,
    pages: Vec<[u64; 9]>,
    page_count: usize,
    held: Vec<Buffer>,
}

impl<'a> Decoder<'a> {
    fn new(stream: &'a Stream, results: Buffer) -> Self {
        let (blocks, columns, dictionaries, pages) = Default::default();
        Self { stream, held: vec![results.clone()], results, blocks, columns, dictionaries, pages, page_count: 0 }
    }

    fn allocate(&mut self, bytes: usize) -> GpuResult<Buffer> {
        self.stream.allocate_padded(bytes).inspect(|buffer| self.held.push(buffer.clone()))
    }

    /// The address of the findings with this `number`. Those of dictionaries go to number 0.
    fn found(&self, number: usize) -> u64 {
        self.results.address() + 8 * (DAMAGE_WORDS + FOUND_WORDS * number) as u64
    }

    /// Copies the chunk to the device. Gives its buffer, and where each page's body will be once it is decompressed.
    fn copy(&mut self, list: &PageList) -> GpuResult<(Buffer, Vec<u64>)> {
        let compressed = list.pages.iter().filter(|page| page.codec != Codec::None);
        let heap = self.allocate(list.bytes.len() + compressed.map(|page| page.size).sum::<usize>())?;
        self.stream.write(&heap, 0, &list.bytes)?;
        let mut end = heap.address() + list.bytes.len() as u64;
        let body = |page: &EncodedPage| {
            let stored = heap.address() + page.body.start as u64;
            if page.codec == Codec::None {
                return stored;
            }
            self.blocks.push([
                stored,
                end,
                page.body.len() as u64,
                page.size as u64,
                (page.codec == Codec::Lz4).into(),
            ]);
            end += page.size as u64;
            end - page.size as u64
        };
        let bodies = list.pages.iter().map(body).collect();
        Ok((heap, bodies))
    }

    /// The column that the launches will fill.
    fn add(&mut self, list: &PageList, kind: ValueKind, rows: usize, number: usize) -> GpuResult<Column> {
        let (heap, bodies) = self.copy(list)?;
        let has_dictionary = list.pages[0].content == Content::Dictionary;
        let values_listed = if has_dictionary { list.pages[0].count } else { 0 };
        let (keeps_codes, stored_bytes) = (kind.is_text() && list.is_all_codes(), list.storage.bytes() as u64);
        let job = |page: &EncodedPage, body: u64, column: usize, first_row: usize| {
            let content = match page.content {
                Content::Dictionary | Content::Plain => PAGE_PLAIN,
                Content::Codes => PAGE_CODES,
                Content::Runs => PAGE_RUNS,
            };
            let (levels, levels_bytes) = match &page.levels {
                Levels::Apart(at) => (heap.address() as usize + at.start, at.len()),
                _ => (0, 0),
            };
            let in_body = (page.levels == Levels::InBody).into();
            [column, content, first_row, page.count, body as usize, levels, page.size, levels_bytes, in_body]
                .map(|word| word as u64)
        };

        let mut entries = None;
        if has_dictionary && kind.is_text() {
            // A NULL is given the code after the last, whose entry is empty.
            let views = entries.insert(self.allocate(kind.bytes() * (values_listed + 1))?);
            self.stream.fill(views, kind.bytes() * values_listed, kind.bytes(), 0)?;
            self.dictionaries.push(job(&list.pages[0], bodies[0], self.columns.len(), 0));
            let (width, flags) = (kind.bytes() as u64, PAGE_TEXT as u64);
            self.columns.push([views.address(), 0, stored_bytes, width, flags, heap.address(), 0, 0, self.found(0)]);
        }
        let mut first_row = 0;
        for (page, &body) in list.pages.iter().zip(&bodies).skip(has_dictionary.into()) {
            self.pages.push(job(page, body, self.columns.len(), first_row));
            first_row += page.count;
        }
        self.page_count += list.pages.len();

        let width = match kind {
            _ if keeps_codes => ValueRange::bytes_for(values_listed as u128),
            ValueKind::Decimal { .. } if stored_bytes <= 8 => 8,
            _ => kind.bytes(),
        };
        let (values, valid) =
            (self.allocate(rows * width)?, list.may_have_nulls.then(|| self.allocate(rows)).transpose()?);
        let flag = |is_set: bool, flag: usize| if is_set { flag as u64 } else { 0 };
        self.columns.push([
            values.address(),
            valid.as_ref().map_or(0, Buffer::address),
            stored_bytes,
            width as u64,
            flag(is_signed(kind), PAGE_SIGNED)
                | flag(matches!(list.storage, Storage::BigEndian(_)), PAGE_BIG_ENDIAN)
                | flag(kind.is_text(), PAGE_TEXT)
                | flag(keeps_codes, PAGE_KEEPS_CODES),
            heap.address(),
            entries.as_ref().map_or(bodies[0], Buffer::address),
            values_listed as u64,
            self.found(number),
        ]);
        let encoding = match (entries.filter(|_| keeps_codes), list.dictionary.clone()) {
            _ if !kind.is_text() => Encoding::Distances { base: 0 },
            (Some(entries), Some(values)) => {
                Encoding::Codes(Arc::new(Dictionary { values, entries, heap: Some(heap) }))
            }
            (entries, _) => Encoding::Offsets { heap: Some(heap), entries },
        };
        Ok(Column { valid, ..Column::new(values, width, encoding) })
    }

    /// Gives the findings, or `None` if a page is damaged. The longest jobs go first, so that the launch does not end with one.
    fn run(mut self) -> GpuResult<Option<Vec<u64>>> {
        self.blocks.sort_by_key(|block| std::cmp::Reverse(block[3]));
        self.pages.sort_by_key(|page| std::cmp::Reverse(page[3]));
        let words = [
            self.dictionaries.as_flattened(),
            self.pages.as_flattened(),
            self.columns.as_flattened(),
            self.blocks.as_flattened(),
        ];
        let jobs = self.stream.upload(words.concat().to_byte_slice())?;
        let start =
            |part: usize| jobs.address() + words[..part].iter().map(|words| size_of_val(*words) as u64).sum::<u64>();

        let (kernels, mut damaged) = (FixedKernels::of_pages(self.stream)?, self.results.address());
        let launches = [
            ("decompress_pages", start(3), self.blocks.len()),
            ("decode_pages", start(0), self.dictionaries.len()),
            ("decode_pages", start(1), self.pages.len()),
        ];
        for (kernel, first, count) in launches.into_iter().filter(|(.., count)| *count > 0) {
            let blocks = self.stream.blocks(count, sizes().block_threads / WARP_THREADS);
            kernels.launch(
                kernel,
                blocks,
                &[first, count as u64, damaged + 8, damaged, start(2)],
                self.held.iter().chain([&jobs]),
            )?;
            damaged += 8;
        }
        let results = self.stream.download(&[(&self.results, self.results.bytes())])?.pop().unwrap_or_default();
        let (damage, found) = results.typed_data::<u64>().split_at(DAMAGE_WORDS);
        let is_sound = damage.iter().all(|word| *word == 0);
        self.stream.meter.lock().pages_decoded += if is_sound { self.page_count as u64 } else { 0 };
        Ok(is_sound.then(|| found.to_vec()))
    }
}
