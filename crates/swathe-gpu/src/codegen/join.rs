//! Both sides of a join. The index's layout is in `kernels/probes.cu`.

use std::mem;

use datafusion::common::{JoinSide, JoinType};

use super::value::{Value, all_valid, hash};
use super::writer::{Binding, Writer};
use crate::abi::{INDEX_LIST, INDEX_ROWS};
use crate::data::{BuildSide, Lookup, MAX_INTEGER_KEYS, Table};
use crate::ir::{Expr, Join, ValueRange};
use crate::support::{Unsupported, ValueKind};

/// What a function has to do about one of its steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// All of it.
    Apply,
    /// An earlier function has found that the row passes.
    Passed,
    /// Return the span of a probe's candidates.
    Spread,
    /// Take the one candidate at `place.match`.
    Dealt,
}

/// One probe of a pipeline.
struct Probe<'a> {
    join: &'a Join,
    build: &'a BuildSide,
    /// It counts from 1, and is in the names of the probe's variables.
    n: usize,
    /// Where its index's words start.
    at: usize,
    keys: Vec<Value>,
}

impl Probe<'_> {
    fn candidate(&self, position: &str) -> String {
        match self.build.index.lookup {
            Lookup::Scan => position.into(),
            _ => format!("load<u32>(args, {}, {position})", self.at + INDEX_LIST),
        }
    }

    fn mark(&self, row: &str) -> String {
        format!("set_mark(args, {}, {row})", self.at)
    }
}

/// Whether the index gets the keys themselves, and not their hash.
fn are_integers(join: &Join, keys: &[Value]) -> bool {
    let is_integer = |key: &Value| ValueRange::of_kind(key.kind).is_some();
    !join.nulls_match && keys.len() <= MAX_INTEGER_KEYS && keys.iter().all(is_integer)
}

fn can_match(join: &Join, keys: &[Value]) -> String {
    if join.nulls_match { "true".into() } else { all_valid(keys) }
}

impl Writer {
    fn keys<'a>(&mut self, keys: impl Iterator<Item = &'a Expr>) -> Result<Vec<Value>, Unsupported> {
        keys.map(|key| self.expression(key)).collect()
    }

    /// The columns that the index is made from.
    pub fn build_keys(&mut self, join: &Join) -> Result<Vec<Value>, Unsupported> {
        let keys = self.keys(join.keys.iter().map(|(key, _)| key))?;
        if !are_integers(join, &keys) && !keys.is_empty() {
            return Ok(vec![self.define(ValueKind::WORD, hash(&keys), can_match(join, &keys))?]);
        }
        let word = |key: &Value| Ok(Value { range: key.range, ..self.define(ValueKind::WORD, key, &key.valid)? });
        keys.iter().map(word).collect()
    }

    /// Defines `word{n}`, as `key_word` in `kernels/indexes.cu` does for the build side.
    fn key_word(&mut self, Probe { join, build, n, at, keys }: &Probe) {
        self.line(format!("bool can_match{n} = {};", can_match(join, keys)));
        let word = match build.index.lookup {
            Lookup::Scan => return,
            Lookup::Hashed if are_integers(join, keys) => format!("{} | 1", hash(keys)),
            Lookup::Hashed => format!("mix(1, {}) | 1", hash(keys)),
            Lookup::Packed => {
                let domains = (at + build.words().len() - 2 * keys.len()..).step_by(2);
                let pack = |word, (key, domain)| format!("pack_key(args, {domain}, {word}, (u64){key}, can_match{n})");
                keys.iter().zip(domains).fold("0".into(), pack) + " + 1"
            }
        };
        self.line(format!("u64 word{n} = {word};\n  if (!can_match{n}) word{n} = 0;"));
    }

    pub fn probe(&mut self, join: &Join, (n, build): (usize, &BuildSide), role: Role) -> Result<(), Unsupported> {
        use JoinType::{Inner, Left, RightAnti, RightMark, RightSemi};
        if role == Role::Passed && matches!(join.kind, RightSemi | RightAnti) {
            return Ok(());
        }
        let at = self.index_words.get(&n).copied().unwrap_or_else(|| self.reserve(&build.words()));
        self.index_words.insert(n, at);
        let probe = Probe { join, build, n, at, keys: self.keys(join.keys.iter().map(|(_, key)| key))? };
        self.key_word(&probe);
        let (first, span) = match (build.index.lookup, at + INDEX_ROWS) {
            (Lookup::Scan, rows) => (format!("Found{{args[{rows}] > 0, 0}}"), format!("Span{{0, (u32)args[{rows}]}}")),
            _ => (format!("find_row(args, {at}, word{n})"), format!("find_span(args, {at}, word{n})")),
        };
        let (found, row) = (format!("found{n}"), format!("match{n}"));
        match role {
            Role::Spread => self.line(format!("return {span};")),
            Role::Passed if matches!(join.kind, Inner | Left) => self.line(format!("u32 {row} = {first}.row;")),
            Role::Dealt => {
                self.line(format!("u32 {row} = {};", probe.candidate("place.match")));
                self.function.is_selective |= self.test_candidate(&probe, &row)?;
                join.marks().then(|| self.line(probe.mark(&row) + ";"));
            }
            _ if build.index.repeats => self.walk_span(&probe, &span)?,
            _ => {
                self.line(format!("Found first{n} = {first};\n  u32 {row} = first{n}.row;\n  bool {found} = false;"));
                self.line(format!("if (first{n}.found) do {{"));
                self.test_candidate(&probe, &row)?;
                join.marks().then(|| self.line(probe.mark(&row) + ";"));
                self.line(format!("{found} = true;\n  }} while (false);"));
                matches!(join.kind, Inner | Left).then(|| self.require(&found));
            }
        }
        match join.kind {
            RightMark => {
                let mark = self.define(ValueKind::Boolean, found, true)?;
                self.function.scope.push(Binding::Computed(mark));
            }
            RightSemi | RightAnti => self.require(format!("{found} == {}", join.kind == RightSemi)),
            _ if join.only_marks() => {}
            _ => {
                let columns = Binding::stored((n, Some(&build.table)), &join.build, &row, join.pads().then_some(found));
                self.function.scope.splice(0..0, columns);
            }
        }
        Ok(())
    }

    /// Looks for a match among several candidates. If the join gives pairs, the code that follows runs for each.
    fn walk_span(&mut self, probe: &Probe, span: &str) -> Result<(), Unsupported> {
        let Probe { join, n, .. } = *probe;
        self.line(format!("Span span{n} = {span};\n  bool matched{n} = false;"));
        let gives_pairs = !join.only_marks() && !join.only_tests();
        if gives_pairs {
            self.line(format!("for (bool more{n} = true; more{n};) {{"));
            self.function.open_loops += 1;
            self.function.is_selective = true;
        }
        self.line(format!("u32 match{n} = 0;\n  bool found{n} = false;\n  while (span{n}.count) {{"));
        self.line(format!("match{n} = {}, span{n}.count--;", probe.candidate(&format!("span{n}.first++"))));
        self.test_candidate(probe, &format!("match{n}"))?;
        let mark = probe.mark(&format!("match{n}"));
        self.line(match (join.only_marks(), join.marks()) {
            // The thread that marks the first row of a key marks the others too, so later threads can stop.
            (true, _) if join.filter.is_none() => format!("if (!{mark} && !matched{n}) break;\n  matched{n} = true;"),
            (true, _) => format!("{mark};"),
            (false, true) => format!("{mark};\n  found{n} = true;\n  break;"),
            (false, false) => format!("found{n} = true;\n  break;"),
        });
        self.line("}");
        if gives_pairs {
            self.line(format!("if (!found{n} && (matched{n} || !{})) break;", join.pads()));
            self.line(format!("matched{n} = true, more{n} = span{n}.count;"));
        }
        Ok(())
    }

    /// Goes on only if the build side's `row` matches. Says whether that takes any test.
    fn test_candidate(&mut self, probe: &Probe, row: &str) -> Result<bool, Unsupported> {
        let Probe { join, build, n, keys, .. } = probe;
        let (loaded, was_selective) = (self.function.loaded.clone(), mem::take(&mut self.function.is_selective));
        let columns = Binding::stored((*n, Some(&build.table)), &join.build, row, None);
        let own = mem::replace(&mut self.function.scope, columns.clone());
        if build.index.lookup != Lookup::Packed {
            for (key, other) in self.keys(join.keys.iter().map(|(key, _)| key))?.iter().zip(keys) {
                let same =
                    if join.nulls_match { self.not_distinct(key, other) } else { self.compare("==", key, other) };
                self.require(same?.is_true());
            }
        }
        if let Some(filter) = &join.filter {
            let side = |side| if side == JoinSide::Left { &columns } else { &own };
            let read = filter.column_indices().iter().map(|column| side(column.side)[column.index].clone());
            self.function.scope = read.collect();
            self.filter(filter.expression())?;
        }
        (self.function.scope, self.function.loaded) = (own, loaded);
        Ok(mem::replace(&mut self.function.is_selective, was_selective))
    }

    /// Reads a join's build side after probing. Unless `is_wanted`, it first tests the row's mark.
    pub fn read_marked(&mut self, join: &Join, table: Option<&Table>, is_wanted: bool) -> Result<(), Unsupported> {
        self.function.scope = Binding::stored((0, table), &join.build, "row", None);
        let marked = self.define(ValueKind::Boolean, "args.array<const u8>(ARG_SOURCE)[row]", true)?;
        match join.kind {
            JoinType::LeftMark => self.function.scope.push(Binding::Computed(marked)),
            _ if is_wanted => {}
            JoinType::LeftSemi => self.require(marked),
            _ => self.require(format!("!{marked}")),
        }
        for &kind in join.probe.iter().filter(|_| !join.only_marks()) {
            let null = self.null(kind)?;
            self.function.scope.push(Binding::Computed(null));
        }
        Ok(())
    }
}
