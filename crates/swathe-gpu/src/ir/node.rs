//! The tree of relational operators that an island computes.

use datafusion::common::JoinType;
use datafusion::physical_plan::joins::utils::JoinFilter;

use super::expr::Expr;
use super::grouping::Grouping;
use super::sort::Sort;
use super::window::Window;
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
    Window(Box<Node>, Window),
    Union(Vec<Node>),
}

impl Node {
    /// The same rows, for a reader that does not rely on their order.
    pub fn in_any_order(self) -> Self {
        let below = |input: Box<Self>| Box::new(input.in_any_order());
        match self {
            Self::Sort(input, sort) if !sort.has_limit() => input.in_any_order(),
            Self::Filter(input, test) => Self::Filter(below(input), test),
            Self::Project(input, columns) => Self::Project(below(input), columns),
            Self::Join { build, probe, join } => {
                Self::Join { build, probe: below(probe), join: Join { keeps_order: false, ..join } }
            }
            other => other,
        }
    }

    /// Whether a filter or a limit at or below it may drop rows.
    pub fn is_reduced(&self) -> bool {
        match self {
            Self::Input(_) => false,
            Self::Filter(..) => true,
            Self::Project(input, _) | Self::Aggregate(input, _) | Self::Window(input, _) => input.is_reduced(),
            Self::Join { build, probe, join } => {
                build.is_reduced() || probe.is_reduced() || join.only_marks() || join.only_tests()
            }
            Self::Sort(input, sort) => input.is_reduced() || sort.end < usize::MAX,
            Self::Union(branches) => branches.iter().any(Self::is_reduced),
        }
    }
}

/// With no keys, every row of the build side is a candidate for every row that probes.
#[derive(Clone, Debug)]
pub(crate) struct Join {
    /// The left side is the build side.
    pub kind: JoinType,
    pub keys: Vec<(Expr, Expr)>,
    pub filter: Option<JoinFilter>,
    pub nulls_match: bool,
    pub build: Vec<ValueKind>,
    pub probe: Vec<ValueKind>,
    /// Whether something relies on its rows being in the order of those that probe.
    pub keeps_order: bool,
}

impl Join {
    /// The same pairs, with the other side as the build side.
    pub fn swapped(&self) -> Self {
        Self {
            kind: self.kind.swap(),
            keys: self.keys.iter().map(|(build, probe)| (probe.clone(), build.clone())).collect(),
            filter: self.filter.as_ref().map(JoinFilter::swap),
            build: self.probe.clone(),
            probe: self.build.clone(),
            ..self.clone()
        }
    }

    /// Whether a row that probes has no effect unless it finds a match.
    pub fn needs_match(&self) -> bool {
        !self.pads() && !matches!(self.kind, JoinType::RightAnti | JoinType::RightMark)
    }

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
