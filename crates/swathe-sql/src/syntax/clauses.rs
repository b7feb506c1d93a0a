//! Rewrites the clauses that the parser lacks to ones that it has, most of them with [`marks`].
//!
//! | Written | Becomes |
//! |---|---|
//! | `PIVOT t ON k USING sum(x) GROUP BY g` | `SELECT * FROM (SELECT sum(x) FROM t PREWHERE mark(k) GROUP BY g)` |
//! | `UNPIVOT t ON a, b INTO NAME n VALUE v` | `SELECT * FROM (SELECT a, b FROM t PREWHERE mark(n, v))` |
//! | `SUMMARIZE t`, `DESCRIBE t` | `SELECT * FROM t PREWHERE mark()` |
//! | `WHERE … USING SAMPLE 10` | `PREWHERE mark(10) WHERE …` |
//! | `FROM t WHERE …` | `SELECT * FROM t WHERE …` |
//! | `SELECT total: a + b` | `SELECT a + b AS total` |
//! | `STRUCT(a INT)` | `STRUCT<a INT>` |
//! | `INSERT INTO t BY NAME` | `INSERT INTO t (mark)` |
//! | `ASOF LEFT JOIN` | `GLOBAL LEFT JOIN` |
//! | `OVER (… EXCLUDE TIES)` | `OVER (PARTITION BY mark …)` |

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::DataType;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::marks::{self, Exclusion};
use super::tokens::{is_word, word};

/// A token, or a pair of round brackets with what they hold.
#[derive(Clone)]
enum Node {
    Token(TokenWithSpan),
    Group(TokenWithSpan, Vec<Node>, Option<TokenWithSpan>),
}

type Nodes = Vec<Node>;

#[rustfmt::skip]
const TRIGGERS: &[&str] = &[
    "pivot", "unpivot", "summarize", "describe", "desc", "sample", "tablesample", "asof", "global", "exclude", "struct", "name",
];
const METHODS: &[&str] = &["reservoir", "bernoulli", "system"];

pub(super) fn rewrite(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let is_trigger = |token: &Token| is_word(token, TRIGGERS) || is_word(token, &["from"]) || *token == Token::Colon;
    if !tokens.iter().any(|token| is_trigger(&token.token)) {
        return Ok(tokens);
    }
    let mut code = tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut rewritten = Vec::new();
    loop {
        let (nodes, end) = group(&mut code, &Token::SemiColon);
        flatten(rewrite_all(nodes, true)?, &mut rewritten);
        let Some(end) = end else { return Ok(rewritten) };
        rewritten.push(end);
    }
}

/// The nodes up to `end`, and that token if it comes.
fn group(tokens: &mut impl Iterator<Item = TokenWithSpan>, end: &Token) -> (Nodes, Option<TokenWithSpan>) {
    let mut nodes = Vec::new();
    while let Some(next) = tokens.next() {
        match &next.token {
            token if token == end => return (nodes, Some(next)),
            Token::LParen => {
                let (inside, close) = group(tokens, &Token::RParen);
                nodes.push(Node::Group(next, inside, close));
            }
            _ => nodes.push(Node::Token(next)),
        }
    }
    (nodes, None)
}

fn flatten(nodes: Nodes, tokens: &mut Vec<TokenWithSpan>) {
    for node in nodes {
        match node {
            Node::Token(token) => tokens.push(token),
            Node::Group(open, inside, close) => {
                tokens.push(open);
                flatten(inside, tokens);
                tokens.extend(close);
            }
        }
    }
}

impl Node {
    fn token(&self) -> &Token {
        let (Self::Token(token) | Self::Group(token, ..)) = self;
        &token.token
    }

    fn is(&self, words: &[&str]) -> bool {
        is_word(self.token(), words)
    }
}

fn token(token: Token) -> Nodes {
    vec![Node::Token(TokenWithSpan::wrap(token))]
}

fn words(text: &str) -> Nodes {
    text.split(' ').flat_map(|one| token(if one == "*" { Token::Mul } else { word(one) })).collect()
}

fn bracketed(inside: Nodes) -> Nodes {
    vec![Node::Group(TokenWithSpan::wrap(Token::LParen), inside, Some(TokenWithSpan::wrap(Token::RParen)))]
}

fn mark(name: &str, arguments: Nodes) -> Nodes {
    [words("PREWHERE"), token(word(name)), bracketed(arguments)].concat()
}

fn starts_with(nodes: &[Node], phrase: &str) -> bool {
    phrase.split(' ').enumerate().all(|(at, one)| nodes.get(at).is_some_and(|node| node.is(&[one])))
}

/// Where the first of `phrases` starts, or else the end.
fn find(nodes: &[Node], phrases: &[&str]) -> usize {
    (0..nodes.len()).find(|at| phrases.iter().any(|phrase| starts_with(&nodes[*at..], phrase))).unwrap_or(nodes.len())
}

/// The parser takes a query with no SELECT only if it has nothing but tables.
fn select_all(mut nodes: Nodes) -> Nodes {
    let (mut starts, mut offset) = (Vec::new(), 0);
    for part in nodes.split(|node| node.is(&["union", "intersect", "except"])) {
        let at = find(part, &["from"]);
        let (before, query) = part.split_at(at);
        let has = |nodes: &[Node], phrases: &[&str]| find(nodes, phrases) < nodes.len();
        // The EXCEPT of `* EXCEPT (a) FROM` is not a set operation, and is followed by a list.
        let follows_list = offset > 0 && matches!(before.first(), Some(Node::Group(..)));
        if has(query, &["where", "group by", "having", "qualify", "window", "using sample"])
            && !has(part, &["select", "delete", "update", "show"])
            && !has(before, &["is distinct", "not distinct"])
            && !follows_list
        {
            starts.push(offset + at);
        }
        offset += part.len() + 1;
    }
    for at in starts.into_iter().rev() {
        nodes.splice(at..at, words("SELECT *"));
    }
    nodes
}

/// Moves the alias of each `name: value` in a SELECT list to the end of its item.
fn aliases_last(nodes: Nodes) -> Nodes {
    const ENDS: &[&str] =
        &["from", "where", "group", "having", "qualify", "order", "limit", "union", "intersect", "except"];
    let (mut moved, mut alias, mut is_in_list, mut depth) = (Nodes::new(), Nodes::new(), false, 0_usize);
    for node in nodes {
        let is_last = |words| moved.last().is_some_and(|last| last.is(words));
        let ends_list = node.is(ENDS) && !is_last(&["distinct", "within"]);
        match (node.token(), &moved[..]) {
            (Token::LBracket | Token::LBrace, _) => depth += 1,
            (Token::RBracket | Token::RBrace, _) => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            (Token::Colon, [.., before, name])
                if is_in_list
                    && matches!(name.token(), Token::Word(_))
                    && (before.is(&["select", "distinct"]) || *before.token() == Token::Comma) =>
            {
                alias = [words("AS"), moved.split_off(moved.len() - 1)].concat();
                continue;
            }
            (next, _) if ends_list || *next == Token::Comma => moved.append(&mut alias),
            _ => {}
        }
        is_in_list = node.is(&["select"]) || is_in_list && !ends_list;
        moved.push(node);
    }
    moved.append(&mut alias);
    moved
}

fn rewrite_all(nodes: Nodes, is_statement: bool) -> Result<Nodes> {
    let inside = |node| match node {
        Node::Group(open, inside, close) => Ok(Node::Group(open, rewrite_all(inside, false)?, close)),
        token => Ok(token),
    };
    let mut nodes = select_all(aliases_last(nodes.into_iter().map(inside).collect::<Result<Nodes>>()?));
    let mut at = 0;
    while at < nodes.len() {
        let rest = &nodes[at..];
        let may_be_query =
            || at == 0 || nodes[at - 1].is(&["as", "explain", "analyze"]) || *nodes[at - 1].token() == Token::LParen;
        let is_join = || {
            ["join", "left join", "left outer join", "inner join", "right join", "full join"]
                .iter()
                .any(|join| starts_with(&rest[1..], join))
        };
        if !rest[0].is(TRIGGERS) {
        } else if rest[0].is(&["global"]) && is_join() {
            return not_impl_err!("GLOBAL JOIN");
        } else if rest[0].is(&["asof"]) && is_join() {
            nodes.splice(at..=at, words("GLOBAL"));
        } else if at > 0
            && starts_with(&nodes[at - 1..], "by name")
            && nodes[0].is(&["insert"])
            && find(&nodes[..at], &["select", "from", "values", "with"]) == at
        {
            nodes.splice(at - 1..=at, bracketed(token(word(marks::BY_NAME))));
        } else if let Some(fields) = struct_type(rest) {
            nodes.splice(at + 1..at + 2, [token(Token::Lt), fields, token(Token::Gt)].concat());
        } else if let Some(query) =
            may_be_query().then(|| reshaping(rest).or_else(|| overview(rest, is_statement && at == 0))).flatten()
        {
            nodes.splice(at.., query);
        } else if let Some((sample, length)) =
            rest[0].is(&["sample", "tablesample"]).then(|| Sample::read(&rest[1..])).flatten()
        {
            at = sample.rewrite(&mut nodes, at..at + 1 + length);
        }
        at += 1;
    }
    Ok(if is_statement { nodes } else { with_exclusion(nodes) })
}

/// The fields of `STRUCT(name type, …)`. In a call of `struct`, no type follows a name.
fn struct_type(nodes: &[Node]) -> Option<Nodes> {
    let [name, Node::Group(_, fields, _), ..] = nodes else { return None };
    let [Node::Token(first), Node::Token(second), ..] = &fields[..] else { return None };
    let kind = Parser::new(&GenericDialect).with_tokens(vec![second.token.clone()]).parse_data_type();
    let is_type = is_word(&second.token, &["map", "array", "uinteger"])
        || kind.is_ok_and(|kind| !matches!(kind, DataType::Custom(..)));
    let is_field = matches!(first.token, Token::Word(_)) && !is_word(&first.token, &["not", "case"]);
    (name.is(&["struct"]) && is_field && is_type).then(|| fields.clone())
}

/// How many of `nodes` are a table: a query in brackets, a path, a name or a call.
fn table_length(nodes: &[Node]) -> Option<usize> {
    match nodes {
        [Node::Group(_, inside, _), ..] => (find(inside, &["for"]) == inside.len()).then_some(1),
        [_, dot, rest @ ..] if *dot.token() == Token::Period => Some(2 + table_length(rest)?),
        [name, rest @ ..] if matches!(name.token(), Token::Word(_) | Token::SingleQuotedString(_)) => {
            Some(1 + usize::from(matches!(rest.first(), Some(Node::Group(..)))))
        }
        _ => None,
    }
}

/// The statement PIVOT or UNPIVOT.
fn reshaping(nodes: &[Node]) -> Option<Nodes> {
    let (verb, rest) = nodes.split_first().filter(|(verb, _)| verb.is(&["pivot", "unpivot"]))?;
    let (table, rest) = rest.split_at(table_length(rest)?);
    let (on, rest) = rest.split_at(find(rest, &["using", "group by", "into", "order by", "limit"]));
    let on = on.split_first().filter(|(first, _)| first.is(&["on"]))?.1.to_vec();
    let (rest, ending) = rest.split_at(find(rest, &["order by", "limit"]));
    let (items, clauses) = if verb.is(&["pivot"]) {
        let (using, groups) = rest.split_at(find(rest, &["group by"]));
        let counts = || [words("count"), bracketed(words("*"))].concat();
        (using.get(1..).map_or_else(counts, <[_]>::to_vec), [mark(marks::PIVOT, on), groups.to_vec()].concat())
    } else {
        let names = match rest {
            [] => [words("name"), token(Token::Comma), words("value")].concat(),
            [_, _, name, then, value] if starts_with(rest, "into name") && then.is(&["value"]) => {
                [vec![name.clone()], token(Token::Comma), vec![value.clone()]].concat()
            }
            _ => return None,
        };
        (on, mark(marks::UNPIVOT, names))
    };
    let query = [words("SELECT"), items, words("FROM"), table.to_vec(), clauses].concat();
    Some([words("SELECT * FROM"), bracketed(query), ending.to_vec()].concat())
}

/// SUMMARIZE or DESCRIBE. Within a statement, either word may be a column's name too.
fn overview(nodes: &[Node], is_statement: bool) -> Option<Nodes> {
    let (verb, rest) = nodes.split_first()?;
    (verb.is(&["summarize", "describe"]) || is_statement && verb.is(&["desc"])).then_some(())?;
    let rest = if starts_with(rest, "table") && rest.len() > 1 { &rest[1..] } else { rest };
    let table = match rest.first()? {
        first if first.is(&["select", "with", "values"]) || is_statement && first.is(&["from", "pivot", "unpivot"]) => {
            bracketed(reshaping(rest).unwrap_or_else(|| rest.to_vec()))
        }
        first if table_length(rest) == Some(rest.len()) && !first.is(&["in", "asc", "desc", "from", "and", "or"]) => {
            rest.to_vec()
        }
        _ if is_statement => bracketed(rest.to_vec()),
        _ => return None,
    };
    let name = if verb.is(&["summarize"]) { marks::SUMMARIZE } else { marks::DESCRIBE };
    Some([words("SELECT * FROM"), table, mark(name, Vec::new())].concat())
}

/// A sample's size as DuckDB has it, such as `10%`, `10 PERCENT (system, 7)` or `reservoir(5 ROWS) REPEATABLE (7)`.
struct Sample {
    size: Node,
    is_percent: bool,
    seed: Option<Node>,
}

impl Sample {
    /// The sample at the start of `nodes`, and how many it takes.
    fn read(nodes: &[Node]) -> Option<(Self, usize)> {
        let is_unit = |node: &Node| node.is(&["rows", "percent"]) || *node.token() == Token::Mod;
        let (method, amount, mut rest) = match nodes {
            [method, Node::Group(_, amount, _), rest @ ..] if method.is(METHODS) => (Some(method), &amount[..], rest),
            [Node::Group(_, amount, _), rest @ ..] if amount.len() == 2 => (None, &amount[..], rest),
            [_, unit, rest @ ..] if is_unit(unit) => (None, &nodes[..2], rest),
            _ => (None, nodes.get(..1)?, &nodes[1..]),
        };
        let is_percent = match amount {
            [_] => method.is_some_and(|method| !method.is(&["reservoir"])),
            [_, unit] if is_unit(unit) => !unit.is(&["rows"]),
            _ => return None,
        };
        let size = Some(&amount[0]).filter(|size| matches!(size.token(), Token::Number(..)))?.clone();
        let mut seed = None;
        if let [Node::Group(_, inside, _), after @ ..] = rest
            && let [method] | [method, _, _] = &inside[..]
            && method.is(METHODS)
        {
            (seed, rest) = (inside.get(2).cloned(), after);
        }
        if let [repeatable, Node::Group(_, inside, _), after @ ..] = rest
            && let ([given], true) = (&inside[..], repeatable.is(&["repeatable"]))
        {
            (seed, rest) = (Some(given.clone()), after);
        }
        Some((Self { size, is_percent, seed }, nodes.len() - rest.len()))
    }

    /// Replaces the nodes at `written`, and gives the position of the last node that is new or has moved.
    fn rewrite(self, nodes: &mut Nodes, written: std::ops::Range<usize>) -> usize {
        let (Self { size, is_percent, seed }, at) = (self, written.start);
        if nodes[at].is(&["tablesample"]) {
            let amount = bracketed([vec![size], words(if is_percent { "PERCENT" } else { "ROWS" })].concat());
            let seed = seed.map(|seed| [words("REPEATABLE"), bracketed(vec![seed])].concat());
            nodes.splice(at + 1..written.end, [amount, seed.unwrap_or_default()].concat());
        } else if at > 0 && nodes[at - 1].is(&["using"]) {
            nodes.drain(at - 1..written.end);
            let select = nodes[..at - 1].iter().rposition(|node| node.is(&["select"])).unwrap_or(0);
            let clause = select + find(&nodes[select..at - 1], &["where", "group by", "having", "qualify"]);
            let arguments =
                [vec![size], seed.map(|seed| [token(Token::Comma), vec![seed]].concat()).unwrap_or_default()];
            nodes.splice(
                clause..clause,
                mark(if is_percent { marks::SAMPLE_PERCENT } else { marks::SAMPLE_ROWS }, arguments.concat()),
            );
        }
        at
    }
}

/// `nodes`, which are all that a pair of brackets holds, with a mark in place of any EXCLUDE that ends a frame.
fn with_exclusion(mut nodes: Nodes) -> Nodes {
    let ends_frame = |at: usize| nodes[at - 1].is(&["row", "preceding", "following"]) && nodes[at].is(&["exclude"]);
    let Some(at) = (nodes.len().saturating_sub(3).max(1)..nodes.len()).find(|at| ends_frame(*at)) else { return nodes };
    let is_all = |phrase: &str| starts_with(&nodes[at..], phrase) && at + phrase.split(' ').count() == nodes.len();
    if let Some((_, name)) = Exclusion::ALL.into_iter().find(|(_, name)| is_all(name)) {
        nodes.truncate(at);
        let clause = find(&nodes, &["partition by", "order by", "rows", "range", "groups"]);
        match starts_with(&nodes[clause..], "partition by") {
            true => nodes.splice(clause + 2..clause + 2, [token(word(name)), token(Token::Comma)].concat()),
            false => nodes.splice(clause..clause, [words("PARTITION BY"), token(word(name))].concat()),
        };
    } else if is_all("exclude no others") {
        nodes.truncate(at);
    }
    nodes
}
