//! `checkpoint()`.

use swathe::prelude::*;

use crate::binary::entries;
use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};
use crate::rows::{rows, sorted};

async fn stored(session: &Session, sql: &str, folder: &Folder) -> Vec<String> {
    let frame = session.sql(&folder.expand(sql)).await.unwrap();
    let (schema, restored) = (frame.schema(), frame.checkpoint(folder.path().join("kept")).await.unwrap());
    let columns = |schema: swathe::arrow::datatypes::SchemaRef| -> Vec<_> {
        schema.fields().iter().map(|field| (field.name().clone(), field.data_type().clone())).collect()
    };
    assert_eq!(columns(restored.schema()), columns(schema));
    sorted(rows(&restored.collect().await.unwrap()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipeline_starts_again_from_its_checkpoint_unless_it_has_changed() {
    let folder = Folder::new(CLUSTER).await;
    let checkpoints = || entries(&folder.path().join("kept")).len();
    folder.query("COPY (SELECT value AS n FROM range(100)) TO '$DIR/numbers/'").await;
    // Only stored rows can have the same random numbers twice.
    let sql = "SELECT n % 3 AS k, sum(random()) AS luck FROM numbers WHERE n < 50 GROUP BY 1";
    let first = stored(&folder.session, sql, &folder).await;
    let another = LOCAL.builder().data(folder.path()).build().await.unwrap();
    assert_eq!((stored(&another, sql, &folder).await, first.len(), checkpoints()), (first.clone(), 3, 1));

    assert_ne!(stored(&another, &sql.replace("50", "51"), &folder).await, first);
    folder.query("INSERT INTO numbers VALUES (-1)").await;
    assert_eq!((stored(&another, sql, &folder).await.len(), checkpoints()), (4, 3));
    for value in ["1", "2"] {
        crate::rows::query(&another, &format!("CREATE OR REPLACE TABLE held AS SELECT {value} AS a")).await;
        assert_eq!(stored(&another, "SELECT * FROM held", &folder).await, [value]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn names_types_and_rows_come_back() {
    let folder = Folder::new(LOCAL).await;
    for sql in [
        "SELECT * FROM range(5) a JOIN range(3) b ON a.value = b.value",
        "SELECT 'x' AS \"A b\", 1.5::DECIMAL(4, 1) AS d, [1, 2] AS l, TIMESTAMP '2024-01-01 10:00:00' AS t",
        "SELECT value FROM range(5) WHERE value > 9",
    ] {
        assert_eq!(stored(&folder.session, sql, &folder).await, folder.query(sql).await, "{sql}");
    }
}
