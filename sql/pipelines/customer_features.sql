-- One row of features for each customer, in one folder for each market segment, and then a summary of what was
-- written. It reads the TPC-H tables in --data.
CREATE VIEW order_gaps AS
SELECT
    o_custkey,
    o_totalprice,
    o_orderdate,
    CAST(o_orderdate AS INT) - lag(CAST(o_orderdate AS INT)) OVER (PARTITION BY o_custkey ORDER BY o_orderdate) AS days
FROM orders;

COPY (
    SELECT
        c_custkey AS customer,
        count(o_custkey) AS orders,
        coalesce(sum(o_totalprice), 0) AS spent,
        max(o_orderdate) AS last_order,
        avg(days) AS days_between_orders,
        c_mktsegment AS segment
    FROM customer
    LEFT JOIN order_gaps ON o_custkey = c_custkey
    GROUP BY customer, segment
) TO 'customer_features/' STORED AS PARQUET PARTITIONED BY (segment);

SELECT segment, count(*) AS customers, sum(spent) AS spent FROM 'customer_features/' GROUP BY segment ORDER BY segment;
