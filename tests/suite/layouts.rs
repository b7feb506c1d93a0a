//! Layouts and maps: where rows go, and what the planner makes of knowing that.

use proptest::prelude::*;
use swathe::ByteSize;
use swathe::partitions::{Function, Layout, Map};
use swathe::prelude::*;

use crate::folder::Folder;
use crate::frames::{batch, by_partition, cases, counting, fails_with, in_order, lines, numbers, schema_of};
use crate::modes::{CLUSTER, GPU, LOCAL, Mode};
use crate::rows::{rows, sorted};

/// Ranks, the rows of a block if that is fixed, and the overlap.
type Shape = (usize, Option<i64>, (i64, i64));

fn map_of((ranks, block, (before, after)): Shape) -> Map {
    match block {
        None => Map::block(ranks),
        Some(1) => Map::cyclic(ranks),
        Some(block) => Map::block_cyclic(ranks, block as u64),
    }
    .overlap(before as u64, after as u64)
}

/// Each rank's blocks, as the documented formula deals them.
fn dealt((ranks, block, _): Shape, rows: i64) -> Vec<Vec<std::ops::Range<i64>>> {
    let (mut blocks, mut start, count) = (vec![Vec::new(); ranks], 0, ranks as i64);
    for number in (0..).take(rows as usize) {
        let end = rows.min(start + block.unwrap_or(rows / count + i64::from(number < rows % count)));
        blocks[number as usize % ranks].extend((start < end).then_some(start..end));
        start = end;
    }
    blocks
}

async fn maps_round_trip(mode: Mode, count: usize) {
    let session = mode.builder().build().await.unwrap();
    // For each block: its start, and then its rows with their overlap.
    let show = Function::partitions("blocks", schema_of(&["n"]), |partition| {
        let block = |block: swathe::partitions::Block| {
            [vec![block.start as i64], numbers(&block.before), numbers(&block.rows), numbers(&block.after)].concat()
        };
        Ok(batch(partition.blocks().flat_map(block)))
    });
    let shape =
        || (1..6_usize, prop_oneof![Just(None), Just(Some(1)), (2..9_i64).prop_map(Some)], (0..12_i64, 0..5_i64));
    for (lengths, first, second) in cases(count, (prop::collection::vec(0..20_i64, 1..5), shape(), shape())) {
        let (total, case) = (lengths.iter().sum(), format!("{lengths:?} {first:?} {second:?}"));
        let mut frame = counting(&session, &lengths);
        for shape in [first, second, first] {
            let (map, blocks) = (map_of(shape), dealt(shape, total));
            frame = frame.repartition(map).unwrap().persist().await.unwrap();
            let own: Vec<Vec<i64>> = blocks.iter().map(|blocks| blocks.iter().cloned().flatten().collect()).collect();
            assert_eq!(by_partition(Ok(frame.clone())).await, own, "{case}");
            for (rank, rows) in own.iter().enumerate() {
                assert!(rows.iter().all(|row| map.rank_of(*row as u64, total as u64) == Some(rank)), "{case}");
            }
            let (before, after) = shape.2;
            let seen = |block: &std::ops::Range<i64>| {
                [block.start].into_iter().chain((block.start - before).max(0)..total.min(block.end + after))
            };
            let seen: Vec<Vec<i64>> = blocks.iter().map(|blocks| blocks.iter().flat_map(seen).collect()).collect();
            assert_eq!(by_partition(frame.clone().map_partitions(&show)).await, seen, "{case}");
        }
        assert_eq!(in_order(Ok(frame)).await, (0..total).collect::<Vec<_>>(), "{case}");
    }
}

#[tokio::test]
async fn any_two_maps_round_trip() {
    maps_round_trip(LOCAL, 120).await;
}

#[tokio::test]
async fn any_two_maps_round_trip_on_a_cluster() {
    maps_round_trip(CLUSTER, 10).await;
}

#[tokio::test]
async fn a_map_is_reached_in_one_shuffle_at_most() {
    let session = LOCAL.builder().build().await.unwrap();
    let maps = [Map::block(3), Map::block(4).overlap(1, 1), Map::cyclic(3), Map::block_cyclic(2, 5)];
    for (from, to) in maps.iter().flat_map(|from| maps.map(|to| (*from, to))) {
        let frame =
            counting(&session, &[60]).repartition(from).unwrap().persist().await.unwrap().repartition(to).unwrap();
        assert_eq!(frame.clone().partitioning().await.unwrap().map, Some(to));
        let plan = frame.group_by([]).agg([sum(col("n"))]).unwrap().explain().await.unwrap();
        let is_free = from == to || (maps[..2].contains(&from) && maps[..2].contains(&to));
        assert_eq!(plan.matches("shuffle to").count(), usize::from(!is_free), "{from} to {to}: {plan}");
    }
}

async fn layouts_place_rows(mode: Mode) {
    let folder = Folder::new(mode).await;
    let frame = || counting(&folder.session, &[0, 7000, 3, 0, 2997]);
    let all: Vec<i64> = (0..10_000).collect();

    let thirds = by_partition(frame().repartition(Layout::count(3))).await;
    assert_eq!(
        (thirds.iter().map(Vec::len).collect::<Vec<_>>(), thirds.concat()),
        (vec![3334, 3333, 3333], all.clone())
    );
    let by_size = frame().repartition(Layout::size(ByteSize::kb(20))).unwrap();
    let sizes = by_size.clone().partitioning().await.unwrap();
    assert_eq!((sizes.rows, sizes.bytes), (vec![2500; 4], vec![20_000; 4]));
    assert_eq!(in_order(Ok(by_size)).await, all);

    // Iceberg's specification gives 2017239379 as the hash of 34.
    let hashed = frame().repartition(Layout::hash(["n"], 7)).unwrap();
    assert!(by_partition(Ok(hashed.clone())).await[2_017_239_379 % 7].contains(&34));
    assert_eq!(hashed.partitioning().await.unwrap().hashed_by, ["n"]);

    let divided = frame().repartition(Layout::divided([col("N").desc()], batch([9000, 10, -5]))).unwrap();
    assert_eq!(divided.clone().partitioning().await.unwrap().rows, [999, 8990, 11, 0]);
    assert_eq!(in_order(Ok(divided)).await, all.iter().rev().copied().collect::<Vec<_>>());

    // Six rows in ten have one key, and the others crowd at the low end.
    let key = |n: i64| if n % 10 < 6 { 500 } else { n * n % 1000 * (n % 7) };
    let skewed = frame().expr("CASE WHEN n % 10 < 6 THEN 500 ELSE n * n % 1000 * (n % 7) END").unwrap();
    let ranges = frame().with_column("k", skewed).unwrap().repartition(Layout::range([col("k").asc()], 8)).unwrap();
    let (told, parts) = (ranges.clone().partitioning().await.unwrap(), by_partition(Ok(ranges)).await);
    assert!(told.rows.iter().all(|rows| (1000..1500).contains(rows)), "{told:?}");
    assert_eq!(numbers(&told.divisions.unwrap()), parts[1..].iter().map(|part| key(part[0])).collect::<Vec<_>>());
    let mut stable = all.clone();
    stable.sort_by_key(|n| key(*n));
    assert_eq!(parts.concat(), stable);

    let file = folder.path().join("dealt.parquet");
    frame().repartition(Map::block_cyclic(4, 3)).unwrap().write_parquet(&file).await.unwrap();
    assert_eq!(folder.python("print(pq.read_table('dealt.parquet')['n'].to_pylist() == list(range(10000)))"), "True\n");
    assert_eq!(in_order(frame().repartition(Map::cyclic(4)).unwrap().limit(5)).await, [0, 1, 2, 3, 4]);
    assert_eq!(
        frame()
            .repartition(Layout::hash(["n"], 3))
            .unwrap()
            .repartition(Map::cyclic(2))
            .unwrap()
            .count()
            .await
            .unwrap(),
        10_000
    );
}

#[tokio::test]
async fn layouts_place_rows_locally() {
    layouts_place_rows(LOCAL).await;
}

#[tokio::test]
async fn layouts_place_rows_on_a_cluster() {
    layouts_place_rows(CLUSTER).await;
}

async fn layouts_are_used(mode: Mode) {
    let folder = Folder::new(mode).await;
    let table = "SELECT nullif(range * 7 % 400, 5) AS k, 'name ' || range % 13 AS s, \
                 CASE range % 9 WHEN 0 THEN 'NaN' WHEN 1 THEN -0.0::DOUBLE ELSE range % 40 - 20 END::DOUBLE AS x, range AS v FROM range(4000)";
    std::fs::create_dir(folder.path().join("t")).unwrap();
    folder.oracle().query(&folder.expand(&format!("COPY ({table}) TO '$DIR/t/0.parquet'")));
    let (mut oracle, session) = (folder.oracle(), &folder.session);
    let cuts = || batch([50, 100, 150, 200, 300]);
    let layouts = [
        ("hashed", Layout::hash(["k"], 30)),
        ("hashed_twice", Layout::hash(["k", "s"], 15)),
        ("ranged", Layout::range([col("k").asc()], 8)),
        ("falling", Layout::range([col("k").desc()], 8)),
        ("floats", Layout::range([col("x").asc()], 6)),
        ("cut", Layout::divided([col("k").asc()], cuts())),
        ("cut_alike", Layout::divided([col("k").asc()], cuts())),
    ];
    for (name, layout) in layouts {
        let frame = session.table("t").await.unwrap().repartition(layout).unwrap();
        session.register(name, &frame.persist().await.unwrap()).unwrap();
        oracle.query(&format!("CREATE VIEW {name} AS FROM t"));
    }
    let queries = [
        ("SELECT * FROM hashed WHERE k = 7", "prune to 1 of 30"),
        ("SELECT v FROM hashed_twice WHERE k = 7 AND s = 'name 1'", "prune to 1 of 15"),
        ("SELECT v FROM hashed_twice WHERE k = 7", ""),
        ("SELECT v FROM hashed WHERE k IN (1, 2, 3, 4, 399) OR k IS NULL", ""),
        ("SELECT v FROM cut WHERE k BETWEEN 101 AND 160", "prune to 2 of 6"),
        ("SELECT v FROM ranged WHERE k < 10", "prune to 1 of 8"),
        ("SELECT v FROM falling WHERE k < 10", "prune to 1 of 8"),
        ("SELECT v FROM falling WHERE k IS NULL OR k > 398", ""),
        ("SELECT v FROM floats WHERE x > 18", "prune to 1 of 6"),
        ("SELECT v FROM floats WHERE x = -0.0", "prune"),
        ("SELECT k, sum(v) FROM hashed GROUP BY k", "shuffle avoided: laid out by hash of (k)"),
        ("SELECT k, s, count(*) FROM ranged GROUP BY k, s", "shuffle avoided: laid out by range of (k)"),
        ("SELECT s, count(*) FROM hashed_twice GROUP BY s", ""),
        ("SELECT count(*), sum(a.v - b.v) FROM hashed a FULL JOIN hashed b USING (k)", "shuffle avoided"),
        ("SELECT count(*), sum(b.v) FROM cut a FULL JOIN cut_alike b USING (k)", "shuffle avoided"),
        ("SELECT count(*), sum(b.v) FROM cut a FULL JOIN ranged b USING (k)", ""),
        ("SELECT count(*), sum(b.v) FROM hashed a FULL JOIN t b USING (k)", ""),
        ("SELECT count(*), sum(b.v) FROM ranged a JOIN falling b USING (k)", ""),
        ("SELECT count(*), sum(b.v) FROM cut a JOIN cut_alike b ON a.k = b.v", ""),
        (
            "SELECT count(*) FROM ranged WHERE v > (SELECT avg(v) FROM hashed) + (SELECT avg(v) FROM cut WHERE k < 9)",
            "",
        ),
    ];
    for (sql, part) in queries {
        assert_eq!(folder.query(sql).await, oracle.query(sql), "{sql}");
        let plan = folder.explain(sql).await;
        assert!(plan.contains(part) && !plan.contains("Not on the cluster"), "{sql}: {plan}");
        assert!(!part.starts_with("shuffle avoided") || !plan.contains("Hash(["), "{sql}: {plan}");
    }
}

#[tokio::test]
async fn layouts_prune_and_skip_shuffles() {
    layouts_are_used(LOCAL).await;
}

#[tokio::test]
async fn layouts_prune_and_skip_shuffles_on_a_cluster() {
    layouts_are_used(CLUSTER).await;
}

#[test]
fn a_gpu_works_above_and_below_partitions() {
    GPU.run(async |mode| {
        let session = mode.builder().build().await.unwrap();
        let sums = session.sql("SELECT value % 10 AS k, sum(value) AS total FROM range(100) GROUP BY 1").await.unwrap();
        let running = sums.sort([col("k").asc()]).unwrap().with_column("total", col("total").cum_sum()).unwrap();
        let mut execution = running.group_by([]).agg([max(col("total"))]).unwrap().stream();
        assert_eq!(numbers(&execution.next_batch().await.unwrap().unwrap()), [4950]);
        assert!(execution.next_batch().await.unwrap().is_none());
        assert!(
            execution.metrics().gpu_operators >= 2 && execution.metrics().fallbacks.is_empty(),
            "{:?}",
            execution.metrics()
        );
    });
}

#[tokio::test]
async fn a_sample_follows_its_seed_and_a_persisted_frame_is_computed_once() {
    let mut samples = Vec::new();
    for mode in [LOCAL, CLUSTER] {
        let session = mode.builder().build().await.unwrap();
        let frame = || counting(&session, &[10_000, 0, 10_000]);
        samples.push(in_order(frame().sample(0.25, 1)).await);
        assert_ne!(in_order(frame().sample(0.25, 2)).await, samples[0]);
        assert_eq!(in_order(frame().sample(0.0, 1)).await.len() + in_order(frame().sample(1.0, 1)).await.len(), 20_000);
        // A filter above it changes no row's fate.
        let high = in_order(frame().sample(0.25, 1).unwrap().filter(col("n").gt(lit(5000)))).await;
        assert!(samples[0].iter().filter(|n| **n > 5000).eq(&high));

        let random = frame().with_column("r", frame().expr("random()").unwrap()).unwrap().persist().await.unwrap();
        assert_eq!(lines(Ok(random.clone())).await, lines(Ok(random.clone())).await);
        let other = LOCAL.builder().build().await.unwrap();
        fails_with(counting(&other, &[1]).union(random.drop_columns(["r"]).unwrap()), &["another session"]).await;

        // A cluster cannot run this, so its rows are sent to the workers.
        let recursive = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 4) SELECT n FROM r";
        let squares = session.sql(recursive).await.unwrap().repartition(Layout::range([col("n").desc()], 2)).unwrap();
        assert_eq!(in_order(squares.select([col("n").cum_sum()])).await, [4, 7, 9, 10]);
    }
    // Five standard deviations are 306.
    assert!(samples[0] == samples[1] && samples[0].len().abs_diff(5000) < 306 && samples[0].is_sorted());
}

#[tokio::test]
async fn columns_of_one_name_pass_through() {
    let session = LOCAL.builder().build().await.unwrap();
    let [a, b] = ["a", "b"].map(|name| counting(&session, &[1, 2]).alias(name).unwrap());
    let pairs = a.join_on(b, JoinType::Inner, [col("a.n").eq(col("b.n") + lit(1))]).unwrap();
    let indexed = pairs.repartition(Layout::range([col("b.n").desc()], 2)).unwrap().with_row_index("i").unwrap();
    let chosen = indexed.select([col("i"), col("a.n"), col("b.n").shift(1)]).unwrap();
    assert_eq!(sorted(rows(&chosen.collect().await.unwrap())), ["0 2 NULL", "1 1 1"]);
}

#[tokio::test]
async fn bad_layouts_say_why() {
    let session = LOCAL.builder().build().await.unwrap();
    let cases: [(Layout, &str); 10] = [
        (Layout::count(0), "from 1 to 65536 partitions"),
        (Map::cyclic(usize::MAX).into(), "from 1 to 65536 partitions"),
        (Map::block_cyclic(2, 0).into(), "at least one row"),
        (Layout::size(ByteSize(0)), "no bytes"),
        (Layout::size(ByteSize(1)), "the limit is 65536"),
        (Layout::hash(["m"], 2), "No field named m"),
        (Layout::hash([""; 0], 2), "needs a column"),
        (Layout::range([], 2), "needs a key"),
        (Layout::range([(col("n") + lit(1)).asc()], 2), "takes columns"),
        (Layout::divided([col("n").asc()], batch([2, 1])), "in the order of the keys"),
    ];
    for (layout, part) in cases {
        fails_with(counting(&session, &[70_000]).repartition(layout), &[part]).await;
    }
    fails_with(counting(&session, &[1]).sample(f64::NAN, 0), &["from 0 to 1"]).await;
    fails_with(counting(&session, &[1]).with_row_index("n"), &["a column already"]).await;
    let huge = Map::block_cyclic(2, u64::MAX).overlap(u64::MAX, u64::MAX);
    assert_eq!(by_partition(counting(&session, &[1, 1]).repartition(huge)).await, [vec![0, 1], vec![]]);
}
