//! Users' functions: on partitions and groups, in expressions, and on all ranks at once.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use proptest::prelude::*;
use swathe::Worker;
use swathe::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use swathe::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use swathe::internal::{Resources, Scheduler, make_engine};
use swathe::partitions::{Accumulator, Function, FunctionError, Layout, Map, Overlap, Rank, Reduction};
use swathe::prelude::*;

use crate::binary::eventually;
use crate::folder::Folder;
use crate::frames::{batch, by_partition, cases, counting, fails_with, in_order, lines, numbers, schema_of};
use crate::modes::{CLUSTER, LOCAL};

fn on_numbers(name: &str, code: fn(Vec<i64>) -> Vec<i64>) -> Function {
    Function::partitions(name, schema_of(&["n"]), move |partition| Ok(batch(code(numbers(partition.rows())))))
}

#[tokio::test]
async fn functions_get_partitions_groups_and_one_another_s_results() {
    for mode in [LOCAL, CLUSTER] {
        let session = mode.builder().build().await.unwrap();
        let frame = || counting(&session, &[3, 0, 1, 2]);
        let describe = Function::partitions("describe", schema_of(&["n"]), |partition| {
            let place = [partition.index(), partition.count(), partition.rows().num_rows()].map(|number| number as i64);
            Ok(batch(place.into_iter().chain(numbers(partition.argument().ok_or("no argument")?))))
        });
        let described = by_partition(frame().map_partitions(&describe.with_argument(batch([9])))).await;
        assert_eq!(described, [[0, 4, 3, 9], [1, 4, 0, 9], [2, 4, 1, 9], [3, 4, 2, 9]]);

        // Joining lists is not commutative.
        let (same, many) = (on_numbers("same", |all| all), counting(&session, &[2; 70]));
        assert_eq!(by_partition(many.reduce(&same, &same)).await, [(0..140).collect::<Vec<_>>()]);
        let total = on_numbers("total", |all| vec![all.iter().sum()]);
        assert_eq!(in_order(frame().reduce(&total, &total)).await, [15]);

        // Groups are longer than a batch, and one of them is that of NULL.
        let outline =
            on_numbers("outline", |all| vec![all[0] * 1_000_000 + all.len() as i64 * i64::from(all.is_sorted())]);
        let keyed = counting(&session, &[50_000, 0, 70_000])
            .with_column("k", frame().expr("nullif(n % 3, 1)").unwrap())
            .unwrap();
        for keyed in [keyed.clone(), keyed.repartition(Layout::hash(["k"], 2)).unwrap()] {
            let mut found = in_order(keyed.map_groups(["k"], &outline)).await;
            found.sort_unstable();
            assert_eq!(found, [40_000, 1_040_000, 2_040_000]);
        }
    }
}

#[tokio::test]
async fn an_overlap_reaches_past_short_and_empty_partitions() {
    // Each row becomes the sum of those that are from so many before it to so many after.
    let near = Function::partitions("near", schema_of(&["n"]), |partition| {
        let (all, reach) = (numbers(partition.rows()), numbers(partition.argument().ok_or("no argument")?));
        assert!(partition.overlap().0 as i64 <= reach[0] && partition.overlap().1 as i64 <= reach[1]);
        Ok(batch(all.iter().map(|own| all.iter().filter(|n| (own - reach[0]..=own + reach[1]).contains(n)).sum())))
    });
    for (mode, count) in [(LOCAL, 60), (CLUSTER, 6)] {
        let session = mode.builder().build().await.unwrap();
        for (lengths, before, after) in cases(count, (prop::collection::vec(0..5_i64, 1..8), 0..9_i64, 0..9_i64)) {
            let total: i64 = lengths.iter().sum();
            let right: Vec<i64> = (0..total).map(|n| ((n - before).max(0)..total.min(n + after + 1)).sum()).collect();
            let (frame, near) = (counting(&session, &lengths), near.with_argument(batch([before, after])));
            let frame = frame.clone().with_column("t", frame.expr("to_timestamp(n)").unwrap()).unwrap();
            let [back, on] = [before, after].map(|seconds| Duration::from_millis(seconds as u64 * 1000 + 500));
            for overlap in [Overlap::rows(before as u64, after as u64), Overlap::time("t", back, on)] {
                assert_eq!(
                    in_order(frame.clone().map_overlap(&near, overlap)).await,
                    right,
                    "{lengths:?} {before} {after}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_function_s_faults_name_it_and_its_partition() {
    for mode in [LOCAL, CLUSTER] {
        let session = mode.builder().build().await.unwrap();
        let frame = || counting(&session, &[2, 0, 2]);
        let panics = on_numbers("touchy", |all| if all.contains(&3) { panic!("saw a {}", 3) } else { all });
        fails_with(frame().map_partitions(&panics), &["'touchy', in partition 2, panicked: saw a 3"]).await;
        fails_with(frame().map_groups(["n"], &panics), &["'touchy', in partition", "saw a 3"]).await;
        let fails = Function::partitions("sad", schema_of(&["n"]), |_| Err("no luck".into()));
        fails_with(frame().reduce(&fails, &fails), &["'sad', in partition", "failed: no luck"]).await;
        let lies = Function::partitions("liar", schema_of(&["m"]), |partition| Ok(partition.rows().clone()));
        fails_with(frame().map_partitions(&lies), &["'liar'", "returned (n: Int64), and declares (m: Int64)"]).await;
        let strict = Schema::new(vec![Field::new("n", DataType::Int64, false)]);
        let strict = Function::partitions("strict", strict, |partition| Ok(partition.rows().clone()));
        fails_with(
            frame().with_column("n", col("n").shift(1)).unwrap().map_partitions(&strict),
            &["'strict'", "NULL in n"],
        )
        .await;
        let short = on_numbers("short", |_| vec![1]);
        fails_with(
            frame().map_overlap(&short, Overlap::rows(1, 1)),
            &["'short'", "a row for each of 3, and returned 1"],
        )
        .await;
        fails_with(frame().spmd(&short), &["spmd takes a Function::ranks"]).await;
        fails_with(frame().select([short.call([col("n")])]), &["'short' takes partitions"]).await;
        fails_with(frame().reduce(&short, &lies), &["must declare the same"]).await;
        // It is lazy, EXPLAIN runs nothing, and the session is none the worse.
        assert!(
            frame()
                .map_partitions(&panics)
                .unwrap()
                .with_row_index("i")
                .unwrap()
                .explain()
                .await
                .unwrap()
                .contains("map_partitions: touchy")
        );
        assert_eq!(in_order(Ok(frame())).await, [0, 1, 2, 3]);
    }
}

/// The second greatest value.
#[derive(Default)]
struct RunnerUp(Vec<i64>);

impl Accumulator for RunnerUp {
    fn update(&mut self, arguments: &[ArrayRef]) -> Result<(), FunctionError> {
        self.merge(&arguments[0])
    }

    fn state(&self) -> Result<ArrayRef, FunctionError> {
        Ok(Arc::new(Int64Array::from(self.0.clone())))
    }

    fn merge(&mut self, state: &ArrayRef) -> Result<(), FunctionError> {
        self.0.extend(state.as_primitive::<Int64Type>().iter().flatten());
        assert!(!self.0.contains(&-13), "unlucky");
        self.0.sort_by(|a, b| b.cmp(a));
        self.0.truncate(2);
        Ok(())
    }

    fn finish(&self) -> Result<ArrayRef, FunctionError> {
        Ok(Arc::new(Int64Array::from(vec![self.0.get(1).copied()])))
    }
}

#[tokio::test]
async fn scalar_and_aggregate_functions_work_in_frames_and_sql() {
    let half = Function::scalar("half", [DataType::Int64], DataType::Int64, |arguments| {
        Ok(Arc::new(arguments[0].as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| n / i64::from(n != -13) / 2)))
    });
    let runner_up = Function::aggregate::<RunnerUp>("runner_up", [DataType::Int64], DataType::Int64, DataType::Int64);
    let wrong = Function::scalar("wrong", [DataType::Int64], DataType::Utf8, |arguments| Ok(Arc::clone(&arguments[0])));
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        let (session, frame) = (&folder.session, || counting(&folder.session, &[5, 0, 5]));
        let halves =
            frame().group_by([(col("n") % lit(2)).alias("k")]).agg([runner_up.call([half.call([col("n") * lit(10)])])]);
        assert_eq!(lines(halves.unwrap().sort([col("k").asc()])).await, ["0 30", "1 35"]);
        assert_eq!(in_order(frame().select([half.call([col("n")]).cum_max()])).await, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]);

        [&half, &runner_up, &wrong].into_iter().for_each(|function| session.register_function(function).unwrap());
        folder.query("COPY (SELECT CAST(value AS INT) AS n FROM range(100)) TO '$DIR/t/'").await;
        let sql = "SELECT runner_up(n) FROM t WHERE half(n) < 10";
        assert_eq!(folder.query(sql).await, ["18"]);
        assert_eq!(folder.metrics(sql).await.stages.is_empty(), !mode.cluster);
        assert_eq!(folder.query("SELECT runner_up(n) OVER (ORDER BY n) FROM t WHERE n < 3").await, ["0", "1", "NULL"]);
        folder.fails_with("SELECT half(n - 13) FROM t", &["'half' panicked", "divide by zero"]).await;
        folder.fails_with("SELECT runner_up(n - 13) FROM t", &["'runner_up' panicked: unlucky"]).await;
        folder.fails_with("SELECT wrong(n) FROM t", &["'wrong' returned Int64, and declares Utf8"]).await;
        folder.fails_with("SELECT half(n, n) FROM t", &["'half' takes 1 arguments, and not 2"]).await;
    }
}

fn on_ranks(name: &str, code: impl Fn(&Rank) -> Result<Vec<i64>, FunctionError> + Send + Sync + 'static) -> Function {
    Function::ranks(name, schema_of(&["n"]), move |rank| code(rank).map(batch))
}

#[tokio::test]
async fn ranks_talk_to_one_another() {
    let talk = on_ranks("talk", |rank| {
        let (own, next) = (rank.partition().rows(), (rank.rank() + 1) % rank.size());
        rank.send(next, own)?;
        rank.send(next, &batch([-1]))?;
        rank.barrier()?;
        let mut heard = numbers(&rank.broadcast(2, (rank.rank() == 2).then_some(own))?);
        for how in [Reduction::Sum, Reduction::Min, Reduction::Max] {
            let values = Int64Array::from(vec![Some(rank.rank() as i64), numbers(own).first().copied()]);
            heard.extend(rank.all_reduce(Arc::new(values), how)?.as_primitive::<Int64Type>().iter().flatten());
        }
        heard.extend(rank.gather(1, own)?.iter().flat_map(numbers));
        for _ in 0..2 {
            heard.extend(numbers(&rank.recv((rank.rank() + rank.size() - 1) % rank.size())?));
        }
        Ok(heard)
    });
    for mode in [LOCAL, CLUSTER] {
        // There are more ranks than threads.
        let session = mode.builder().threads(1).build().await.unwrap();
        let shared = [2, 3, 6, 6, 0, 0, 3, 4];
        let right = [&[4, -1][..], &[0, 1, 2, 3, 4, -1], &[0, 1, -1], &[2, 3, -1]].map(|own| [&shared, own].concat());
        assert_eq!(by_partition(counting(&session, &[0, 2, 2, 1]).spmd(&talk)).await, right);

        let double = on_ranks("double", |rank| Ok(numbers(rank.partition().rows()).iter().map(|n| n * 2).collect()))
            .keeping_rows();
        let dealt = counting(&session, &[5]).repartition(Map::cyclic(2)).unwrap();
        assert_eq!(in_order(dealt.spmd(&double)).await, [0, 2, 4, 6, 8]);
    }
}

#[tokio::test]
async fn ranks_stop_when_one_fails_or_none_can_go_on() {
    for mode in [LOCAL, CLUSTER] {
        let session = mode.builder().build().await.unwrap();
        let (frame, started, stopped) =
            (|| counting(&session, &[1; 4]), Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let counts = (Arc::clone(&started), Arc::clone(&stopped));
        let fails = on_ranks("fragile", move |rank| {
            counts.0.fetch_add(1, Ordering::Relaxed);
            assert!(rank.rank() != 2 || rank.barrier().is_err(), "rank two gives up");
            while rank.barrier().is_ok() {}
            counts.1.fetch_add(1, Ordering::Relaxed);
            Err("an echo".into())
        });
        fails_with(frame().spmd(&fails), &["'fragile', on rank 2, panicked: rank two gives up"]).await;
        tokio::task::spawn_blocking(move || eventually("the others stop", || stopped.load(Ordering::Relaxed) == 3))
            .await
            .unwrap();
        assert_eq!(started.load(Ordering::Relaxed), 4);

        let circle = on_ranks("circle", |rank| Ok(numbers(&rank.recv((rank.rank() + 1) % 4)?)));
        fails_with(frame().spmd(&circle), &["'circle' can never end", "waits in recv", "is waiting too"]).await;
        let alone =
            on_ranks("alone", |rank| if rank.rank() == 3 { Ok(vec![]) } else { rank.barrier().map(|()| vec![]) });
        fails_with(frame().spmd(&alone), &["rank 0 waits in barrier for rank 3, which has ended"]).await;
        let mixed = on_ranks("mixed", |rank| match rank.rank() {
            0 => rank.barrier().map(|()| vec![]),
            _ => rank.gather(0, &batch([])).map(|_| vec![]),
        });
        fails_with(frame().spmd(&mixed), &["it is in barrier, and rank 1 in gather"]).await;
        fails_with(
            frame().spmd(&on_ranks("far", |rank| rank.send(4, &batch([])).map(|()| vec![]))),
            &["no rank 4 among 4"],
        )
        .await;
        fails_with(frame().repartition(Layout::count(2000)).unwrap().spmd(&circle), &["limit of 1024"]).await;

        // One that is only slow is waited for.
        let slow = on_ranks("slow", |rank| {
            std::thread::sleep(Duration::from_millis(if rank.rank() == 1 { 800 } else { 0 }));
            rank.barrier().map(|()| vec![7])
        });
        assert_eq!(in_order(frame().spmd(&slow)).await, [7; 4]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn persisted_partitions_are_made_again_when_their_worker_is_lost() {
    let resources =
        Resources { threads: 1, device: Device::Cpu, memory_limit: 1 << 30, gpu_memory_limit: None, gpu_processes: 1 };
    let scheduler =
        Scheduler::start((Ipv4Addr::LOCALHOST, 0).into(), None, make_engine(&resources, None).unwrap()).await.unwrap();
    let join = || Worker::join(scheduler.url().to_string()).threads(1).device(Device::Cpu);
    let (_first, second) = (join().await.unwrap(), join().await.unwrap());
    let session = Session::builder().cluster(scheduler.url().to_string()).build().await.unwrap();

    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let same = Function::ranks("same", schema_of(&["n"]), move |rank| {
        counted.fetch_add(1, Ordering::Relaxed);
        Ok(RecordBatch::clone(rank.partition().rows()))
    });
    let kept = counting(&session, &[2; 4]).spmd(&same).unwrap().persist().await.unwrap();
    // The frame between these two is dropped at once.
    let doubled = kept.clone().select([(col("n") * lit(2)).alias("n")]).unwrap().persist().await.unwrap();
    let derived = doubled.persist().await.unwrap();
    let sums = || kept.clone().select([col("n").cum_sum()]);
    assert_eq!((in_order(sums()).await, calls.load(Ordering::Relaxed)), (vec![0, 1, 3, 6, 10, 15, 21, 28], 4));
    drop(second);
    assert_eq!((in_order(sums()).await, calls.load(Ordering::Relaxed)), (vec![0, 1, 3, 6, 10, 15, 21, 28], 8));
    assert_eq!((in_order(Ok(derived)).await, calls.load(Ordering::Relaxed)), (vec![0, 2, 4, 6, 8, 10, 12, 14], 8));

    let open = join().bind((Ipv4Addr::UNSPECIFIED, 0).into()).await.unwrap_err().to_string();
    assert!(open.contains("insecure"), "{open}");
}
