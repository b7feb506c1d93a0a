//! Mends the tokens that the parser would refuse, or misread in silence by taking one for an alias.

use std::collections::HashSet;

use datafusion::error::Result;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use swathe_core::fail;

type Tokens = Vec<TokenWithSpan>;

pub(crate) fn mend(tokens: Tokens) -> Result<Tokens> {
    let tokens = whole_numbers(tokens)?;
    let code: Vec<_> =
        tokens.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_))).collect();
    let (mut mended, branches, mut positions) = (Tokens::with_capacity(tokens.len()), first_branches(&code), 0..);
    for TokenWithSpan { token, span } in &tokens {
        let position = if matches!(token, Token::Whitespace(_)) { None } else { positions.next() };
        let words: &[Token] = match token {
            Token::LParen if position.is_some_and(|at| branches.contains(&at)) => {
                &[word("SELECT"), Token::Mul, word("FROM"), Token::LParen]
            }
            _ if position.is_some_and(|at| is_null_test(&code, at)) => &[word("IS"), word("NULL")],
            _ if position.is_some_and(|at| {
                is_materialized(&code, at) || is_any(token, &[Keyword::NOT]) && is_materialized(&code, at + 1)
            }) =>
            {
                &[]
            }
            Token::LParen if position.is_some_and(|at| is_bare_filter(&code, at)) => &[Token::LParen, word("WHERE")],
            // Programs that write SQL leave a list empty at times.
            Token::RParen
                if position.is_some_and(
                    |at| matches!(code[..at], [.., before, Token::LParen] if is_any(before, &[Keyword::IN])),
                ) =>
            {
                &[word("SELECT"), word("NULL"), word("WHERE"), word("FALSE"), Token::RParen]
            }
            other => std::slice::from_ref(other),
        };
        mended.extend(words.iter().map(|word| TokenWithSpan::new(word.clone(), *span)));
    }
    Ok(mended)
}

pub(super) fn word(text: &str) -> Token {
    Token::make_keyword(text)
}

fn is_any(token: &Token, keywords: &[Keyword]) -> bool {
    matches!(token, Token::Word(word) if keywords.contains(&word.keyword))
}

/// Joins the parts of a number such as `1_000.5`, which the tokenizer ends at its first underscore.
fn whole_numbers(tokens: Tokens) -> Result<Tokens> {
    let (mut joined, mut rest) = (Tokens::with_capacity(tokens.len()), tokens.into_iter().peekable());
    while let Some(mut next) = rest.next() {
        if let Token::Number(digits, _) = &mut next.token {
            while let Some(more) = rest.next_if(|more| match &more.token {
                _ if more.span.start != next.span.end => false,
                Token::Word(word) => word.quote_style.is_none() && word.keyword == Keyword::NoKeyword,
                other => digits.contains('_') && matches!(other, Token::Period | Token::Number(..)),
            }) {
                *digits += &more.token.to_string();
                next.span.end = more.span.end;
            }
            if digits.contains("__") || digits.ends_with('_') || digits.replace('_', "").parse::<f64>().is_err() {
                return fail!(Syntax, "{digits} is not a number; put a space before a name");
            }
            digits.retain(|digit| digit != '_');
        }
        joined.push(next);
    }
    Ok(joined)
}

/// Whether the token at `position` is the ISNULL of `x ISNULL`.
fn is_null_test(tokens: &[&Token], position: usize) -> bool {
    use Keyword::{AND, AS, BY, NOT, ON, OR, SELECT, WHEN, WHERE};
    let follows_value = |before: &Token| match before {
        Token::Word(_) => !is_any(before, &[AS, SELECT, WHERE, AND, OR, NOT, BY, WHEN, ON]),
        _ => matches!(before, Token::RParen | Token::RBracket | Token::Number(..) | Token::SingleQuotedString(_)),
    };
    matches!(tokens[position], Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull"))
        && position.checked_sub(1).is_some_and(|before| follows_value(tokens[before]))
        && tokens.get(position + 1).is_none_or(|after| **after != Token::LParen)
}

/// Whether the bracket at `position` is that of an aggregate's FILTER, and no WHERE follows it.
fn is_bare_filter(tokens: &[&Token], position: usize) -> bool {
    matches!(tokens[..position], [.., Token::RParen, before] if is_any(before, &[Keyword::FILTER]))
        && tokens.get(position + 1).is_some_and(|after| !is_any(after, &[Keyword::WHERE]))
}

/// Whether the token at `position` is the MATERIALIZED of a WITH query. It is a hint, which changes no rows.
fn is_materialized(tokens: &[&Token], position: usize) -> bool {
    let is_at = |at: usize, keywords: &[Keyword]| tokens.get(at).is_some_and(|token| is_any(token, keywords));
    is_at(position, &[Keyword::MATERIALIZED])
        && is_at(position.wrapping_sub(1), &[Keyword::AS, Keyword::NOT])
        && tokens.get(position + 1) == Some(&&Token::LParen)
}

/// The position of the second bracket of each `((…) UNION …)`. In an expression, the parser sees a subquery only if a word
/// such as SELECT follows the first.
fn first_branches(tokens: &[&Token]) -> HashSet<usize> {
    let (mut open, mut found) = (Vec::new(), HashSet::new());
    for (position, pair) in tokens.windows(2).enumerate() {
        match pair[0] {
            Token::LParen => open.push(position),
            Token::RParen => found.extend(open.pop().filter(|start| {
                open.last().is_some_and(|outer| outer + 1 == *start)
                    && is_any(pair[1], &[Keyword::UNION, Keyword::INTERSECT, Keyword::EXCEPT])
            })),
            _ => {}
        }
    }
    found
}

/// Whether `token` is one of `words`, without quotes, in any letter case.
pub(super) fn is_word(token: &Token, words: &[&str]) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && words.iter().any(|one| word.value.eq_ignore_ascii_case(one)))
}

/// The next token that is not a space or a comment.
pub(super) fn first_code(tokens: &[TokenWithSpan]) -> &Token {
    tokens.iter().map(|token| &token.token).find(|token| !matches!(token, Token::Whitespace(_))).unwrap_or(&Token::EOF)
}
