//! Limits on a query's size, set above real use. Parsing, planning and even dropping a query recurse over it.

use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Select, Statement, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// The most SQL in one string, file or standard input.
pub const SQL_BYTES: usize = 16 << 20;
/// The most workers in a private cluster.
pub const MOST_WORKERS: usize = 256;
/// The most threads in a process.
pub const MOST_THREADS: usize = 1024;
/// The most partitions of a stage.
pub const MOST_PARTITIONS: usize = 4096;

/// Brackets and CASEs inside one another.
const NESTING: usize = 128;
/// The parser's own count, which also covers nesting without brackets. It takes a few for each bracket.
pub(crate) const PARSER_DEPTH: usize = 4 * NESTING;
/// Operators in one expression. The parser builds `a + b + c` in a loop, but as a tree that deep.
const CHAIN: usize = 2000;
/// Tables in one statement, and its joins and set operations.
const RELATIONS: usize = 1000;
/// Items of one SELECT list.
const COLUMNS: usize = 10_000;
/// Steps of a plan, with its views and common table expressions written out.
const PLAN_STEPS: usize = 5000;

pub(crate) fn check_size(sql: &str) -> Result<()> {
    if sql.len() > SQL_BYTES {
        return plan_err!("the SQL is longer than the limit of {} MiB; load large data from Parquet", SQL_BYTES >> 20);
    }
    Ok(())
}

/// One pair of brackets, or one CASE.
#[derive(Default)]
struct Level {
    is_case: bool,
    /// Operators in the current item of its list, and the depth of the deepest brackets in that item.
    operators: usize,
    inner: usize,
    /// The depth of the deepest item so far.
    deepest: usize,
}

/// Bounds the depth of the tree before the parser builds it.
pub(crate) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut level, mut outer, mut relations) = (Level::default(), Vec::new(), 0);
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
        match (&token.token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                level.operators += usize::from(token.token == Token::LBracket);
                outer.push(std::mem::replace(
                    &mut level,
                    Level { is_case: keyword == Keyword::CASE, ..Level::default() },
                ));
            }
            (_, Keyword::END) if !level.is_case => {}
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Keyword::END) => {
                let inside = level.deepest;
                level = outer.pop().unwrap_or_default();
                level.inner = level.inner.max(inside);
            }
            (Token::Comma, _) => (level.operators, level.inner) = (0, 0),
            (_, Keyword::WHEN) if level.is_case => (level.operators, level.inner) = (0, 0),
            (_, Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS | Keyword::JOIN) => {
                relations += 1;
                (level.operators, level.inner) = (0, 0);
            }
            (Token::Word(_), _) => level.operators += usize::from(CHAINING.contains(&keyword)),
            (Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period, _) => {}
            _ => level.operators += 1,
        }
        level.deepest = level.deepest.max(level.operators + level.inner);
        if outer.len() > NESTING {
            return plan_err!(
                "brackets or CASEs are nested more than {NESTING} deep, which is the limit; split the query with views"
            );
        }
        if level.deepest > CHAIN {
            return plan_err!(
                "an expression has more than {CHAIN} operators, which is the limit; use IN, or join a table"
            );
        }
        if relations > RELATIONS {
            return plan_err!("the statement has more than {RELATIONS} joins and set operations, which is the limit");
        }
    }
    Ok(())
}

/// The words that the parser takes for an operator after an expression.
const CHAINING: &[Keyword] = {
    use Keyword::*;
    &[
        AND, OR, XOR, NOT, IS, IN, BETWEEN, LIKE, ILIKE, RLIKE, REGEXP, MATCH, SIMILAR, AT, COLLATE, DIV, OPERATOR,
        OVERLAPS, MEMBER, NOTNULL, PIVOT, UNPIVOT,
    ]
};

/// Bounds the lists that cost the planner the square of their length.
pub(crate) fn check_lists(statement: &Statement) -> Result<()> {
    struct Lists {
        tables: usize,
    }

    impl Visitor for Lists {
        type Break = String;

        fn pre_visit_table_factor(&mut self, _: &TableFactor) -> ControlFlow<String> {
            self.tables += 1;
            if self.tables > RELATIONS {
                ControlFlow::Break(format!("{RELATIONS} tables"))
            } else {
                ControlFlow::Continue(())
            }
        }

        fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
            if select.projection.len() > COLUMNS {
                ControlFlow::Break(format!("{COLUMNS} columns"))
            } else {
                ControlFlow::Continue(())
            }
        }
    }

    match statement.visit(&mut Lists { tables: 0 }) {
        ControlFlow::Break(limit) => plan_err!("the statement has more than {limit}, which is the limit"),
        ControlFlow::Continue(()) => Ok(()),
    }
}

/// A view or common table expression that is used twice at each of thirty levels is short to write, and is planned
/// as a billion steps.
pub(crate) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    let mut steps = 0;
    plan.apply_with_subqueries(|_| {
        steps += 1;
        if steps > PLAN_STEPS {
            return plan_err!(
                "the query has more than {PLAN_STEPS} steps, which is the limit; store a part of it as a table"
            );
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}
