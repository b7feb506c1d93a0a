//! Numbers the groups of a single integer key by using the key as an array index, with no hashing.

use datafusion::arrow::array::{Array, ArrayRef, Int64Array, make_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;

use crate::keys::{bounds, integers};

/// The array is divided into pages of this many entries. A page is allocated when one of its keys first appears.
const PAGE: usize = 1 << 12;
const MAX_PAGES: i64 = 1 << 20;
/// The array may have `FREE_PLACES` entries, plus this many for each group.
const PLACES_PER_GROUP: usize = 32;
const FREE_PLACES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct DenseGroups {
    first_page: i64,
    /// Each entry holds its key's group number plus one, or 0 if the key has not appeared.
    pages: Vec<Option<Box<[u32; PAGE]>>>,
    pages_made: usize,
    keys: Vec<i64>,
    null_group: Option<usize>,
}

impl DenseGroups {
    /// Fills `groups` with each row's group number. Returns false if the keys are too far apart, in which case some of
    /// their groups may already have been added.
    pub fn number(&mut self, column: &ArrayRef, groups: &mut Vec<usize>) -> bool {
        let keys = integers(column);
        if bounds(&keys, column).is_some_and(|(least, most)| !self.cover(least >> PAGE.ilog2(), most >> PAGE.ilog2()))
            || self.keys.len() + keys.len() >= u32::MAX as usize
        {
            return false;
        }
        groups.clear();
        groups.resize(keys.len(), 0);
        let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
        for (row, (group, &key)) in groups.iter_mut().zip(keys.iter()).enumerate() {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                *group = *self.null_group.get_or_insert(self.keys.len());
                self.keys.resize(self.keys.len().max(*group + 1), 0);
                continue;
            }
            let page = match &mut self.pages[((key >> PAGE.ilog2()) - self.first_page) as usize] {
                Some(page) => page,
                None if self.pages_made * PAGE >= FREE_PLACES + PLACES_PER_GROUP * self.keys.len() => return false,
                absent => {
                    self.pages_made += 1;
                    absent.insert(Box::new([0; PAGE]))
                }
            };
            let place = &mut page[key as usize % PAGE];
            if *place == 0 {
                self.keys.push(key);
                *place = self.keys.len() as u32;
            }
            *group = *place as usize - 1;
        }
        true
    }

    fn cover(&mut self, first: i64, last: i64) -> bool {
        if self.pages.is_empty() {
            self.first_page = first;
        }
        let (first, end) = (first.min(self.first_page), (last + 1).max(self.first_page + self.pages.len() as i64));
        if end - first > MAX_PAGES {
            return false;
        }
        self.pages.splice(..0, (first..self.first_page).map(|_| None));
        self.pages.resize((end - first) as usize, None);
        self.first_page = first;
        true
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn bytes(&self) -> usize {
        self.pages_made * PAGE * 4 + 8 * (self.pages.capacity() + self.keys.capacity())
    }

    /// The key of each group.
    pub fn into_keys(self, data_type: &DataType) -> Result<ArrayRef> {
        let nulls = self.null_group.map(|null| (0..self.keys.len()).map(|group| group != null).collect::<NullBuffer>());
        let keys = Int64Array::new(self.keys.into(), nulls);
        Ok(match data_type.primitive_width() {
            Some(8) => make_array(keys.into_data().into_builder().data_type(data_type.clone()).build()?),
            _ if *data_type == DataType::Date32 => cast(&cast(&keys, &DataType::Int32)?, data_type)?,
            _ => cast(&keys, data_type)?,
        })
    }
}
