//! Calls of users' functions, on blocks and on ranks.

use datafusion::common::plan_err;
use datafusion::error::Result;
use swathe_partition::{Function, FunctionKind, KernelFunction};

use super::views::broadcast_shape;
use super::{Array, Index, Operand};
use crate::DType;
use crate::functions::message_schema;
use crate::node::{Call, Node, Op};
use crate::region::shown;

/// What `map_overlap` finds beyond the ends of an axis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Boundary {
    /// Nothing, so the blocks at the ends have no overlap there.
    None,
    /// The other end.
    Periodic,
    /// The values before the end, mirrored, starting with the last.
    Reflect,
    /// The last value, repeated.
    Nearest,
    /// This number.
    Constant(Operand),
}

fn checked(function: &Function, kind: FunctionKind, arrays: &[Array]) -> Result<KernelFunction> {
    if let Some(other) = arrays.iter().find(|other| other.shape() != arrays[0].shape()) {
        let (first, other) = (shown(arrays[0].shape()), shown(other.shape()));
        return plan_err!("the arrays of '{}' must have one shape, and not {first} and {other}", function.name());
    }
    match KernelFunction::new(function, kind, &message_schema()) {
        Some(_) if arrays.is_empty() => plan_err!("'{}' needs an array", function.name()),
        Some(function) => Ok(function),
        None => {
            let maker = if kind == FunctionKind::Ranks { "rank_function" } else { "block_function" };
            plan_err!("'{}' must be made by {maker}", function.name())
        }
    }
}

impl Array {
    /// Calls `function` on each block of the first array, with the same elements of the others. All are broadcast together.
    pub fn map_blocks(function: &Function, arrays: &[Self], dtype: DType) -> Result<Self> {
        Self::map_overlap(
            function,
            arrays,
            dtype,
            &vec![(0, 0); arrays.iter().map(Self::ndim).max().unwrap_or(0)],
            &Boundary::None,
        )
    }

    /// The same, with `overlap` more indices before and after each block along each axis, which are dropped from the result.
    pub fn map_overlap(
        function: &Function,
        arrays: &[Self],
        dtype: DType,
        overlap: &[(usize, usize)],
        boundary: &Boundary,
    ) -> Result<Self> {
        let shape = broadcast_shape(&arrays.iter().map(Self::shape).collect::<Vec<_>>())?;
        let whole = |array: &Self| if array.shape() == shape { Ok(array.clone()) } else { array.broadcast_to(&shape) };
        let arrays = &arrays.iter().map(whole).collect::<Result<Vec<_>>>()?;
        let (function, first) = (checked(function, FunctionKind::Partitions, arrays)?, &arrays[0]);
        if overlap.len() != first.ndim() {
            return plan_err!("the overlap has {} axes, and the shape is {}", overlap.len(), shown(first.shape()));
        }
        let (mut inputs, mut own) = (Vec::new(), vec![Index::from(..); first.ndim()]);
        for array in arrays {
            let mut array = array.in_blocks(first.node.grid.clone());
            for (axis, &(before, after)) in overlap.iter().enumerate() {
                if !matches!(boundary, Boundary::None) && (before, after) != (0, 0) && first.node.size() > 0 {
                    array = array.padded(axis, (before, after), boundary)?;
                    own[axis] = (before as isize..(before + first.shape()[axis]) as isize).into();
                }
            }
            inputs.push(array.node);
        }
        let shift = own
            .iter()
            .map(|index| if let Index::Slice(Some(start), ..) = index { *start as usize } else { 0 })
            .collect();
        let call = Call { function, overlap: overlap.to_vec(), shift, shape: first.shape().to_vec() };
        Self::from(Node::new(dtype, inputs[0].grid.clone(), Op::Call(call), inputs)).slice(&own)
    }

    fn padded(&self, axis: usize, (before, after): (usize, usize), boundary: &Boundary) -> Result<Self> {
        let len = self.shape()[axis];
        if before.max(after) > len {
            return plan_err!("an overlap of {} is longer than axis {axis}, which has length {len}", before.max(after));
        }
        let (head, tail) =
            (|count| self.along(axis, ..count as isize), |count| self.along(axis, (len - count) as isize..));
        let mirrored = |part: Self| part.along(axis, Index::Slice(None, None, -1));
        let ends = match boundary {
            Boundary::None => return Ok(self.clone()),
            Boundary::Periodic => [tail(before)?, head(after)?],
            Boundary::Reflect => [mirrored(head(before)?)?, mirrored(tail(after)?)?],
            Boundary::Nearest => {
                [head(1)?.broadcast_in(&head(before)?.node.grid), tail(1)?.broadcast_in(&tail(after)?.node.grid)]
            }
            Boundary::Constant(value) => {
                let value = value.to_array(value.dtype(Some(self.dtype())).promote(self.dtype()))?;
                if value.dtype() != self.dtype() || value.ndim() > 0 {
                    return plan_err!("the boundary must be one number that an array of {} can hold", self.dtype());
                }
                [value.broadcast_in(&head(before)?.node.grid), value.broadcast_in(&tail(after)?.node.grid)]
            }
        };
        let [first, last] = ends;
        Self::concat(&[first, self.clone(), last], axis as isize)
    }

    /// Runs `function` on every rank of the first array's map at once. The others are moved to that map.
    pub fn spmd(function: &Function, arrays: &[Self], dtype: DType) -> Result<Self> {
        let function = checked(function, FunctionKind::Ranks, arrays)?;
        let Some(maps) = arrays[0].maps() else {
            return plan_err!("spmd needs an array with a map; call distribute first");
        };
        swathe_partition::check_ranks(maps.iter().map(|map| map.ranks()).product())?;
        let inputs: Vec<_> = arrays.iter().map(|array| array.packed_by(maps)).collect();
        Self::unpacked(
            maps.to_vec(),
            Node::new(dtype, inputs[0].grid.clone(), Op::Spmd(function, maps.to_vec()), inputs),
        )
    }
}
