//! Writes a pipeline's functions from its origin to its target, and joins them to the kernel that calls them.

use super::frame::{Frame, stage_function};
use super::join::Role;
use super::phases::{Effect, Phases};
use super::pipeline::{Origin, Step, Storage, Target};
use super::program::{Placement, Program};
use super::writer::{Binding, Writer};
use crate::abi::{self, PIECE_COLUMNS, generated};
use crate::data::{BuildSide, Source};
use crate::kernel_sources::kernel_sources;
use crate::support::Unsupported;
use crate::tuning::sizes;

const ROW: &str = "const Args& args, Place place";

/// `builds` has one for each probe among `steps`.
pub(crate) fn generate(
    (origin, source): (Origin, &Source),
    steps: &[Step],
    builds: &[BuildSide],
    target: Target,
) -> Result<Program, Unsupported> {
    let (mut writer, mut parts) = write((origin, source), steps, builds, target, true)?;
    // Each phase would make the same text again, and a spread once for each match.
    if writer.program.makes_text && parts.phases != Phases::default() {
        (writer, parts) = write((origin, source), steps, builds, target, false)?;
    }
    let Parts { frame, phases, earlier_functions, kernel, row_function } = parts;
    let Writer { mut program, staged, libraries, .. } = writer;
    program.threads = frame.threads;
    program.tile_rows = frame.tile_rows(&staged, !phases.sieves.is_empty(), phases.spread.is_some());
    program.most_tiles = frame.most_thread_rows / (program.tile_rows / frame.threads);
    let piece_words = if let Origin::Input(_) = origin { PIECE_COLUMNS + 5 * program.input_columns.len() } else { 0 };
    let defines = [
        ("TILE_ROWS", program.tile_rows),
        ("PIECE_WORDS", piece_words),
        ("SIEVES", phases.sieves.len()),
        ("SPREADS", phases.spread.is_some().into()),
    ];
    program.source = abi::prelude(program.words.len(), frame.threads, frame.is_lean)
        + &libraries.concat()
        + &generated(&defines, &(stage_function(&staged) + &earlier_functions))
        + &kernel_sources().tiles
        + &kernel
        + &generated(&[], &row_function);
    Ok(program)
}

/// For rows and build sides of which nothing is known. It says whether the pipeline is supported, and what it reads and
/// gives, and has no source.
pub(crate) fn generate_trial(origin: Origin, steps: &[Step], target: Target) -> Result<Program, Unsupported> {
    write((origin, &Source::default()), steps, &[], target, false).map(|(writer, _)| writer.program)
}

struct Parts {
    frame: Frame,
    phases: Phases,
    earlier_functions: String,
    kernel: String,
    row_function: String,
}

/// A pipeline's origin, and each step with the number and the build side of the latest probe.
struct Steps<'a> {
    origin: Origin<'a>,
    source: &'a Source,
    steps: Vec<(Step<'a>, (usize, &'a BuildSide))>,
    target: Target<'a>,
}

fn write(
    (origin, source): (Origin, &Source),
    steps: &[Step],
    builds: &[BuildSide],
    target: Target,
    has_phases: bool,
) -> Result<(Writer, Parts), Unsupported> {
    let (unknown, mut probes) = (BuildSide::default(), 0);
    let with_build = |&step| {
        probes += usize::from(matches!(step, Step::Probe(_)));
        (step, (probes, builds.get(probes.wrapping_sub(1)).unwrap_or(&unknown)))
    };
    let pipeline = Steps { origin, source, steps: steps.iter().map(with_build).collect(), target };
    let of_steps = pipeline.steps.iter().map(|(step, (_, build))| Effect::of_step(*step, build));
    let effects: Vec<_> = [Effect::of_origin(origin)].into_iter().chain(of_steps).collect();
    let phases = if has_phases { Phases::new(&effects, target) } else { Phases::default() };

    let mut writer = Writer::new(Frame::staging_room());
    let repeating = pipeline
        .steps
        .iter()
        .zip(&effects[1..])
        .filter(|(_, effect)| matches!(effect, Effect::Spreads | Effect::Walks));
    writer.program.fan_out =
        repeating.map(|((_, (_, build)), _)| build.table.rows.max(1)).fold(1, usize::saturating_mul);
    let earlier_functions = pipeline.earlier_functions(&mut writer, &phases)?;
    let passed = phases.spread.or(phases.sieves.last().copied()).unwrap_or(0);
    pipeline.apply(&mut writer, (passed, effects.len()), phases.spread.map(|step| (step, Role::Dealt)))?;
    let mut frame = Frame::new(sizes().block_threads);
    let (mut kernel, signature) = pipeline.finish(&mut writer, &phases, &mut frame)?;
    let body = writer.end_function();
    let mut row_function = format!("{signature} {{\n{body}}}");
    if writer.program.makes_text {
        let nowhere = "  Discard sink;\n  u64 position = 0;\n  const bool WRITE = false;";
        row_function += &format!("\nINLINE void sized_row({ROW}, u32& fault) {{\n{nowhere}\n{body}}}");
        kernel += &kernel_sources().sizing;
    }
    Ok((writer, Parts { frame, phases, earlier_functions, kernel, row_function }))
}

impl Steps<'_> {
    /// The sieves and the spread.
    fn earlier_functions(&self, writer: &mut Writer, phases: &Phases) -> Result<String, Unsupported> {
        let (mut sieves, mut passed) = (String::new(), 0);
        for (number, &end) in phases.sieves.iter().enumerate() {
            self.apply(writer, (passed, end), None)?;
            writer.line("return true;");
            sieves += &format!("  if constexpr (SIEVE == {number})\n{}", writer.end_function());
            passed = end;
        }
        let mut functions =
            format!("template <int SIEVE> INLINE bool sieve({ROW}, u32& fault) {{\n{sieves}  return false;\n}}\n");
        if let Some(step) = phases.spread {
            self.apply(writer, (passed, step + 1), Some((step, Role::Spread)))?;
            functions +=
                &format!("INLINE Span spread({ROW}, u32& fault) {{\n{}  return {{0, 0}};\n}}\n", writer.end_function());
        }
        Ok(functions)
    }

    /// Writes the steps before `end`, of which the row is known to pass those before `passed`.
    fn apply(
        &self,
        writer: &mut Writer,
        (passed, end): (usize, usize),
        spread: Option<(usize, Role)>,
    ) -> Result<(), Unsupported> {
        self.read_origin(writer, passed > 0)?;
        for (number, &(step, build)) in (1..end).zip(&self.steps) {
            let role = match spread {
                Some((step, role)) if step == number => role,
                _ if number < passed => Role::Passed,
                _ => Role::Apply,
            };
            match step {
                Step::Filter(_) if role == Role::Passed => {}
                Step::Filter(test) => writer.filter(test)?,
                Step::Project(columns) => {
                    writer.function.scope =
                        columns.iter().map(|column| writer.binding(column)).collect::<Result<_, _>>()?
                }
                Step::Probe(join) => writer.probe(join, build, role)?,
            }
        }
        Ok(())
    }

    fn read_origin(&self, writer: &mut Writer, has_passed: bool) -> Result<(), Unsupported> {
        let table = self.source.pieces.first();
        writer.line("u32 row = place.row;");
        match self.origin {
            Origin::Input(schema) => writer.function.scope = Binding::inputs(schema, self.source),
            Origin::Sorted(kinds) => {
                writer.line("row = (u32)args.array<const u64>(ARG_SOURCE)[2 * (u64)row + 1];");
                writer.function.scope = Binding::stored((0, table), kinds, "row", None);
            }
            Origin::Window(window) => writer.read_window(window, self.source)?,
            Origin::Groups(grouping, layout) => {
                writer.read_keys((grouping, layout), table, has_passed)?;
                if !matches!(self.target, Target::SameGroups) {
                    writer.read_results((grouping, layout))?;
                }
            }
            Origin::Marked(join) => writer.read_marked(join, table, has_passed)?,
        }
        Ok(())
    }

    /// Passes the row to the target. Gives the kernel's source, and the signature of the row function that it calls.
    fn finish(&self, writer: &mut Writer, phases: &Phases, frame: &mut Frame) -> Result<(String, String), Unsupported> {
        let to_groups = format!("INLINE void pipeline({ROW}, Accumulator& sink, u32& fault)");
        Ok(match (self.target, self.origin) {
            (Target::Rows(extra, storage), origin) => {
                writer.store(extra, storage)?;
                let one_for_one = !writer.function.is_selective;
                let placement = match origin {
                    _ if one_for_one && *phases == Phases::default() => Placement::InPlace,
                    Origin::Input(_) | Origin::Sorted(_) | Origin::Window(_) if storage == Storage::InOrder => {
                        Placement::KeepsOrder
                    }
                    _ => Placement::Appends,
                };
                (writer.program.placement, writer.program.passes) = (placement, if one_for_one { 1 } else { 2 });
                let defines = [
                    ("ONE_FOR_ONE", one_for_one.into()),
                    ("APPENDS", (placement == Placement::Appends).into()),
                    ("KEEPS_ORDER", (placement == Placement::KeepsOrder).into()),
                ];
                let signature = format!("template <bool WRITE> INLINE void pipeline({ROW}, u64& position, u32& fault)");
                (generated(&defines, "") + &kernel_sources().emit, signature)
            }
            (Target::Groups(grouping, input, dense_bytes), _) => {
                let rows = self.source.rows.len().saturating_mul(writer.program.fan_out);
                (writer.feed_groups((grouping, input), (rows, dense_bytes), frame)?, to_groups)
            }
            (Target::SameGroups, Origin::Groups(grouping, layout)) => {
                (writer.pour_group(grouping, layout, frame)?, to_groups)
            }
            (Target::SameGroups, _) => return Err("only groups can be merged with groups".into()),
            (Target::Leaves(grouping), _) => {
                (writer.store_leaf(grouping)?, format!("INLINE void pipeline({ROW}, u32& fault)"))
            }
            (Target::Nothing, _) => {
                (kernel_sources().visit.clone(), format!("INLINE void pipeline({ROW}, u32& fault)"))
            }
        })
    }
}
