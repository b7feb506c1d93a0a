//! `CREATE FEATURES` and `CREATE MODEL`, which DataFusion's parser does not know.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem, UnaryOperator};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use swathe_ml::{Fit, ModelOptions, Training};

use crate::paths::literal;
use crate::syntax::{parser, prepare, query_of};
use crate::tables::rows_of;
use crate::{BoundStatement, calls, script};

struct CreateStatement {
    is_model: bool,
    replaces: bool,
    target: String,
    transform: Vec<SelectItem>,
    options: Vec<(String, Expr)>,
    query: Box<ast::Query>,
}

/// Takes the next token if it is this word.
fn word(parser: &mut Parser, word: &str) -> bool {
    let found = matches!(parser.peek_token().token, Token::Word(next) if next.quote_style.is_none() && next.value.eq_ignore_ascii_case(word));
    found && parser.next_token().token != Token::EOF
}

fn list<T>(
    parser: &mut Parser,
    item: impl FnMut(&mut Parser) -> Result<T, datafusion::sql::sqlparser::parser::ParserError>,
) -> Result<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let items = parser.parse_comma_separated(item)?;
    parser.expect_token(&Token::RParen)?;
    Ok(items)
}

fn read(tokens: &[TokenWithSpan]) -> Result<Option<CreateStatement>> {
    let code = tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut head = parser(code.take(4).cloned().collect())?.parser;
    let (creates, replaces) = (word(&mut head, "create"), head.parse_keywords(&[Keyword::OR, Keyword::REPLACE]));
    let is_model = word(&mut head, "model");
    if !creates || !(is_model || word(&mut head, "features")) {
        return Ok(None);
    }
    let parser = &mut parser(tokens.to_vec())?.parser;
    (0..if replaces { 4 } else { 2 }).for_each(|_| parser.advance_token());
    let Token::SingleQuotedString(target) = parser.next_token().token else {
        return plan_err!("features and models are stored at a path, in single quotes");
    };
    let (mut transform, mut options) = (Vec::new(), Vec::new());
    loop {
        if transform.is_empty() && word(parser, "transform") {
            transform = list(parser, |parser| parser.parse_select_item())?;
        } else if is_model && options.is_empty() && word(parser, "options") {
            options = list(parser, |parser| {
                let name = parser.parse_identifier()?.value;
                let _ = parser.consume_token(&Token::Eq) || parser.consume_token(&Token::RArrow);
                Ok((name, parser.parse_expr()?))
            })?;
        } else {
            break;
        }
    }
    parser.expect_keyword(Keyword::AS)?;
    let query = parser.parse_query()?;
    while parser.consume_token(&Token::SemiColon) {}
    parser.expect_token(&Token::EOF)?;
    prepare(&mut transform)?;
    Ok(Some(CreateStatement { is_model, replaces, target, transform, options, query }))
}

/// Plans `CREATE FEATURES` or `CREATE MODEL`. `None` for any other statement.
pub(crate) async fn plan(state: &SessionState, tokens: &[TokenWithSpan]) -> Result<Option<BoundStatement>> {
    let Some(CreateStatement { is_model, replaces, target, transform, options: given, query }) = read(tokens)? else {
        return Ok(None);
    };
    if !is_model && transform.is_empty() {
        return plan_err!("CREATE FEATURES needs TRANSFORM (...)");
    }
    let fit = Fit { target, replaces, transform, rows: rows_of(state, *query).await? };
    let (mut options, mut validation) = (ModelOptions::default(), None);
    for (name, value) in given {
        if name.eq_ignore_ascii_case("validation") {
            let query = literal(&value).filter(|text| {
                ["SELECT ", "WITH "].iter().any(|start| text.trim_start().to_uppercase().starts_with(start))
            });
            validation =
                Some(rows_of(state, query.map_or_else(|| calls::query_for(value), |query| query_of(&query))?).await?);
            continue;
        }
        let text = |value: &Expr| {
            let text = match value {
                Expr::UnaryOp { op: UnaryOperator::Minus, .. } | Expr::Nested(_) => {
                    Some(value.to_string().replace(['(', ')'], ""))
                }
                value => literal(value),
            };
            text.map_or_else(|| plan_err!("the option {name} takes a plain value, or a list of such"), Ok)
        };
        match &value {
            Expr::Array(list) => options.search(&name, list.elem.iter().map(text).collect::<Result<_>>()?)?,
            value => options.set(&name, &text(value)?)?,
        }
    }
    Ok(Some(if is_model {
        BoundStatement::Model(Box::new(Training { fit, options, validation, wants_gpu: false }))
    } else {
        BoundStatement::Features(fit)
    }))
}

/// Parses the list of a TRANSFORM, given without its brackets.
pub fn transform_list(sql: &str) -> Result<Vec<SelectItem>> {
    let mut parser = parser(script::tokenize(sql)?)?.parser;
    let mut items = parser.parse_comma_separated(Parser::parse_select_item)?;
    parser.expect_token(&Token::EOF)?;
    prepare(&mut items).map(|()| items)
}
