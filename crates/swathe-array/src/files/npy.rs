//! NumPy's `.npy` files: a header, and then the values in C or Fortran order.

use std::io::{BufReader, Seek};
use std::ops::Range;

use datafusion::error::Result;
use npyz::{Endianness, NpyHeader, Order};
use serde::{Deserialize, Serialize};
use swathe_core::ErrorKind::{BadData, Unsupported};
use swathe_table::{FileDraft, Location};

use crate::dtype::Kind;
use crate::region::{Span, flat_bounds, shown};
use crate::{DType, Dense};

const MAGIC: &[u8] = b"\x93NUMPY";
const LETTERS: [(Kind, &str); 5] =
    [(Kind::Bool, "b"), (Kind::Unsigned, "u"), (Kind::Signed, "i"), (Kind::Float, "f"), (Kind::Complex, "c")];
/// NumPy's own limit, with the bytes before the header. A plain array's header takes 128.
const MAX_HEADER_BYTES: u64 = 10_012;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NpySource {
    /// The version that was opened, which is the only one that can be read.
    file: Location,
    /// Where the values start.
    start: u64,
    is_swapped: bool,
}

impl NpySource {
    /// The file, its type and shape, and whether it is in Fortran order.
    pub fn open(location: &str) -> Result<(Self, DType, Vec<usize>, bool)> {
        let (file, size) = Location::parse(location)?.pinned()?;
        let head = file.read_range(0..size.min(MAX_HEADER_BYTES))?;
        if !head.starts_with(MAGIC) {
            let why = if head.starts_with(b"PK") {
                "it is an .npz archive; unzip it, and read one of its files"
            } else {
                "it is not a .npy file"
            };
            return Err(file.cannot_read(BadData, why));
        }
        // npyz allocates as much as the header says that it has, and its parser recurses at each bracket.
        let is_long = head.get(6).is_some_and(|major| *major > 1) && head.get(10..12) != Some(&[0, 0]);
        if is_long || head.iter().take_while(|byte| **byte != b'\n').filter(|byte| b"([{".contains(byte)).count() > 8 {
            return Err(file.cannot_read(Unsupported, "its header is not that of an array of plain numbers"));
        }
        let mut reader = BufReader::new(std::io::Cursor::new(&head));
        let header = NpyHeader::from_reader(&mut reader)
            .map_err(|error| file.cannot_read(BadData, format!("its header is damaged: {error}")))?;
        let described = |plain: &npyz::TypeStr| {
            let (kind, _) = LETTERS.iter().find(|(_, letter)| *letter == plain.type_char().to_str())?;
            Some((
                DType::of(*kind, plain.num_bytes()?)?,
                ![Endianness::Irrelevant, Endianness::of_machine()].contains(&plain.endianness()),
            ))
        };
        let Some((dtype, is_swapped)) =
            (if let npyz::DType::Plain(plain) = &header.dtype() { described(plain) } else { None })
        else {
            let why = format!(
                "it holds {}, and an array holds booleans, integers, float32, float64 or complex numbers",
                header.dtype().descr()
            );
            return Err(file.cannot_read(Unsupported, why));
        };
        let start = reader.stream_position()?;
        let needed = header.shape().iter().try_fold(dtype.size() as u64, |bytes, len| bytes.checked_mul(*len));
        if needed.is_none_or(|needed| needed > size - start) {
            return Err(file.cannot_read(BadData, format!("it is too short for the shape {}", shown(header.shape()))));
        }
        let shape = header.shape().iter().map(|len| *len as usize).collect();
        Ok((Self { file, start, is_swapped }, dtype, shape, header.order() == Order::Fortran))
    }

    /// These elements, in the file's order.
    pub fn read(&self, dtype: DType, elements: Range<usize>) -> Result<Dense> {
        let [start, end] = [elements.start, elements.end].map(|at| self.start + (at * dtype.size()) as u64);
        let mut bytes = self.file.read_range(start..end)?;
        if self.is_swapped {
            bytes.chunks_exact_mut(dtype.part().size()).for_each(<[u8]>::reverse);
        }
        Dense::new(dtype, vec![elements.len()], bytes.into())
    }
}

/// A file that is being written. It takes blocks that are one run in C order.
#[derive(Debug)]
pub(crate) struct NpyDraft {
    file: FileDraft,
    start: usize,
    shape: Vec<usize>,
}

impl NpyDraft {
    pub fn begin(location: &str, dtype: DType, shape: &[usize], overwrites: bool) -> Result<Self> {
        let order = if dtype.size() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() }.to_str();
        let letter = LETTERS.iter().find(|(kind, _)| *kind == dtype.kind()).map_or("", |(_, letter)| letter);
        let fields = format!(
            "{{'descr': '{order}{letter}{}', 'fortran_order': False, 'shape': {}, }}",
            dtype.size(),
            shown(shape)
        );
        // Version 1.0 has ten bytes before the header, which is padded so that the values are aligned.
        let length = (10 + fields.len() + 1).next_multiple_of(64) - 10;
        let head =
            [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), format!("{fields:<0$}\n", length - 1).as_bytes()].concat();
        let file = FileDraft::begin(location, overwrites)?;
        file.write_at(0, &head)?;
        Ok(Self { file, start: head.len(), shape: shape.to_vec() })
    }

    pub fn commit(&self) -> Result<()> {
        self.file.commit()
    }

    pub fn write(&self, region: &[Span], values: &Dense) -> Result<()> {
        self.file.write_at(
            (self.start + flat_bounds(region, &self.shape).start * values.dtype.size()) as u64,
            &values.bytes(),
        )
    }
}
