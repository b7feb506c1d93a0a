//! `?` and `$1`, from a prepared statement. A value becomes literal tokens, and is never read as SQL.

use std::collections::{BTreeSet, HashMap};

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// The most parameters of one statement, as in PostgreSQL.
const MAX_PARAMETERS: usize = 65_535;

pub(crate) fn number_of(token: &Token) -> Option<usize> {
    let Token::Placeholder(name) = token else { return None };
    name.strip_prefix('$')?.parse().ok()
}

/// Gives each `?` its number, and says how many values the statement takes.
pub fn number(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    let highest = tokens.iter().filter_map(|token| number_of(&token.token)).max();
    let mut marks = 0;
    for token in tokens.iter_mut().filter(|token| matches!(&token.token, Token::Placeholder(name) if name == "?")) {
        marks += 1;
        token.token = Token::Placeholder(format!("${marks}"));
    }
    match highest.unwrap_or(marks) {
        _ if highest.is_some() && marks > 0 => plan_err!("a statement has either ? or $1, $2 and so on, and not both"),
        count if count > MAX_PARAMETERS => plan_err!("a statement takes at most {MAX_PARAMETERS} parameters"),
        count => Ok(count),
    }
}

/// `tokens`, with each numbered parameter replaced by its value.
pub fn bind(tokens: &[TokenWithSpan], values: &[ScalarValue]) -> Result<Vec<TokenWithSpan>> {
    bind_some(tokens, |position| values.get(position))
}

/// `tokens`, with each numbered parameter replaced by the value that `value_at` its position gives, if any.
pub fn bind_some<'a>(
    tokens: &[TokenWithSpan],
    value_at: impl Fn(usize) -> Option<&'a ScalarValue>,
) -> Result<Vec<TokenWithSpan>> {
    let mut bound = Vec::new();
    for token in tokens {
        match number_of(&token.token).and_then(|number| value_at(number.checked_sub(1)?)) {
            Some(value) => bound.extend(literal(value)?.into_iter().map(|part| TokenWithSpan::new(part, token.span))),
            None => bound.push(token.clone()),
        }
    }
    Ok(bound)
}

/// `tokens`, with each `$name` that is among `values` replaced by its value. Each of those must be used.
pub fn bind_named(tokens: &[TokenWithSpan], values: &[(String, ScalarValue)]) -> Result<Vec<TokenWithSpan>> {
    let positions: HashMap<_, _> = values.iter().enumerate().map(|(at, (name, _))| (format!("${name}"), at)).collect();
    let (mut bound, mut unused) = (Vec::new(), BTreeSet::from_iter(positions.keys()));
    for token in tokens {
        match &token.token {
            Token::Placeholder(name) if positions.contains_key(name) => {
                unused.remove(name);
                bound.extend(
                    literal(&values[positions[name]].1)?.into_iter().map(|part| TokenWithSpan::new(part, token.span)),
                );
            }
            _ => bound.push(token.clone()),
        }
    }
    unused.first().map_or(Ok(bound), |name| plan_err!("the statement has no parameter {name}"))
}

fn keyword_of(token: &TokenWithSpan) -> Option<Keyword> {
    if let Token::Word(word) = &token.token { Some(word.keyword) } else { None }
}

/// Whether the statement is of a kind that may give rows, by its first word.
pub fn may_give_rows(tokens: &[TokenWithSpan]) -> bool {
    use Keyword::{DESC, DESCRIBE, EXECUTE, EXPLAIN, FROM, SELECT, SHOW, VALUES, WITH};
    matches!(
        tokens.iter().find_map(keyword_of),
        Some(SELECT | WITH | FROM | VALUES | EXPLAIN | DESCRIBE | DESC | SHOW | EXECUTE)
    )
}

/// One statement that adds the rows of all `runs`, if `tokens` are a plain `INSERT … VALUES` with no subquery.
pub fn bind_as_one_insert(tokens: &[TokenWithSpan], runs: &[Vec<ScalarValue>]) -> Result<Option<Vec<TokenWithSpan>>> {
    let is_code = |token: &TokenWithSpan| !matches!(token.token, Token::Whitespace(_) | Token::SemiColon);
    let tokens = &tokens[..tokens.iter().rposition(is_code).map_or(0, |last| last + 1)];
    let Some(values) = tokens.iter().position(|token| keyword_of(token) == Some(Keyword::VALUES)) else {
        return Ok(None);
    };
    let (head, rows) = tokens.split_at(values + 1);
    let mut depth = 0;
    let are_only_rows = rows.iter().all(|token| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth > 0 || (depth == 0 && matches!(token.token, Token::RParen | Token::Comma | Token::Whitespace(_)))
    });
    let reads_or_replaces = |word| matches!(word, Keyword::SELECT | Keyword::FROM | Keyword::WITH | Keyword::OVERWRITE);
    let is_plain = head.iter().find_map(keyword_of) == Some(Keyword::INSERT)
        && !head.iter().any(|token| number_of(&token.token).is_some())
        && !tokens.iter().filter_map(keyword_of).any(reads_or_replaces);
    if !(is_plain && are_only_rows) {
        return Ok(None);
    }
    let mut bound = head.to_vec();
    for (run, values) in runs.iter().enumerate() {
        bound.extend((run > 0).then(|| TokenWithSpan::wrap(Token::Comma)));
        bound.extend(bind(rows, values)?);
    }
    Ok(Some(bound))
}

fn literal(value: &ScalarValue) -> Result<Vec<Token>> {
    let kind = value.data_type();
    let text =
        || Result::<_>::Ok(ArrayFormatter::try_new(&value.to_array()?, &FormatOptions::new())?.value(0).to_string());
    let signed = |digits: String| match digits.strip_prefix('-') {
        Some(unsigned) => vec![Token::LParen, Token::Minus, Token::Number(unsigned.into(), false), Token::RParen],
        None => vec![Token::Number(digits, false)],
    };
    Ok(match (value, &kind) {
        _ if value.is_null() => vec![Token::make_keyword("NULL")],
        (ScalarValue::Dictionary(_, value), _) => literal(value)?,
        (ScalarValue::Float64(Some(float)), _) if float.is_finite() => signed(format!("{float:?}")),
        (_, DataType::Boolean) => vec![Token::make_keyword(&text()?)],
        _ if kind.is_integer() => signed(text()?),
        _ if kind.is_string() => vec![Token::SingleQuotedString(text()?)],
        _ if kind.is_binary() => vec![Token::HexStringLiteral(text()?)],
        (ScalarValue::List(list), _) => {
            let (items, mut tokens) = (list.value(0), vec![Token::LBracket]);
            for position in 0..items.len() {
                tokens.extend((position > 0).then_some(Token::Comma));
                tokens.extend(literal(&ScalarValue::try_from_array(&items, position)?)?);
            }
            [tokens, vec![Token::RBracket]].concat()
        }
        _ if kind.is_nested() => return plan_err!("a parameter cannot be a {kind}"),
        _ => {
            // A duration is written as a count of its unit.
            let written = match kind {
                DataType::Duration(_) => literal(&value.cast_to(&DataType::Int64)?)?,
                _ => vec![Token::SingleQuotedString(text()?)],
            };
            let rest = [Token::Comma, Token::SingleQuotedString(kind.to_string()), Token::RParen];
            [Token::make_word("arrow_cast", None), Token::LParen].into_iter().chain(written).chain(rest).collect()
        }
    })
}
