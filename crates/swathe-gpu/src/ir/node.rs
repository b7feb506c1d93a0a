//! The tree of relational operators that an island computes.

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::joins::utils::JoinFilter;

use super::expr::Expr;
use super::grouping::Grouping;
use crate::support::ValueKind;

/// What an island computes. It knows nothing of partitions: each node sees all of its input's rows.
#[derive(Debug)]
pub(crate) enum Node {
    /// One of the island's inputs.
    Input(usize),
    Filter(Box<Node>, Expr),
    Project(Box<Node>, Vec<Expr>),
    Join {
        build: Box<Node>,
        probe: Box<Node>,
        join: Join,
    },
    Aggregate(Box<Node>, Grouping),
    Sort(Box<Node>, Sort),
    Union(Vec<Node>),
}

impl Node {
    /// Whether a filter or a limit at or below it may drop rows.
    pub fn is_reduced(&self) -> bool {
        match self {
            Self::Input(_) => false,
            Self::Filter(..) => true,
            Self::Project(input, _) | Self::Aggregate(input, _) => input.is_reduced(),
            Self::Join { build, probe, join } => {
                build.is_reduced() || probe.is_reduced() || join.only_marks() || join.only_tests()
            }
            Self::Sort(input, sort) => input.is_reduced() || sort.end < usize::MAX,
            Self::Union(branches) => branches.iter().any(Self::is_reduced),
        }
    }
}

/// With no keys, every row of the build side is a candidate for every row that probes.
#[derive(Debug)]
pub(crate) struct Join {
    /// The left side is the build side.
    pub kind: JoinType,
    pub keys: Vec<(Expr, Expr)>,
    pub filter: Option<JoinFilter>,
    pub nulls_match: bool,
    pub build: Vec<ValueKind>,
    pub probe: Vec<ValueKind>,
}

impl Join {
    /// Whether build rows are marked when they match, because some are output after probing according to that mark.
    pub fn marks(&self) -> bool {
        self.only_marks() || matches!(self.kind, JoinType::Left | JoinType::Full)
    }

    /// Whether those build rows are the join's whole output.
    pub fn only_marks(&self) -> bool {
        matches!(self.kind, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark)
    }

    /// Whether all that comes out is rows that probe, each at most once.
    pub fn only_tests(&self) -> bool {
        matches!(self.kind, JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark)
    }

    /// Whether a row that probes comes out with NULLs if it has no match.
    pub fn pads(&self) -> bool {
        matches!(self.kind, JoinType::Right | JoinType::Full)
    }
}

#[derive(Debug)]
pub(crate) struct Sort {
    pub keys: Vec<PhysicalSortExpr>,
    /// One for each key.
    pub key_kinds: Vec<ValueKind>,
    pub columns: Vec<ValueKind>,
    /// The rows from `skip` up to `end` come out.
    pub skip: usize,
    pub end: usize,
}
